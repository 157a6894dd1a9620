//! Staying up, and sessions that end neither early nor late. Times are those of the virtual clock.

use proto::write::Create;
use state::session::lease_of;

use super::{A, B, C, D};
use crate::event_queue::{MS, Micros};
use crate::layout::{LONG_SYNC_LIMIT, Layout, SESSION_TIMEOUT};
use crate::model::server::{Crash, Input};
use crate::op::Op;
use crate::sim::Sim;

const TIMEOUT: Micros = SESSION_TIMEOUT.0 * MS;

fn patient() -> Layout {
    Layout { sync_limit: LONG_SYNC_LIMIT, ..Layout::of(3) }
}

#[test]
fn writes_go_on_within_half_a_second_of_a_leader_that_freezes_or_is_cut_off() {
    for (is_frozen, calm) in [(false, 300 * MS), (true, 300 * MS), (true, 0)] {
        let mut sim = Sim::serving(Layout { observers: 1, ..patient() });
        let clients = [A, B, D].map(|node| sim.client_on(node));
        sim.run_for(calm);
        let began = sim.events.now;
        if is_frozen {
            sim.servers[C].paused_until = began + 10 * TIMEOUT
        } else {
            sim.split(&[C])
        }
        clients.iter().for_each(|&client| sim.send(client, Op::Set(0)));
        clients.iter().for_each(|&client| sim.expect_answers(client));
        assert!(sim.events.now < began + 500 * MS, "{} ms", (sim.events.now - began) / MS);
    }
}

#[test]
fn one_followers_silent_link_costs_no_connection_and_no_election() {
    let mut sim = Sim::serving(patient());
    let client = sim.client_on(A);
    let elections = sim.status(A).counters.elections;
    sim.net.blocked.extend([(A, C), (C, A)]);
    sim.run_for(1500 * MS);
    sim.heal();
    sim.carry_out_for(client, Op::Set(0));
    assert_eq!(sim.status(A).counters.elections, elections);
}

#[test]
fn followers_that_stood_still_together_do_not_blame_their_leader() {
    let mut sim = Sim::serving(patient());
    sim.run_for(300 * MS);
    [A, B].into_iter().for_each(|node| sim.servers[node].paused_until = sim.events.now + 1000 * MS);
    sim.run_for(2000 * MS);
    assert_eq!((sim.leader(), sim.status(A).epoch.0), (Some(C), 1));
}

#[test]
fn a_slow_link_causes_no_election() {
    let mut sim = Sim::new(patient(), 0);
    sim.net.latency = 100 * MS;
    sim.start_all(&[A, B, C]);
    sim.settle();
    let epoch = sim.status(A).epoch;
    sim.run_for(2000 * MS);
    // As when a packet to each is lost, and sent again.
    sim.split(&[sim.leader().unwrap()]);
    sim.run_for(400 * MS);
    sim.heal();
    sim.run_for(20_000 * MS);
    assert_eq!(sim.status(A).epoch, epoch);
}

#[test]
fn a_winner_whose_quorum_port_is_closed_lets_another_lead() {
    for is_ahead in [false, true] {
        let mut sim = Sim::serving(Layout::of(3));
        let client = sim.client_on(C);
        sim.settle();
        sim.split(&[C]);
        if is_ahead {
            sim.send(client, Op::Set(0));
        }
        sim.run_for(10 * MS);
        [A, B, C].into_iter().for_each(|node| sim.kill(node, Crash::Kill));
        sim.heal();
        sim.net.firewalled.insert(C);
        sim.start_all(&[A, B, C]);
        let began = sim.events.now;
        sim.settle();
        assert!(sim.leader() == Some(B) && sim.events.now < began + 4000 * MS);
    }
}

#[test]
fn a_member_that_is_cut_off_closes_a_connection_before_its_session_expires() {
    for node in [A, B] {
        let mut sim = Sim::serving(patient());
        let client = sim.client_on(node);
        // The new leader does not know where the session is.
        sim.post(C, Input::HandOver(Some(B)));
        sim.run_for(1000 * MS);
        sim.split(&[node]);
        sim.run_for((lease_of(SESSION_TIMEOUT.0 as i32).0 + 200) * MS);
        assert!(!sim.is_connected(client) && sim.checker.expired.is_empty());
        sim.run_until(|sim| !sim.checker.expired.is_empty());
    }
}

