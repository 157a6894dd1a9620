//! The whole simulated world, and its loop. The files beside this one each add one job to it.

use crate::checker::Checker;
use crate::event_queue::{Event, EventQueue, Micros};
use crate::layout::Layout;
use crate::model::client::SimClient;
use crate::model::net::Net;
use crate::model::server::Server;
use crate::model::transfer::Transfer;

pub struct Sim {
    pub layout: Layout,
    pub random: fastrand::Rng,
    pub events: EventQueue,
    pub net: Net,
    pub servers: Vec<Server>,
    pub clients: Vec<SimClient>,
    pub checker: Checker,
    /// Whether a server that has died is started again, as by a supervisor.
    pub restarts: bool,
    pub has_balancer: bool,
    pub transfer: Option<Transfer>,
}

impl Sim {
    /// No server runs yet.
    pub fn new(layout: Layout, seed: u64) -> Self {
        state::tree::path::use_fixed_hash_key();
        if std::env::var_os("SIM_LOG").is_some() {
            let logger = tracing_subscriber::fmt().without_time().with_target(false).with_test_writer();
            // Another test of this process may have been first.
            logger.try_init().ok();
        }
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            servers: layout.nodes().map(|node| Server::new(&layout, node, random.u64(..))).collect(),
            checker: Checker::new(layout.members()),
            events: EventQueue::default(),
            net: Net::default(),
            clients: Vec::new(),
            restarts: false,
            has_balancer: false,
            transfer: None,
            random,
            layout,
        }
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }

    /// Mostly up to `usual`, but now and then far more.
    pub fn delay(&mut self, usual: Micros) -> Micros {
        let is_slow = self.layout.has_jitter && self.one_in(40);
        self.random.u64(1..=if is_slow { usual * 100 } else { usual })
    }

    /// Carries out the next event, unless that is after `end`.
    pub fn step(&mut self, end: Micros) -> bool {
        let Some(event) = self.events.next_until(end) else { return false };
        let _span = tracing::info_span!("at", ms = self.events.now as f64 / 1000.0).entered();
        match event {
            Event::Start(node) => self.start(node),
            Event::Wake(node) => self.on_wake(node),
            Event::Disk(node, life, task) => self.on_disk(node, life, task),
            Event::Connect(socket) => self.on_connect(socket),
            Event::Deliver(socket) => self.on_deliver(socket),
            Event::Round(node, shard) => self.on_round(node, shard),
            Event::Turn(client) => self.on_turn(client),
            Event::Transfer => self.on_transfer_step(),
        }
        true
    }

    pub fn run_for(&mut self, time: Micros) {
        let end = self.events.now + time;
        while self.step(end) {}
    }
}
