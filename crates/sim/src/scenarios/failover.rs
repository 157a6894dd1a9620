//! Changes of leader, as clients see them. Times are those of the virtual clock.

use replica::LocalSessions;
use state::messages::{SUSPENSION_LIMIT, ServingState};

use super::{A, B, C, D, E, zxid};
use crate::event_queue::MS;
use crate::layout::{Layout, SESSION_TIMEOUT, SYNC_LIMIT};
use crate::model::client::Behaviour;
use crate::model::server::{Crash, Input};
use crate::op::Op;
use crate::sim::Sim;

#[test]
fn writes_in_flight_are_applied_once_whenever_the_leader_is_killed() {
    for steps in 0.. {
        let mut sim = Sim::serving(Layout::of(3));
        let clients = [A, B].map(|node| sim.client_on(node));
        for op in [Op::Set(0), Op::Read, Op::Multi, Op::Sync, Op::Set(0)] {
            clients.iter().for_each(|&client| sim.send(client, op.clone()));
        }
        let is_under_way = sim.run_steps(steps, |sim| !clients.iter().any(|&client| sim.is_waiting(client)));
        sim.kill(C, Crash::Kill);
        let killed_at = sim.events.now;
        sim.run_until(|sim| sim.leader().is_some());
        clients.iter().for_each(|&client| sim.expect_answers(client));
        assert!(sim.events.now < killed_at + 100 * MS, "the election waited for a server known to be dead");
        assert_eq!(sim.checker.writes.iter().filter(|write| write.committed_at.is_some()).count(), 6);
        if !is_under_way {
            break;
        }
    }
}

#[test]
fn a_leader_that_is_stopped_hands_over_without_an_election() {
    let mut sim = Sim::serving(Layout::of(3));
    let client = sim.client_on(A);
    let elections = |sim: &Sim| [A, B].map(|node| sim.status(node).counters.elections);
    let before = elections(&sim);
    sim.send(client, Op::Set(0));
    sim.post(C, Input::Stop);
    sim.run_until(|sim| !sim.is_running(C) && sim.leader().is_some());
    sim.expect_answers(client);
    assert_eq!(elections(&sim), before);
}

#[test]
fn clients_stay_while_the_zxid_counter_runs_out() {
    let mut sim = Sim::serving(Layout { initial_counter: u32::MAX - 10, ..Layout::of(3) });
    let clients = [A, B, C].map(|node| sim.client_on(node));
    for _ in 0..15 {
        clients.iter().for_each(|&client| sim.send(client, Op::Set(0)));
    }
    clients.iter().for_each(|&client| sim.expect_answers(client));
    assert_eq!(sim.checker.tip().epoch().0, 5, "48 txns at 10 to an epoch");
    sim.restart_all_and_settle();
}

#[test]
fn a_counter_may_start_late_after_a_snapshot_named_for_the_epochs_start() {
    let mut sim = Sim::serving(Layout { initial_counter: 1000, disguised: 1 << C, ..Layout::of(3) });
    let client = sim.client_on(C);
    sim.split(&[C]);
    sim.send(client, Op::Set(0));
    sim.run_for(20 * MS);
    [A, B, C].into_iter().for_each(|node| sim.kill(node, Crash::Kill));
    sim.heal();
    sim.start_all(&[A, B]);
    sim.settle();
    sim.start(C);
    sim.run_until(|sim| sim.status(C).zxid == zxid(2, 0));
    sim.kill(A, Crash::Kill);
    sim.client_on(B);
    assert_eq!(sim.checker.tip(), zxid(2, 1001));
    sim.restart_all_and_settle();
}

#[test]
fn a_late_write_of_an_ended_session_does_not_pass_for_a_local_sessions() {
    const EPHEMERAL: i32 = 1;
    let mut sim = Sim::serving(Layout { local_sessions: LocalSessions::Upgrading, ..Layout::of(3) });
    let client = sim.client_on(A);
    sim.carry_out_for(client, Op::Create("/a", EPHEMERAL));
    sim.split(&[A]);
    let late = sim.checker.writes.len();
    sim.send(client, Op::Set(0));
    sim.run_for(10 * MS);
    sim.clients[client].conn = None;
    assert!(sim.try_connect(client, B));
    sim.run_until(|sim| sim.may_send(client));
    sim.send(client, Op::Close);
    sim.run_until(|sim| !sim.is_connected(client));
    let closed_at = sim.checker.tip();
    sim.heal();
    sim.run_until(|sim| sim.checker.tip() > closed_at);
    assert_eq!(sim.checker.writes[late].committed_at, None);
}

#[test]
fn a_leader_whose_disk_hangs_gives_way_and_no_session_expires() {
    let mut sim = Sim::serving(Layout::of(3));
    let clients = [A, C].map(|node| sim.client_on(node));
    sim.clients[clients[1]].behaviour = Behaviour::Idle;
    sim.stall_disks(&[C]);
    sim.carry_out_for(clients[0], Op::Set(0));
    sim.run_for(2 * SESSION_TIMEOUT.0 * MS);
    assert_eq!(sim.leader(), Some(B));
    sim.free_disks(&[C]);
    sim.settle();
    sim.carry_out_for(clients[0], Op::Set(0));
    assert_eq!(sim.checker.expired, []);
}

