//! A member that has lost data.

use super::{A, B, C};
use crate::sim::layout::Layout;
use crate::sim::server::Death;
use crate::sim::{MS, Sim, id_of};
use crate::storage;

#[test]
fn a_member_that_lost_a_write_makes_no_quorum_with_one_that_never_had_it() {
    let mut sim = Sim::serving(Layout::of(3));
    sim.kill(B, Death::Kill);
    sim.write_on(C);
    [A, C].into_iter().for_each(|node| sim.kill(node, Death::Kill));
    sim.corrupt_log(A);
    for _ in 0..2 {
        sim.start_all(&[A, B]);
        sim.run_for(3000 * MS);
        assert!(sim.status(A).refilling && sim.leader().is_none());
        sim.kill(A, Death::PowerCut);
    }
    sim.start_all(&[A, C]);
    sim.settle();
    sim.kill(C, Death::Kill);
    sim.restart_all_and_settle();
}

#[test]
fn a_refill_ends_only_with_a_txn_committed_since_it_connected() {
    let mut sim = Sim::serving(Layout::of(3));
    sim.write_on(C);
    sim.kill(A, Death::Kill);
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
    [A, B, C].into_iter().for_each(|node| sim.kill(node, Death::Kill));
    sim.ask_for_refill(B);
    assert!(storage::overrule_loss(sim.servers[B].disk.shared(), sim.layout.storage(0)).unwrap().is_some());
    sim.start_all(&[A, B]);
    sim.settle();
    assert_eq!(sim.leader(), Some(A));
}
