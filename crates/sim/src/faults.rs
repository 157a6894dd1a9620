//! What goes wrong, and what operators do, at random.

use super::damage::Harm;
use super::layout::{QUORUM_PORT, member_line};
use super::op::Op;
use crate::event_queue::{MS, Micros};
use crate::ids::{ServerIndex, id_of};
use crate::model::client::Behaviour;
use crate::model::server::{Crash, Input};
use crate::sim::Sim;

/// Makes the trouble of one run.
pub struct FaultInjector {
    /// Only some kinds of fault happen in one run, so that each meets the others often.
    kinds: Vec<Fault>,
    /// The member that has lost data and is not yet refilled. With two, writes may be lost.
    damaged: Option<ServerIndex>,
    /// Whether servers may delete old files in this run.
    pub may_delete: bool,
    /// How many reconfigs that may take a voter away have been asked for.
    departures: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    Kill,
    KillSoon,
    Blackout,
    Stop,
    HandOver,
    Pause,
    BreakLink,
    BlockOneWay,
    Isolate,
    Split,
    FailDisk,
    FillDisk,
    StallDisk,
    Purge,
    LoseData,
    MistypeLogDir,
    SwapBack,
    Reconfigure,
}

impl FaultInjector {
    pub fn new(sim: &mut Sim) -> Self {
        use Fault::*;
        let mut kinds = vec![Kill, KillSoon, KillSoon, Blackout, Stop, HandOver, Pause, BreakLink, BreakLink];
        kinds.extend([
            BlockOneWay,
            Isolate,
            Split,
            FailDisk,
            FillDisk,
            StallDisk,
            Purge,
            MistypeLogDir,
            SwapBack,
        ]);
        // The others must be a quorum of every membership. With a fourth voter proposed, two are not.
        let fewest_voters = if sim.layout.has_reconfig { 5 } else { 3 };
        kinds.extend(
            [LoseData; 3]
                .into_iter()
                .filter(|_| sim.layout.voters >= fewest_voters || sim.layout.voters == 0),
        );
        kinds.retain(|_| sim.random.bool());
        kinds.push(KillSoon);
        kinds.extend([Reconfigure; 3].into_iter().filter(|_| sim.layout.has_reconfig));
        let may_delete = kinds.contains(&Purge) || kinds.contains(&FillDisk);
        Self { may_delete, kinds, damaged: None, departures: 0 }
    }

    pub fn inject(&mut self, sim: &mut Sim) {
        let fault = self.kinds[sim.random.usize(..self.kinds.len())];
        let other = sim.random.usize(sim.layout.nodes());
        let node = sim.leader().filter(|_| sim.random.bool()).unwrap_or(sim.random.usize(sim.layout.nodes()));
        let crash = if sim.random.bool() { Crash::Kill } else { Crash::PowerCut };
        let longest = [20 * MS, 700 * MS, 3000 * MS][sim.random.usize(..3)];
        let until = sim.events.now + sim.random.u64(..longest);
        tracing::info!(
            "at {} ms: {fault:?} on server {} (and {}) until {}",
            sim.events.now / MS,
            id_of(node),
            id_of(other),
            until / MS
        );
        match fault {
            Fault::Kill => sim.kill(node, crash),
            Fault::KillSoon => sim.servers[node].crash_after_effects = Some((sim.random.u32(..25), crash)),
            Fault::Blackout => sim.layout.nodes().for_each(|node| sim.kill(node, Crash::PowerCut)),
            Fault::Stop if sim.is_running(node) => sim.post(node, Input::Stop),
            Fault::HandOver if sim.is_running(node) => {
                sim.post(node, Input::HandOver(Some(other).filter(|&n| n != node)))
            }
            Fault::Purge if sim.is_running(node) => sim.process(node).sequencer.store_mut().request_purge(),
            Fault::SwapBack if sim.is_running(node) => sim.post(node, Input::SwapBack),
            Fault::Stop | Fault::HandOver | Fault::Purge | Fault::SwapBack => {}
            Fault::MistypeLogDir => sim.start_once_with_wrong_log_dir(node, crash),
            Fault::Pause => sim.servers[node].paused_until = until,
            Fault::BreakLink => {
                if let Some(socket) = sim.random.choice(sim.net.open_sockets(node)) {
                    let tells_peer = sim.random.bool();
                    sim.break_link(socket, tells_peer);
                }
            }
            Fault::BlockOneWay => sim.net.blocked.extend(sim.random.choice([(node, other), (other, node)])),
            Fault::Isolate => sim.split(&[node]),
            Fault::Split => sim.split(&[node, other]),
            Fault::FailDisk => {
                let server = &mut sim.servers[node];
                let count = sim.random.u64(..30);
                if sim.random.bool() {
                    server.disk.fail_after(count)
                } else {
                    server.disk.crash_after(count)
                }
                server.disk_fault = Some(crash);
            }
            Fault::FillDisk => {
                let server = &mut sim.servers[node];
                server.disk.set_capacity(server.disk.used_bytes() + sim.random.u64(..2000));
                server.disk_fault = Some(Crash::Kill);
            }
            Fault::StallDisk => sim.servers[node].stalled_until = until,
            Fault::LoseData => self.lose_data(sim, node),
            Fault::Reconfigure => self.reconfigure(sim, node),
        }
    }