#[test]
fn a_follower_cut_off_from_the_leader_drops_its_clients_and_disturbs_nobody() {
    for blocked in [&[(A, C)][..], &[(C, A)], &[(A, C), (C, A)]] {
        let mut sim = Sim::serving(Layout::of(3));
        let [_, bystander] = [A, B].map(|node| sim.client_on(node));
        sim.net.blocked.extend(blocked);
        sim.run_for((SYNC_LIMIT.0 * 5 / 2 + SUSPENSION_LIMIT.0) * MS);
        assert_eq!(sim.servers[A].published.serving, ServingState::Down);
        sim.carry_out_for(bystander, Op::Set(0));
        sim.heal();
        sim.settle();
        assert_eq!((sim.leader(), sim.status(C).epoch.0), (Some(C), 1));
    }
}

#[test]
fn a_deposed_leader_does_not_answer_a_sync() {
    let mut sim = Sim::serving(Layout::of(3));
    let client = sim.client_on(C);
    sim.split(&[C]);
    [A, B].into_iter().for_each(|node| sim.break_links(node));
    sim.run_until(|sim| sim.leader() != Some(C));
    sim.settle_on(&[A, B]);
    sim.write_on(A);
    assert_eq!(sim.state(C), "leading - broadcast");
    sim.send(client, Op::Sync);
    sim.run_until(|sim| !sim.is_waiting(client));
    assert_eq!(sim.clients[client].answers, []);
}

#[test]
fn rejoining_the_same_leader_closes_connections() {
    let mut sim = Sim::serving(Layout::of(3));
    let client = sim.client_on(A);
    sim.break_links(A);
    sim.run_until(|sim| !sim.servers[A].published.is_serving());
    sim.run_until(|sim| sim.servers[A].published.is_serving());
    sim.run_for(MS);
    assert!(!sim.is_connected(client));
}

#[test]
fn a_snapshot_closes_suspended_connections() {
    let mut sim = Sim::serving(Layout::of(3));
    let [writer, watcher] = [C, C].map(|node| sim.client_on(node));
    sim.settle();
    sim.split(&[C]);
    sim.send(writer, Op::Set(0));
    sim.run_for(10 * MS);
    [A, B, C].into_iter().for_each(|node| sim.break_links(node));
    sim.run_until(|sim| sim.leader() == Some(B));
    sim.write_on(B);
    sim.heal();
    sim.run_until(|sim| sim.state(C) == "following - discovery");
    assert!(sim.is_connected(watcher));
    sim.run_until(|sim| sim.servers[C].published.is_serving());
    assert!(!sim.is_connected(watcher));
}

#[test]
fn a_suspended_write_is_not_sent_again_once_its_session_has_moved() {
    let mut sim = Sim::serving(Layout::of(5));
    let client = sim.client_on(A);
    sim.settle();
    sim.split(&[A]);
    sim.send(client, Op::Set(0));
    sim.run_for(10 * MS);
    sim.break_links(A);
    sim.kill(E, Crash::Kill);
    sim.run_until(|sim| sim.leader() == Some(D));
    sim.settle_on(&[B, C, D]);
    // A does not notice that the client has gone.
    sim.clients[client].conn = None;
    assert!(sim.try_connect(client, B));
    sim.run_until(|sim| sim.may_send(client));
    sim.carry_out_for(client, Op::Set(0));
    // The next leader does not know who owns the session.
    sim.post(D, Input::HandOver(Some(C)));
    sim.run_until(|sim| sim.leader() == Some(C));
    sim.heal();
    sim.run_until(|sim| sim.state(A) == "following - synchronization");
    assert!(matches!(sim.servers[A].published.serving, ServingState::Suspended { .. }));
    sim.settle();
    sim.write_on(A);
    assert_eq!(sim.checker.writes[0].committed_at, None);
}

#[test]
fn writes_with_the_same_xid_are_told_apart_in_the_history() {
    let mut sim = Sim::serving(Layout::of(3));
    let client = sim.client_on(A);
    let mut cxids = [A, B, A].map(|node| {
        sim.clients[client].conn = None;
        sim.settle();
        assert!(sim.try_connect(client, node));
        sim.run_until(|sim| sim.may_send(client));
        sim.carry_out_for(client, Op::Set(0));
        sim.checker.committed(sim.checker.tip()).header.cxid
    });
    cxids.sort_unstable();
    assert!(cxids[0] < cxids[1] && cxids[1] < cxids[2] && cxids[2] < -8, "{cxids:?}");
}

#[test]
fn a_write_left_on_an_observer_does_not_follow_its_session_to_the_observers_master() {
    // One of the two is the master.
    for follower in [A, B] {
        let mut sim = Sim::serving(Layout { observers: 1, has_observer_masters: true, ..Layout::of(3) });
        let client = sim.client_on(D);
        sim.split(&[D]);
        sim.send(client, Op::Set(0));
        sim.run_for(10 * MS);
        sim.clients[client].conn = None;
        assert!(sim.try_connect(client, follower));
        sim.run_until(|sim| sim.may_send(client));
        sim.carry_out_for(client, Op::Set(0));
        sim.heal();
        sim.run_for(100 * MS);
        sim.carry_out_for(client, Op::Set(0));
        assert_eq!(sim.checker.writes[0].committed_at, None);
    }
}
