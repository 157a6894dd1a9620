//! Changes of membership.

use proto::ErrorCode;

use super::{A, B, C, D, E};
use crate::event_queue::MS;
use crate::ids::{ServerIndex, id_of};
use crate::layout::{Layout, QUORUM_PORT, member_line};
use crate::model::server::Crash;
use crate::op::Op;
use crate::sim::Sim;

/// The spares follow without a vote.
fn reconfigurable(voters: usize, spares: usize) -> Sim {
    let mut sim = Sim::serving(Layout { has_reconfig: true, spares, ..Layout::of(voters) });
    sim.await_that("all follow", |sim| {
        sim.layout.nodes().all(|node| node == voters - 1 || sim.state(node) == "following - broadcast")
    });
    sim
}

fn change(joining: &[ServerIndex], leaving: &[ServerIndex]) -> Op {
    let list = |items: Vec<String>| (!items.is_empty()).then(|| items.join(","));
    Op::Reconfig(
        list(joining.iter().map(|&node| member_line(node, QUORUM_PORT, true)).collect()),
        list(leaving.iter().map(|&node| id_of(node).to_string()).collect()),
    )
}

/// Cuts the power of the leader, or of all, at one point after another of a change.
fn survives_power_cuts(op: &Op) {
    let mut outcomes = Vec::new();
    for steps in (0..).step_by(3) {
        let mut sim = reconfigurable(3, 1);
        let client = sim.client_on(A);
        [Op::Set(0), op.clone(), Op::Set(0)].into_iter().for_each(|op| sim.send(client, op));
        let is_under_way = sim.run_steps(steps, |sim| !sim.is_waiting(client));
        let victims = if steps % 2 == 0 { &[C][..] } else { &[A, B, C, D] };
        victims.iter().for_each(|&node| sim.kill(node, Crash::PowerCut));
        sim.expect_service();
        sim.settle();
        outcomes.push(sim.checker.members != sim.layout.members());
        if !is_under_way {
            break;
        }
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false), "{outcomes:?}");
}

#[test]
fn adding_a_voter_survives_power_cuts() {
    survives_power_cuts(&change(&[D], &[]));
}

#[test]
fn replacing_the_leader_survives_power_cuts() {
    survives_power_cuts(&change(&[D], &[C]));
}

#[test]
fn making_the_leader_an_observer_survives_power_cuts() {
    survives_power_cuts(&Op::Reconfig(Some(member_line(C, QUORUM_PORT, false)), None));
}

#[test]
fn a_change_needs_a_quorum_of_the_old_voters_and_of_the_new() {
    for (voters, op) in [(3, change(&[D, E], &[])), (5, change(&[], &[C, D]))] {
        let mut sim = reconfigurable(voters, 5 - voters);
        let client = sim.client_on(voters - 1);
        sim.stall_disks(&[A, B]);
        sim.send(client, op);
        sim.run_for(500 * MS);
        assert!(sim.is_waiting(client));
        sim.free_disks(&[A, B]);
        sim.expect_answers(client);
        sim.settle();
    }
}

#[test]
fn a_truncated_change_is_not_put_in_force_by_the_server_that_held_it() {
    let mut sim = reconfigurable(5, 0);
    let client = sim.client_on(E);
    sim.settle();
    sim.split(&[D, E]);
    sim.send(client, change(&[], &[C]));
    sim.run_for(10 * MS);
    sim.kill(E, Crash::Kill);
    sim.run_until(|sim| sim.leader() == Some(C));
    sim.heal();
    sim.run_until(|sim| sim.status(D).epoch == sim.status(C).epoch);
    sim.kill(C, Crash::Kill);
    sim.run_until(|sim| sim.leader() == Some(D));
    assert_eq!(sim.status(D).voters, 5);
}

/// Only C and the joining D have logged the change, and no quorum can do without A.
fn with_a_voter_unaware_of_a_joiner() -> Sim {
    let mut sim = reconfigurable(3, 1);
    let client = sim.client_on(C);
    sim.settle();
    sim.kill(B, Crash::Kill);
    sim.split(&[A]);
    sim.send(client, change(&[D], &[]));
    sim.run_for(10 * MS);
    [A, C].into_iter().for_each(|node| sim.kill(node, Crash::Kill));
    sim.heal();
    sim.start_all(&[A, C]);
    sim
}

#[test]
fn a_joiner_does_not_split_the_vote() {
    let mut sim = with_a_voter_unaware_of_a_joiner();
    sim.settle();
    assert_eq!(sim.status(A).voters, 4);
}

