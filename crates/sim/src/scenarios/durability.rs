//! What must be on disk before what is said, and what must never come back from it.

use proto::write::Create;

use super::{A, B, C, D, E};
use crate::event_queue::MS;
use crate::ids::ServerIndex;
use crate::layout::Layout;
use crate::model::server::{Crash, Input};
use crate::op::Op;
use crate::sim::Sim;

#[test]
fn an_epoch_is_agreed_only_once_it_is_on_a_quorums_disks() {
    for slow in [A, B] {
        let mut sim = Sim::new(Layout::of(3), 0);
        sim.stall_disks(&[slow]);
        sim.start_all(&[A, B]);
        sim.run_for(500 * MS);
        assert_eq!(sim.state(B), "leading - discovery");
        sim.free_disks(&[slow]);
        sim.settle();
    }
}

#[test]
fn an_epoch_begins_only_once_a_quorum_has_stored_its_history() {
    for slow in [A, B] {
        let mut sim = Sim::new(Layout::of(3), 0);
        sim.start_all(&[A, B]);
        sim.run_until(|sim| sim.state(slow).ends_with("synchronization"));
        sim.stall_disks(&[slow]);
        sim.run_for(500 * MS);
        assert_eq!(sim.state(B), "leading - synchronization");
        sim.free_disks(&[slow]);
        sim.settle();
    }
}

#[test]
fn a_write_is_answered_only_once_it_is_on_a_quorums_disks() {
    for slow in [A, B] {
        let mut sim = Sim::led_by(B, Layout::of(3), &[A, B]);
        let client = sim.client_on(B);
        sim.stall_disks(&[slow]);
        sim.send(client, Op::Set(0));
        sim.run_for(500 * MS);
        assert!(sim.is_waiting(client));
        sim.free_disks(&[slow]);
        sim.expect_answers(client);
    }
}

/// Lets a server join, unless its power fails at that operation of its disk. Returns whether it did.
fn loses_power_in_sync(sim: &mut Sim, node: ServerIndex, operation: u64) -> bool {
    sim.servers[node].disk.crash_after(operation);
    sim.servers[node].disk_fault = Some(Crash::PowerCut);
    sim.run_until(|sim| !sim.is_running(node) || sim.servers[node].published.is_serving());
    sim.servers[node].disk.restart();
    !sim.is_running(node)
}

#[test]
fn acknowledged_writes_survive_a_power_cut_at_any_point_of_a_sync() {
    for (recent_txns, snaps) in [(500, 0), (0, 1)] {
        for operation in 0.. {
            let mut sim = Sim::serving(Layout { recent_txns, ..Layout::of(3) });
            sim.write_on(A);
            sim.kill(A, Crash::Kill);
            sim.write_on(C);
            [B, C].into_iter().for_each(|node| sim.kill(node, Crash::Kill));
            sim.start_all(&[A, C]);
            let was_cut = loses_power_in_sync(&mut sim, A, operation);
            assert!(was_cut || sim.status(C).counters.snaps_sent == snaps && operation > 5);
            [A, C].into_iter().for_each(|node| sim.kill(node, Crash::PowerCut));
            sim.start_all(&[A, B]);
            sim.settle();
            if !was_cut {
                break;
            }
        }
    }
}

#[test]
fn a_discarded_write_never_comes_back_wherever_the_power_fails() {
    // The old leader has applied the write, and loads its tree again. Its follower has only logged it.
    for (diverged, gone) in [(E, A), (A, E)] {
        for operation in 0.. {
            let mut sim = Sim::serving(Layout::of(5));
            let client = sim.client_on(E);
            sim.settle();
            sim.split(&[A, E]);
            sim.send(client, Op::Set(0));
            sim.run_for(10 * MS);
            sim.kill(gone, Crash::Kill);
            sim.await_that("the others have a leader", |sim| sim.leader() == Some(D));
            sim.write_on(D);
            sim.run_until(|sim| !sim.servers[diverged].published.is_serving());
            sim.heal();
            let snaps_before = sim.status(D).counters.snaps_sent;
            let was_cut = loses_power_in_sync(&mut sim, diverged, operation);
            assert!(was_cut || sim.status(D).counters.snaps_sent == snaps_before && operation > 5);
            sim.start(diverged);
            sim.settle();
            sim.restart_all_and_settle();
            assert_eq!(sim.checker.writes[0].committed_at, None);
            if !was_cut {
                break;
            }
        }
    }
}

#[test]
fn a_restarted_follower_shows_nothing_until_its_whole_log_is_committed() {
    let mut sim = Sim::serving(Layout::of(5));
    let client = sim.client_on(E);
    sim.settle();
    sim.stall_disks(&[B, C, D]);
    sim.send(client, Op::Set(0));
    sim.run_for(10 * MS);
    sim.kill(A, Crash::Kill);
    sim.start(A);
    sim.run_for(500 * MS);
    assert_eq!(sim.state(A), "following - synchronization");
    sim.free_disks(&[B, C, D]);
    sim.expect_answers(client);
    sim.settle();
}

#[test]
fn a_server_that_caught_up_by_snapshot_can_lead_and_sync_another() {
    let mut sim = Sim::serving(Layout { recent_txns: 0, ..Layout::of(5) });
    sim.write_on(A);
    [A, B].into_iter().for_each(|node| sim.kill(node, Crash::Kill));
    sim.write_on(E);
    sim.restart_all_and_settle();
    sim.start(B);
    sim.settle();
    sim.write_on(B);
    sim.post(sim.leader().unwrap(), Input::HandOver(Some(B)));
    sim.run_until(|sim| sim.leader() == Some(B));
    sim.start(A);
    sim.settle();
    assert_eq!(sim.status(B).counters.snaps_sent, 1);
}

#[test]
fn an_ephemeral_goes_everywhere_though_a_link_breaks_as_its_session_closes() {
    for steps in 0.. {
        let mut sim = Sim::serving(Layout::of(3));
        let client = sim.client_on(B);
        sim.carry_out_for(client, Op::Create("/a", Create::EPHEMERAL));
        sim.send(client, Op::Close);
        let is_under_way = sim.run_steps(steps, |sim| !sim.is_connected(client));
        sim.break_links(A);
        sim.run_until(|sim| !sim.is_connected(client));
        sim.settle();
        assert!(sim.servers[A].published.view.as_ref().unwrap().get("/a").is_none());
        if !is_under_way {
            break;
        }
    }
}

#[test]
fn a_majority_with_full_disks_acknowledges_nothing_and_recovers_with_space() {
    let mut sim = Sim::serving(Layout::of(3));
    let client = sim.client_on(C);
    sim.settle();
    for node in [A, B] {
        sim.servers[node].disk.set_capacity(sim.servers[node].disk.used_bytes());
        sim.servers[node].disk_fault = Some(Crash::Kill);
    }
    sim.send(client, Op::Set(20_000));
    sim.run_until(|sim| !sim.is_connected(client));
    assert!(!sim.is_running(A) && !sim.is_running(B) && sim.clients[client].answers.is_empty());
    sim.expect_service();
    sim.restart_all_and_settle();
}
