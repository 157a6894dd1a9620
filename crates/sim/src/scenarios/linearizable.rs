//! Linearizable reads. The checker fails any read that lacks a write which was committed before the read was sent.

use super::{A, B, C, D};
use crate::event_queue::MS;
use crate::layout::{LONG_SYNC_LIMIT, Layout};
use crate::model::server::Crash;
use crate::op::Op;
use crate::sim::Sim;

fn linearizable() -> Layout {
    Layout { has_linearizable_reads: true, sync_limit: LONG_SYNC_LIMIT, ..Layout::of(3) }
}

#[test]
fn a_learner_that_lags_answers_only_once_it_has_caught_up() {
    for (node, disguised) in [(A, 0), (D, 0), (A, 1 << C)] {
        let mut sim = Sim::serving(Layout { observers: 1, disguised, ..linearizable() });
        let [writer, reader] = [B, node].map(|node| sim.client_on(node));
        sim.net.blocked.insert((C, node));
        sim.carry_out_for(writer, Op::Set(0));
        sim.send(reader, Op::Read);
        sim.run_for(20 * MS);
        assert!(sim.is_waiting(reader));
        sim.heal();
        sim.expect_answers(reader);
    }
}

#[test]
fn a_leader_that_has_been_replaced_unawares_answers_no_read() {
    let mut sim = Sim::serving(linearizable());
    let [writer, reader] = [A, C].map(|node| sim.client_on(node));
    sim.split(&[C]);
    sim.carry_out_for(writer, Op::Set(0));
    assert!(sim.may_send(reader), "the old leader still serves");
    sim.send(reader, Op::Read);
    sim.run_until(|sim| !sim.is_connected(reader));
    assert_eq!(sim.clients[reader].answers, []);
}

#[test]
fn a_read_waits_through_a_change_of_leader() {
    let mut sim = Sim::serving(linearizable());
    let reader = sim.client_on(A);
    sim.net.blocked.insert((A, C));
    sim.send(reader, Op::Read);
    sim.run_for(5 * MS);
    sim.kill(C, Crash::Kill);
    sim.expect_answers(reader);
}

#[test]
fn a_proof_serves_no_read_that_came_after_it_was_asked_for() {
    let mut sim = Sim::serving(linearizable());
    let readers = [A; 6].map(|node| sim.client_on(node));
    let writer = sim.client_on(C);
    // The answer to the first reads' proof is on its way, ahead of the write.
    sim.net.blocked.insert((C, A));
    readers[..3].iter().for_each(|&reader| sim.send(reader, Op::Read));
    sim.run_for(20 * MS);
    sim.carry_out_for(writer, Op::Set(0));
    readers[3..].iter().for_each(|&reader| sim.send(reader, Op::Read));
    sim.run_for(5 * MS);
    sim.heal();
    readers.iter().for_each(|&reader| sim.expect_answers(reader));
}
