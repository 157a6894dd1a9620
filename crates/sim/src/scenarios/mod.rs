//! Stories of one failure each. The checker that watches the random runs watches these too.

mod availability;
mod durability;
mod election_links;
mod failover;
mod java_follower;
mod java_leader;
mod linearizable;
mod passwords;
mod reconfig;
mod repair;
mod scripted_peer;

use proto::{Epoch, ErrorCode, Zxid};
use replica::status::Status;

use super::layout::Layout;
use super::op::Op;
use crate::event_queue::Micros;
use crate::final_checks::WAIT_MAX;
use crate::ids::ServerIndex;
use crate::model::client::Behaviour;
use crate::sim::Sim;

const A: ServerIndex = 0;
const B: ServerIndex = 1;
const C: ServerIndex = 2;
const D: ServerIndex = 3;
const E: ServerIndex = 4;

fn zxid(epoch: u32, counter: u32) -> Zxid {
    Zxid::new(Epoch(epoch), counter)
}

impl Sim {
    /// All servers serve, and the last voter leads.
    fn serving(layout: Layout) -> Self {
        let nodes = Vec::from_iter(layout.nodes());
        let leader = layout.voters - 1;
        Self::led_by(leader, layout, &nodes)
    }

    fn led_by(leader: ServerIndex, layout: Layout, nodes: &[ServerIndex]) -> Self {
        let mut sim = Self::new(layout, 0);
        sim.start_all(nodes);
        sim.settle();
        assert_eq!(sim.leader(), Some(leader));
        sim
    }

    fn start_all(&mut self, nodes: &[ServerIndex]) {
        nodes.iter().for_each(|&node| self.start(node));
    }

    /// Stops at the very event that makes it true.
    #[track_caller]
    fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let end = self.events.now + WAIT_MAX;
        while !is_done(self) {
            assert!(self.step(end), "gave up waiting\n{}", self.describe());
        }
    }

    /// Carries out so many events. False if `is_done` came true first.
    fn run_steps(&mut self, count: usize, is_done: impl Fn(&Self) -> bool) -> bool {
        (0..count).all(|_| !is_done(self) && self.step(Micros::MAX))
    }

    /// Waits until these serve the whole history.
    #[track_caller]
    fn settle_on(&mut self, nodes: &[ServerIndex]) {
        self.run_until(|sim| nodes.iter().all(|&node| sim.is_up_to_date(node)));
    }

    fn status(&self, node: ServerIndex) -> Status {
        self.servers[node].status().expect("the server runs")
    }

    fn state(&self, node: ServerIndex) -> String {
        self.status(node).peer_state
    }

    fn stall_disks(&mut self, nodes: &[ServerIndex]) {
        nodes.iter().for_each(|&node| self.servers[node].stalled_until = Micros::MAX);
    }

    fn free_disks(&mut self, nodes: &[ServerIndex]) {
        nodes.iter().for_each(|&node| self.servers[node].stalled_until = 0);
    }

    fn break_links(&mut self, node: ServerIndex) {
        self.net.open_sockets(node).into_iter().for_each(|socket| self.break_link(socket, true));
    }

    #[track_caller]
    fn client_on(&mut self, node: ServerIndex) -> usize {
        let client = self.add_client(Behaviour::Scripted);
        assert!(self.try_connect(client, node));
        self.run_until(|sim| sim.may_send(client));
        client
    }

    fn is_connected(&self, client: usize) -> bool {
        self.clients[client].conn.is_some()
    }

    fn is_waiting(&self, client: usize) -> bool {
        self.clients[client].conn.as_ref().is_some_and(|conn| conn.is_waiting())
    }

    /// Waits for all that the client has sent, which must succeed on the same connection.
    #[track_caller]
    fn expect_answers(&mut self, client: usize) {
        self.run_until(|sim| !sim.is_waiting(client));
        assert!(self.is_connected(client), "client {client} has lost its connection");
        assert!(self.clients[client].answers.iter().all(|&(err, _)| err == ErrorCode::Ok));
    }

    #[track_caller]
    fn carry_out_for(&mut self, client: usize, op: Op) {
        self.send(client, op);
        self.expect_answers(client);
    }

    /// By a new client.
    #[track_caller]
    fn write_on(&mut self, node: ServerIndex) {
        let client = self.client_on(node);
        self.carry_out_for(client, Op::Set(0));
    }
}
