//! A deterministic simulator: the real replica, store and recovery on a virtual clock, between
//! models of the network, the disks, the shards and the clients. All choices come from one seed.
#![cfg(test)]

mod checker;
mod client;
mod damage;
mod event_queue;
mod faults;
mod final_checks;
mod layout;
mod net;
mod op;
mod scenarios;
mod seeds;
mod server;
mod shard;
mod stories;

use client::Client;
use layout::Layout;
use net::Net;
use proto::ServerId;
use server::Server;

use crate::checker::Checker;
use crate::event_queue::{Event, EventQueue, Micros};

/// A server's place among the simulator's. Its id is one more.
type Node = usize;

fn id_of(node: Node) -> ServerId {
    ServerId(node as i64 + 1)
}

fn node_of(id: ServerId) -> Node {
    id.0 as usize - 1
}

struct Sim {
    layout: Layout,
    random: fastrand::Rng,
    events: EventQueue,
    net: Net,
    servers: Vec<Server>,
    clients: Vec<Client>,
    checker: Checker,
    /// Whether a server that has died is started again, as by a supervisor.
    restarts: bool,
}

impl Sim {
    /// No server runs yet.
    fn new(layout: Layout, seed: u64) -> Self {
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
            random,
            layout,
        }
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }

    /// Mostly up to `usual`, but now and then far more.
    fn delay(&mut self, usual: Micros) -> Micros {
        let is_slow = self.layout.has_jitter && self.one_in(40);
        self.random.u64(1..=if is_slow { usual * 100 } else { usual })
    }

    /// Carries out the next event, unless that is after `end`.
    fn step(&mut self, end: Micros) -> bool {
        let Some(event) = self.events.next_until(end) else { return false };
        let _span = tracing::info_span!("at", ms = self.events.now as f64 / 1000.0).entered();
        match event {
            Event::Start(node) => self.start(node),
            Event::Wake(node) => self.on_wake(node),
            Event::Disk(node, life, task) => self.on_disk(node, life, task),
            Event::Connect(socket) => self.on_connect(socket),
            Event::Deliver(socket) => self.on_deliver(socket),
            Event::Turn(client) => self.on_turn(client),
        }
        true
    }

    fn run_for(&mut self, time: Micros) {
        let end = self.events.now + time;
        while self.step(end) {}
    }
}