#[test]
fn a_joiner_that_alone_has_entered_an_epoch_does_not_block_the_next() {
    let mut sim = with_a_voter_unaware_of_a_joiner();
    sim.run_until(|sim| sim.state(C) == "leading - synchronization");
    sim.stall_disks(&[A, C]);
    sim.run_for(50 * MS);
    assert_eq!(sim.status(D).epoch.0, 2);
    [A, C].into_iter().for_each(|node| sim.kill(node, Crash::Kill));
    sim.free_disks(&[A, C]);
    sim.start_all(&[A, C]);
    sim.settle();
    assert_eq!(sim.status(A).voters, 4);
}

#[test]
fn a_change_cannot_count_on_a_follower_that_has_just_become_an_observer() {
    let mut sim = reconfigurable(3, 0);
    let client = sim.client_on(C);
    sim.carry_out_for(client, Op::Reconfig(Some(member_line(B, QUORUM_PORT, false)), None));
    sim.split(&[B]);
    sim.send(client, change(&[B], &[A]));
    sim.run_until(|sim| !sim.is_waiting(client));
    assert_eq!(sim.clients[client].answers[1].0, ErrorCode::NewConfigNoQuorum);
}

/// The leader cannot store the membership that this commits.
fn change_with_saves_stalled(sim: &mut Sim, client: usize) {
    sim.servers[C].are_saves_stalled = true;
    sim.carry_out_for(client, change(&[D], &[]));
}

#[test]
fn a_leader_that_cannot_store_a_membership_gives_way() {
    let mut sim = reconfigurable(3, 1);
    let client = sim.client_on(A);
    change_with_saves_stalled(&mut sim, client);
    sim.carry_out_for(client, Op::Set(0));
    assert_eq!(sim.leader(), Some(D));
}

#[test]
fn no_client_is_told_of_an_expiry_that_a_change_holds_up() {
    let mut sim = reconfigurable(3, 1);
    let [operator, client] = [A, B].map(|node| sim.client_on(node));
    sim.clients[client].conn = None;
    sim.run_for(2000 * MS);
    let due = sim.process(C).sequencer.replica_mut().deadlines()[0];
    assert_eq!(Some(due.session), sim.clients[client].session);
    sim.run_for((due.at.0 - 50) * MS - sim.events.now);
    change_with_saves_stalled(&mut sim, operator);
    sim.run_for(600 * MS);
    assert!(sim.try_connect(client, B));
    sim.run_for(10 * MS);
    sim.stall_disks(&[A, B, D]);
    sim.servers[C].are_saves_stalled = false;
    sim.run_for(100 * MS);
    sim.free_disks(&[A, B, D]);
    sim.run_until(|sim| sim.may_send(client));
}

/// The first and the third membership may have a quorum that misses one of the second.
#[test]
fn a_crash_between_two_changes_does_not_skip_the_first() {
    let mut sim = reconfigurable(5, 0);
    let client = sim.client_on(E);
    sim.settle();
    sim.split(&[A, B]);
    sim.send(client, change(&[], &[A, B]));
    sim.run_until(|sim| sim.servers[E].next_members.is_some());
    sim.servers[E].are_saves_stalled = true;
    sim.expect_answers(client);
    sim.run_for(10 * MS);
    sim.split(&[E]);
    sim.send(client, change(&[A, B], &[C, D]));
    sim.run_for(10 * MS);
    sim.kill(E, Crash::PowerCut);
    sim.servers[E].are_saves_stalled = false;
    sim.await_that("the second membership has a leader", |sim| sim.leader() == Some(D));
    sim.write_on(D);
    sim.heal();
    sim.split(&[C, D]);
    sim.start(E);
    sim.run_for(5000 * MS);
    assert!([A, B, E].iter().all(|&node| sim.status(node).leading.is_none()));
    sim.heal();
    sim.settle();
}

/// Its own line calls the spare an observer, and the quorum for the change needs it.
#[test]
fn a_second_voter_may_restart_while_it_is_being_added() {
    let mut unaided = 0;
    for steps in (0..60).step_by(2) {
        let mut sim = reconfigurable(1, 1);
        let client = sim.client_on(A);
        let before = sim.status(A).zxid;
        sim.send(client, change(&[B], &[]));
        sim.run_steps(steps, |sim| !sim.is_waiting(client));
        sim.restarts = false;
        sim.kill(B, Crash::PowerCut);
        sim.start(B);
        // Without the reconfig in its log, it waits for the operator that `expect_service` plays.
        if sim.status(B).zxid > before {
            sim.await_that("both serve", |sim| [A, B].iter().all(|&node| sim.is_up_to_date(node)));
            unaided += 1;
        }
        sim.expect_service();
        sim.settle();
    }
    assert!(unaided > 10);
}
