//! Members that have lost data, or hold the wrong data.

use proto::Zxid;
use proto::election::{ServerState, Vote};
use storage::{self, Access, Disk};

use super::election_links::send_vote;
use super::{A, B, C, D};
use crate::damage::Harm;
use crate::event_queue::MS;
use crate::ids::id_of;
use crate::layout::Layout;
use crate::model::server::Crash;
use crate::op::Op;
use crate::sim::Sim;

#[test]
fn a_member_that_lost_a_write_makes_no_quorum_with_one_that_never_had_it() {
    let mut sim = Sim::serving(Layout::of(3));
    sim.kill(B, Crash::Kill);
    sim.write_on(C);
    [A, C].into_iter().for_each(|node| sim.kill(node, Crash::Kill));
    sim.corrupt_log(A);
    for _ in 0..2 {
        sim.start_all(&[A, B]);
        sim.run_for(3000 * MS);
        assert!(sim.status(A).refilling && sim.leader().is_none());
        sim.kill(A, Crash::PowerCut);
    }
    sim.start_all(&[A, C]);
    sim.settle();
    sim.kill(C, Crash::Kill);
    sim.restart_all_and_settle();
}

#[test]
fn a_refill_ends_only_with_a_txn_committed_since_it_connected() {
    let mut sim = Sim::serving(Layout { disguised: 1 << C, ..Layout::of(3) });
    sim.write_on(C);
    sim.kill(A, Crash::Kill);
    sim.ask_for_refill(A);
    sim.stall_disks(&[B]);
    sim.start(A);
    sim.run_for(500 * MS);
    assert_eq!(sim.state(A), "observing - synchronization");
    // A Java leader would count a voter's id in its handshakes, whatever its role.
    assert!(sim.status(C).leading.unwrap().learners.iter().all(|learner| learner.id != id_of(A)));
    sim.free_disks(&[B]);
    sim.settle();
    assert_eq!(sim.state(A), "following - broadcast");
}

#[test]
fn an_overruled_member_votes_again_but_does_not_outrank_one_with_data() {
    let mut sim = Sim::serving(Layout::of(3));
    sim.write_on(C);
    sim.settle();
    sim.run_for(10 * MS);
    [A, B, C].into_iter().for_each(|node| sim.kill(node, Crash::Kill));
    sim.corrupt_log(B);
    assert!(storage::overrule_loss(sim.servers[B].disk.shared(), sim.layout.storage(0)).unwrap().is_some());
    sim.start_all(&[A, B]);
    sim.settle();
    assert_eq!(sim.leader(), Some(A));
}

/// A and C have a write that B lacks, and all have stopped in good order.
fn with_b_behind(layout: Layout) -> Sim {
    let mut sim = Sim::serving(layout);
    sim.write_on(C);
    sim.stop_cleanly(&[B]);
    sim.write_on(C);
    sim.stop_cleanly(&[A, C]);
    sim
}

#[test]
fn a_wiped_member_votes_only_once_every_voter_takes_part() {
    for disguised in [0, 1 << B | 1 << C] {
        let mut sim = with_b_behind(Layout { disguised, ..Layout::of(3) });
        sim.harm(A, Harm::Wipe);
        sim.start_all(&[A, B]);
        sim.run_for(5000 * MS);
        assert!(sim.leader().is_none() && sim.status(A).trouble.unwrap().contains("Start server 3"));
        sim.start(C);
        sim.settle();
    }
}

#[test]
fn a_zookeeper_takes_part_only_with_a_vote_that_tells_what_it_has() {
    let at_the_last_election = Vote { epoch: 1, zxid: Zxid::ZERO, leader: id_of(A) };
    for (state, vote) in
        [(ServerState::Looking, Vote::NOBODY), (ServerState::Following, at_the_last_election)]
    {
        let mut sim = with_b_behind(Layout::of(3));
        sim.harm(A, Harm::Wipe);
        sim.start_all(&[A, B]);
        sim.run_for(1000 * MS);
        let line = send_vote(&mut sim, C, A, None, state, vote);
        sim.run_for(5000 * MS);
        assert_eq!(sim.leader(), None, "{state:?}");
        line.close(&mut sim);
        sim.start(C);
        sim.settle();
    }
}

#[test]
fn two_wiped_members_refill_from_the_third() {
    let mut sim = with_b_behind(Layout::of(3));
    [A, B].into_iter().for_each(|node| sim.harm(node, Harm::Wipe));
    sim.start_all(&[C, A, B]);
    sim.settle();
    sim.restart_all_and_settle();
}

#[test]
fn a_damaged_member_makes_a_quorum_with_one_that_has_all_it_had() {
    for harm in [Harm::LoseLogs, Harm::FlipBit] {
        let mut sim = with_b_behind(Layout::of(3));
        sim.harm(A, harm);
        sim.start_all(&[A, C]);
        sim.settle();
        sim.write_on(A);
    }
}

#[test]
fn members_that_are_each_damaged_elsewhere_mend_one_another() {
    let mut sim = Sim::serving(Layout::of(3));
    (0..3).for_each(|_| sim.write_on(C));
    sim.settle();
    sim.stop_cleanly(&[A, B, C]);
    let txns = Vec::from_iter(sim.checker.committed_after(Default::default()).cloned());
    [A, B, C].into_iter().for_each(|node| sim.corrupt_txn(node, &txns[2 * node]));
    sim.start_all(&[A, B, C]);
    sim.settle();
    sim.restart_all_and_settle();
}