#[test]
fn an_expiry_goes_ahead_of_the_writes_that_wait() {
    let mut sim = Sim::serving(patient());
    let [dead, writer] = [C, C].map(|node| sim.client_on(node));
    sim.desert(dead);
    sim.run_for(TIMEOUT - 500 * MS);
    // A leader proposes no more than 32 of these before the first commits.
    sim.stall_disks(&[A, B]);
    (0..40).for_each(|_| sim.send(writer, Op::Set(1_000_000)));
    sim.run_for(1500 * MS);
    sim.free_disks(&[A, B]);
    sim.expect_answers(writer);
    assert_eq!(sim.checker.expired.len(), 1);
    assert_eq!(sim.checker.writes.last().unwrap().committed_at, Some(sim.checker.tip()));
}

/// With a client whose session takes longer to close than any leader may be silent.
fn with_large_session(node: usize) -> (Sim, usize) {
    let mut sim = Sim::serving(Layout { slice_len: 1, ..Layout::of(3) });
    let client = sim.client_on(node);
    (0..400).for_each(|_| sim.send(client, Op::Create("/e", Create::EPHEMERAL | Create::SEQUENTIAL)));
    sim.expect_answers(client);
    (sim, client)
}

#[test]
fn a_large_session_closes_in_one_step_between_heartbeats() {
    for node in [A, C] {
        let (mut sim, client) = with_large_session(node);
        let other = sim.client_on(B);
        [Op::Read, Op::Close].into_iter().for_each(|op| sim.send(client, op));
        sim.run_for(100 * MS);
        assert!(sim.process(C).sequencer.replica_mut().has_work());
        [Op::Sync, Op::Read, Op::Set(0)].into_iter().for_each(|op| sim.send(other, op));
        sim.expect_answers(other);
        sim.settle();
        assert_eq!((sim.checker.tree.ephemeral_count(), sim.status(C).epoch.0), (0, 1));
    }
}

#[test]
fn followers_wait_for_a_leader_that_counts_a_large_subtree_for_a_quota() {
    for node in [A, C] {
        let mut sim = Sim::serving(patient());
        let client = sim.client_on(node);
        (0..100).for_each(|_| sim.send(client, Op::Create("/e", Create::SEQUENTIAL)));
        sim.expect_answers(client);
        sim.settle();
        let before = sim.status(C).counters.proposals;
        sim.send(client, Op::Create("/zookeeper/quota/zookeeper_stats", 0));
        sim.run_until(|sim| sim.status(C).counters.proposals > before);
        sim.net.blocked.extend([(C, A), (C, B)]);
        sim.run_for(1000 * MS);
        sim.heal();
        sim.expect_answers(client);
        assert_eq!(sim.status(A).epoch.0, 1);
    }
}

#[test]
fn a_leader_that_is_deposed_while_it_closes_a_session_forgets_that() {
    let (mut sim, client) = with_large_session(C);
    sim.send(client, Op::Close);
    sim.run_for(10 * MS);
    sim.break_links(C);
    sim.run_for(100 * MS);
    sim.settle();
    assert_eq!(sim.checker.tree.ephemeral_count(), 400);
}

#[test]
fn a_sync_that_outlasts_init_limit_needs_one_epoch() {
    let mut sim = Sim::serving(Layout { recent_txns: 0, ..Layout::of(3) });
    let client = sim.client_on(C);
    sim.kill(A, Crash::Kill);
    sim.carry_out_for(client, Op::Set(100_000));
    [B, C].into_iter().for_each(|node| sim.kill(node, Crash::Kill));
    sim.net.slow_step_bytes = Some(250);
    sim.start_all(&[A, C]);
    sim.settle();
    assert_eq!(sim.status(A).epoch.0, 2);
}
