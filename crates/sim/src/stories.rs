//! The plots of random runs. Each ends with faults still in force.

use super::damage::Harm;
use super::faults::FaultInjector;
use super::layout::SESSION_TIMEOUT;
use super::op::Op;
use crate::event_queue::MS;
use crate::model::client::Behaviour;
use crate::model::server::{Crash, Input};
use crate::sim::Sim;

/// Returns whether servers may have deleted old files.
pub fn make_trouble(sim: &mut Sim) -> bool {
    let mut injector = FaultInjector::new(sim);
    if !sim.one_in(8) {
        sim.run_for(200 * MS);
    }
    for _ in 0..sim.random.usize(4..16) {
        let load_time = sim.random.u64(1..4 * MS);
        sim.generate_load(load_time);
        injector.inject(sim);
        let longest = [2 * MS, 20 * MS, 400 * MS, 1600 * MS][sim.random.usize(..4)];
        let calm = sim.random.u64(..longest);
        sim.run_for(calm);
        if sim.one_in(3) {
            sim.heal();
        }
    }
    injector.may_delete
}

/// Waits a while, and until all is well. Then the leader goes, with requests under way.
fn change_leader(sim: &mut Sim) {
    let calm = sim.random.u64(..1500 * MS);
    let load_time = sim.random.u64(1..4 * MS);
    sim.run_for(calm);
    settle_all(sim);
    sim.generate_load(load_time);
    match (sim.leader(), sim.random.u8(..4)) {
        (None, _) => {}
        (Some(leader), 0) => sim.kill(leader, Crash::Kill),
        (Some(leader), 1) => sim.kill(leader, Crash::PowerCut),
        (Some(leader), 2) => sim.post(leader, Input::Stop),
        (Some(leader), _) => sim.post(leader, Input::HandOver(None)),
    }
}

fn settle_all(sim: &mut Sim) {
    sim.await_that("all servers run", |sim| sim.layout.nodes().all(|node| sim.is_running(node)));
    sim.settle();
}

/// One leader after another goes, while a quorum is always there. That must cost no session.
pub fn change_leaders(sim: &mut Sim) {
    while sim.events.now < SESSION_TIMEOUT.0 * MS * 3 / 2 {
        change_leader(sim);
    }
    for session in &sim.checker.expired {
        let is_deserted = sim.clients.iter().any(|client| client.deserted.contains(session));
        assert!(is_deserted, "{session} has expired, though its client was pinging");
    }
}

/// A member is cut off, one way or both, for longer than a session lasts.
pub fn cut_off_a_member(sim: &mut Sim) {
    change_leader(sim);
    let calm = sim.random.u64(..1000 * MS);
    sim.run_for(calm);
    let node = sim.random.usize(sim.layout.nodes());
    sim.split(&[node]);
    let kept = sim.random.u8(..4);
    sim.net.blocked.retain(|&(from, _)| kept > 1 || (from == node) == (kept == 0));
    sim.run_for(SESSION_TIMEOUT.0 * MS * 3 / 2);
}

/// Every member's disk is harmed at once. If a sound copy of each txn is left, nobody has to help.
pub fn harm_all(sim: &mut Sim) {
    (0..sim.random.u8(..3)).for_each(|_| change_leader(sim));
    sim.run_for(300 * MS);
    settle_all(sim);
    sim.generate_load(2 * MS);
    sim.restarts = false;
    sim.stop_cleanly(&Vec::from_iter(sim.layout.nodes()));
    for node in sim.layout.nodes() {
        sim.kill(node, Crash::PowerCut);
        let saved = sim.servers[node].disk.fork(0);
        let harm = Harm::OF_DISKS[sim.random.usize(..3)];
        sim.harm(node, harm);
        if !sim.has_sound_copy_of_all() {
            sim.servers[node].disk = saved;
        }
    }
    sim.restarts = true;
}

/// A quorum needs a member that lacks a tree which takes longer than `initLimit` to send.
pub fn sync_over_slow_links(sim: &mut Sim) {
    const TREE_BYTES: usize = 100_000;
    settle_all(sim);
    sim.clients.iter_mut().for_each(|client| client.behaviour = Behaviour::Idle);
    sim.restarts = false;
    let lagging = (sim.leader().unwrap_or(0) + 1) % sim.layout.voters;
    sim.kill(lagging, Crash::Kill);
    let has_grown = |sim: &Sim| sim.checker.tree.approximate_data_size() > TREE_BYTES as u64;
    sim.await_that("the tree has grown", |sim| {
        if sim.may_send(0) && !has_grown(sim) {
            sim.send(0, Op::Set(TREE_BYTES));
            sim.run_for(500 * MS);
        }
        has_grown(sim)
    });
    sim.settle();
    sim.layout.nodes().for_each(|node| sim.kill(node, Crash::Kill));
    sim.net.slow_step_bytes = Some(250);
    let others = sim.layout.nodes().filter(|&node| node != lagging).take(sim.layout.voters / 2);
    Vec::from_iter(others).into_iter().chain([lagging]).for_each(|node| sim.start(node));
    sim.settle();
    sim.net.slow_step_bytes = None;
    sim.restarts = true;
}