    fn lose_data(&mut self, sim: &mut Sim, node: ServerIndex) {
        // The mark is gone for good once the member has served again.
        self.damaged.take_if(|&mut node| sim.servers[node].published.is_serving());
        // A member that has never served and logged cannot be told from a wiped one, and so counts as one.
        let is_young = sim
            .layout
            .nodes()
            .take(sim.layout.voters.max(1))
            .any(|node| !sim.servers[node].has_served || sim.servers[node].logged.is_empty());
        if self.damaged.is_some() || is_young {
            return;
        }
        self.damaged = Some(node);
        let harm = Harm::random(sim);
        sim.stop_for(node, harm);
        sim.harm(node, harm);
    }

    /// Adds a server, removes it, or changes its role or its address.
    fn reconfigure(&mut self, sim: &mut Sim, node: ServerIndex) {
        let Some(client) = (0..sim.clients.len()).find(|&client| sim.may_send(client)) else { return };
        let members = &sim.checker.members;
        // Requests that are under way may take voters too, and a refill needs a quorum of the rest.
        let may_lose_voter = match self.kinds.contains(&Fault::LoseData) {
            true => members.voters().count() > 3 && self.departures == 0,
            false => sim.layout.leader_serves,
        };
        let port = if sim.random.u8(..4) == 0 { QUORUM_PORT + 1 } else { QUORUM_PORT };
        let op = match sim.random.u8(..4) {
            0 if may_lose_voter => Op::Reconfig(None, Some(id_of(node).to_string())),
            1 if may_lose_voter => Op::Reconfig(Some(member_line(node, port, false)), None),
            _ => return sim.send(client, Op::Reconfig(Some(member_line(node, port, true)), None)),
        };
        self.departures += 1;
        sim.send(client, op);
    }
}

impl Sim {
    pub fn leader(&self) -> Option<ServerIndex> {
        let epoch_led =
            |node: ServerIndex| self.servers[node].status().and_then(|it| it.leading.and(Some(it.epoch)));
        self.layout.nodes().filter_map(|node| Some((epoch_led(node)?, node))).max().map(|(_, node)| node)
    }

    /// Cuts these servers off from the rest.
    pub fn split(&mut self, side: &[ServerIndex]) {
        for other in self.layout.nodes().filter(|other| !side.contains(other)) {
            self.net.blocked.extend(side.iter().flat_map(|&node| [(node, other), (other, node)]));
        }
    }

    /// Opens the network, and frees space on the disks.
    pub fn heal(&mut self) {
        tracing::info!("at {} ms: healed", self.events.now / MS);
        self.net.blocked.clear();
        self.net.firewalled.clear();
        self.retransmit();
        self.servers.iter().for_each(|server| server.disk.set_capacity(u64::MAX));
    }

    /// Gets requests under way, and lets them get some way.
    pub fn generate_load(&mut self, time: Micros) {
        for client in 0..self.clients.len() {
            if self.clients[client].behaviour == Behaviour::Busy && self.may_send(client) {
                self.plan_turn(client, time);
            }
        }
        self.run_for(time);
    }
}