#[test]
fn nothing_is_served_or_changed_while_a_txn_has_no_sound_copy() {
    let mut sim = Sim::serving(Layout::of(3));
    (0..3).for_each(|_| sim.write_on(C));
    sim.settle();
    sim.stop_cleanly(&[A, B, C]);
    let txn = sim.checker.committed_after(Default::default()).nth(2).unwrap().clone();
    [A, B, C].into_iter().for_each(|node| sim.corrupt_txn(node, &txn));
    let before = sim.bytes_on_disk(A, "");
    sim.start_all(&[A, B, C]);
    sim.run_for(10_000 * MS);
    assert!(sim.leader().is_none() && sim.bytes_on_disk(A, "") == before);
    assert!(sim.status(A).trouble.unwrap().contains("ringkeeper repair overrule"));
}

#[test]
fn a_restored_member_stays_out_until_it_is_told_to_give_way() {
    for disguised in [0, 1 << B | 1 << C] {
        let mut sim = with_b_behind(Layout { disguised, ..Layout::of(3) });
        sim.harm(A, Harm::Restore);
        sim.start_all(&[A, B]);
        sim.run_for(3000 * MS);
        sim.start(C);
        sim.settle_on(&[B, C]);
        assert!(sim.status(A).trouble.unwrap().contains("ringkeeper repair refill"));
        sim.expect_service();
        sim.settle();
        assert!(sim.status(A).epoch.0 < 10);
    }
}

#[test]
fn a_member_keeps_its_commits_when_two_wiped_ones_have_begun_again() {
    for disguised in [0, 1 << A | 1 << B] {
        let mut sim = Sim::serving(Layout { disguised, ..Layout::of(3) });
        let client = sim.client_on(C);
        sim.carry_out_for(client, Op::Create("/a", 0));
        sim.stop_cleanly(&[A, B, C]);
        // The checker follows only one history, so the second has a simulation of its own.
        let mut other = Sim::new(sim.layout.clone(), 1);
        other.start_all(&[A, B]);
        other.settle();
        other.restart_all_and_settle();
        (0..3).for_each(|_| other.write_on(B));
        other.servers[C].disk = sim.servers[C].disk.clone();
        other.start(C);
        other.run_for(5000 * MS);
        assert!(other.status(C).trouble.unwrap().contains("ringkeeper repair refill"));
        assert!(other.bytes_on_disk(C, "set-aside.").is_empty() && other.status(C).mode.is_none());
    }
}

#[test]
fn a_member_whose_tree_goes_wrong_refills_be_it_follower_or_leader() {
    for wrong in [A, C] {
        let mut sim = Sim::serving(Layout::of(3));
        let client = sim.client_on(B);
        sim.carry_out_for(client, Op::Create("/a", 0));
        sim.settle();
        // A leader cannot know before its followers have applied its next txn.
        sim.checker.excused = if wrong == C { 1 << C } else { 0 };
        sim.servers[wrong].was_damaged = true;
        sim.process(wrong).sequencer.replica_mut().corrupt_tree("/a");
        sim.send(client, Op::Set(0));
        sim.run_until(|sim| sim.status(wrong).refilling);
        sim.checker.excused = 0;
        sim.servers.iter_mut().for_each(|server| server.was_damaged = true);
        sim.expect_service();
        sim.settle();
        sim.restart_all_and_settle();
    }
}

#[test]
fn a_member_a_little_behind_a_restarted_leader_gets_a_diff_from_its_files() {
    let mut sim = with_b_behind(Layout { recent_txns: 0, has_log_diffs: true, ..Layout::of(3) });
    sim.start_all(&[B, C]);
    sim.settle();
    assert_eq!(sim.status(C).counters.snaps_sent, 0);
}

#[test]
fn an_observer_with_too_high_an_epoch_goes_past_its_master_to_the_leader() {
    let mut sim = Sim::serving(Layout { observers: 1, has_observer_masters: true, ..Layout::of(3) });
    sim.kill(D, Crash::Kill);
    sim.servers[D].disk.edit("/d/version-2/acceptedEpoch".as_ref(), |text| text[0] = b'7');
    sim.start(D);
    sim.settle();
    assert_eq!(sim.status(D).epoch.0, 8);
}

#[test]
fn a_snapshot_on_one_member_and_the_later_txns_on_the_others_make_the_whole_history() {
    let mut sim = Sim::serving(Layout::of(3));
    (0..3).for_each(|_| sim.write_on(C));
    sim.kill(A, Crash::Kill);
    sim.harm(A, Harm::Wipe);
    sim.start(A);
    sim.settle();
    let in_snapshot = sim.checker.committed_after(Default::default()).nth(2).unwrap().clone();
    sim.stop_cleanly(&[A]);
    sim.write_on(C);
    sim.stop_cleanly(&[B, C]);
    [B, C].into_iter().for_each(|node| sim.corrupt_txn(node, &in_snapshot));
    sim.start_all(&[A, B, C]);
    sim.settle();
    sim.restart_all_and_settle();
}

#[test]
fn a_restored_member_takes_no_diff_from_a_zookeeper_whose_epoch_has_passed_the_backups() {
    let mut sim = Sim::serving(Layout { disguised: 1 << A, ..Layout::of(3) });
    sim.write_on(C);
    sim.stop_cleanly(&[A, B, C]);
    sim.harm(A, Harm::Restore);
    // As after the restored member was elected and refused. No txn follows, whose digest would give it away.
    sim.servers[A].disk.create("/d/initialize".as_ref(), Access::Cached).unwrap();
    sim.servers[C].disk.edit("/d/version-2/acceptedEpoch".as_ref(), |text| *text = b"1002".to_vec());
    sim.start_all(&[B, C]);
    sim.await_that("they serve", |sim| sim.servers[B].published.is_serving());
    sim.start(A);
    sim.run_for(1000 * MS);
    assert!(!sim.servers[A].published.is_serving() && sim.status(A).trouble.is_some());
}
