//! Our follower A, and a leader C that the scenario plays as ZooKeeper would.

use bytes::BufMut;
use proto::election::{InitialMessage, Notification, ServerState, Vote};
use proto::quorum::{LeaderInfo, PacketKind, put_packet};
use proto::txn::{Change, Txn, TxnHeader};
use proto::{Epoch, SessionId, Zxid};

use super::{A, B, C, zxid};
use crate::event_queue::MS;
use crate::ids::id_of;
use crate::layout::{ELECTION_PORT, Layout};
use crate::model::server::Crash;
use crate::scenarios::scripted_peer::ScriptedPeer;
use crate::sim::Sim;

fn lone_follower() -> Sim {
    let mut sim = Sim::new(Layout::of(3), 0);
    sim.checker.unseen = 1 << B | 1 << C;
    sim.servers[C].listens = sim.layout.members().member(id_of(C)).map(|own| own.addresses[0].clone());
    sim.start(A);
    sim
}

fn claim_the_lead(sim: &mut Sim, last: Zxid) {
    let state = ServerState::Leading;
    let vote = Vote { epoch: last.epoch().0.into(), zxid: last, leader: id_of(C) };
    ScriptedPeer::dial(sim, C, A, ELECTION_PORT).send(sim, |out| {
        InitialMessage { id: id_of(C), addresses: "s3:3888".into() }.encode(out);
        Notification { state, vote, round: 1, config: String::new(), is_ringkeeper: false, member: None }
            .encode(out);
    });
}

/// Up to LEADERINFO.
fn offer_epoch(sim: &mut Sim, epoch: u32) -> ScriptedPeer {
    offer_epoch_from(sim, epoch, Zxid::ZERO)
}

fn offer_epoch_from(sim: &mut Sim, epoch: u32, last: Zxid) -> ScriptedPeer {
    let mut accepted = None;
    sim.await_that("A dials the leader", |sim| {
        claim_the_lead(sim, last);
        sim.run_for(5 * MS);
        accepted = ScriptedPeer::accept(sim, C);
        accepted.is_some()
    });
    let mut line = accepted.unwrap();
    line.expect(sim, PacketKind::FollowerInfo);
    line.send(sim, |out| {
        LeaderInfo { epoch: Epoch(epoch), is_ringkeeper: false, member: None }.put_packet(out)
    });
    line
}

fn finish_sync(sim: &mut Sim, line: &mut ScriptedPeer, epoch: u32) {
    for (kind, said) in [(PacketKind::NewLeader, zxid(epoch, 0)), (PacketKind::UpToDate, Zxid::NONE)] {
        line.say(sim, kind, said);
        assert_eq!(line.expect(sim, PacketKind::Ack), zxid(epoch, 0));
    }
}

fn lead(sim: &mut Sim, epoch: u32, (kind, from): (PacketKind, Zxid)) -> ScriptedPeer {
    let mut line = offer_epoch(sim, epoch);
    line.expect(sim, PacketKind::AckEpoch);
    line.say(sim, kind, from);
    finish_sync(sim, &mut line, epoch);
    line
}

fn propose(sim: &mut Sim, line: &ScriptedPeer, zxid: Zxid, digest: Option<u64>) {
    let header = TxnHeader { session: SessionId(zxid.0), cxid: 0, zxid, time: 0 };
    let txn = Txn { header, change: Change::CreateSession { timeout_ms: 1 }, digest };
    let mut bytes = Vec::new();
    txn.encode(&mut bytes);
    line.send(sim, |out| put_packet(out, PacketKind::Proposal, zxid, |out| out.put_slice(&bytes)));
}

/// A has logged 1:1 to 1:3, of which only the first is committed.
fn with_open_proposals() -> Sim {
    let mut sim = lone_follower();
    let mut line = lead(&mut sim, 1, (PacketKind::Diff, Zxid::ZERO));
    (1..4).for_each(|counter| propose(&mut sim, &line, zxid(1, counter), None));
    (1..4).for_each(|counter| assert_eq!(line.expect(&mut sim, PacketKind::Ack), zxid(1, counter)));
    line.say(&mut sim, PacketKind::Commit, zxid(1, 1));
    sim.run_for(5 * MS);
    line.close(&mut sim);
    sim
}

#[test]
fn its_open_proposals_are_kept_through_a_trunc_and_each_acknowledged_again() {
    let mut sim = with_open_proposals();
    let mut line = lead(&mut sim, 1, (PacketKind::Trunc, zxid(1, 1)));
    (2..4).for_each(|counter| propose(&mut sim, &line, zxid(1, counter), None));
    (2..4).for_each(|counter| assert_eq!(line.expect(&mut sim, PacketKind::Ack), zxid(1, counter)));
    assert_eq!(sim.process(A).sequencer.store_mut().stats().txns_appended, 3);
}

#[test]
fn a_tree_that_holds_discarded_txns_is_loaded_again() {
    let mut sim = with_open_proposals();
    sim.kill(A, Crash::Kill);
    sim.start(A);
    let mut line = offer_epoch(&mut sim, 2);
    assert_eq!(line.expect(&mut sim, PacketKind::AckEpoch), zxid(1, 3));
    line.say(&mut sim, PacketKind::Trunc, zxid(1, 1));
    assert_eq!(line.next(&mut sim), None);

    let mut line = offer_epoch(&mut sim, 2);
    assert_eq!(line.expect(&mut sim, PacketKind::AckEpoch), zxid(1, 1));
    line.say(&mut sim, PacketKind::Diff, zxid(1, 1));
    finish_sync(&mut sim, &mut line, 2);
    sim.settle();
    sim.kill(A, Crash::PowerCut);
    sim.start(A);
    assert_eq!(sim.status(A).zxid, zxid(1, 1));
}

#[test]
fn it_cannot_take_back_a_commit_after_a_restart_either() {
    for restarts in [false, true] {
        let mut sim = with_open_proposals();
        sim.run_for(500 * MS);
        if restarts {
            sim.kill(A, Crash::PowerCut);
            sim.start(A);
        }
        let mut line = offer_epoch(&mut sim, 2);
        line.expect(&mut sim, PacketKind::AckEpoch);
        line.say(&mut sim, PacketKind::Trunc, Zxid::ZERO);
        assert_eq!(line.next(&mut sim), None);
        assert!(sim.status(A).trouble.unwrap().contains("0x100000001 was committed"));
        assert!(sim.bytes_on_disk(A, "set-aside.").is_empty());
    }
}

#[test]
fn it_cannot_give_one_of_our_zxids_to_another_txn() {
    let mut sim = with_open_proposals();
    let mut line = lead(&mut sim, 1, (PacketKind::Trunc, zxid(1, 1)));
    let header = TxnHeader { session: SessionId(7), cxid: 0, zxid: zxid(1, 2), time: 1 };
    let txn = Txn { header, change: Change::Error(-1), digest: None };
    line.send(&mut sim, |out| put_packet(out, PacketKind::Proposal, header.zxid, |out| txn.encode(out)));
    assert_eq!(line.next(&mut sim), None);
    assert!(sim.status(A).trouble.unwrap().contains("is not ours"));
}

#[test]
fn an_epoch_below_the_accepted_one_is_refused_after_a_restart_too() {
    let mut sim = lone_follower();
    offer_epoch(&mut sim, 5).expect(&mut sim, PacketKind::AckEpoch);
    sim.kill(A, Crash::PowerCut);
    sim.start(A);
    assert_eq!(offer_epoch(&mut sim, 4).next(&mut sim), None);
}

#[test]
fn a_gap_in_its_proposals_is_not_logged() {
    let mut sim = with_open_proposals();
    let mut line = lead(&mut sim, 1, (PacketKind::Trunc, zxid(1, 1)));
    propose(&mut sim, &line, zxid(1, 5), None);
    assert_eq!(line.next(&mut sim), None);
    assert_eq!(sim.process(A).sequencer.store_mut().stats().txns_appended, 3);
}

#[test]
fn a_digest_mismatch_costs_one_refill_and_is_then_only_counted() {
    let mut sim = lone_follower();
    let mut line = lead(&mut sim, 1, (PacketKind::Diff, Zxid::ZERO));
    propose(&mut sim, &line, zxid(1, 1), Some(1));
    line.say(&mut sim, PacketKind::Commit, zxid(1, 1));
    while line.next(&mut sim).is_some() {}
    assert!(sim.status(A).refilling && sim.checker.tip() == Zxid::ZERO);

    let mut line = offer_epoch_from(&mut sim, 1, zxid(1, 1));
    assert_eq!(line.expect(&mut sim, PacketKind::AckEpoch), Zxid::ZERO);
    assert_eq!(line.data[..4], [0xFF; 4], "a pretended history must not count in choosing one");
    line.say(&mut sim, PacketKind::Diff, zxid(1, 1));
    propose(&mut sim, &line, zxid(1, 1), Some(1));
    line.say(&mut sim, PacketKind::Commit, zxid(1, 1));
    finish_sync(&mut sim, &mut line, 1);
    propose(&mut sim, &line, zxid(1, 2), Some(1));
    line.say(&mut sim, PacketKind::Commit, zxid(1, 2));
    sim.run_for(100 * MS);
    assert_eq!((sim.status(A).counters.digest_mismatches, &*sim.state(A)), (2, "following - broadcast"));
}

#[test]
fn it_is_dialled_for_some_seconds_whether_it_refuses_or_is_cut_off() {
    for is_cut_off in [false, true] {
        let mut sim = lone_follower();
        sim.servers[C].listens = None;
        sim.await_that("A follows", |sim| {
            claim_the_lead(sim, Zxid::ZERO);
            sim.run_for(5 * MS);
            sim.state(A).starts_with("following")
        });
        let elections = sim.status(A).counters.elections;
        sim.break_links(C);
        if is_cut_off {
            sim.split(&[C]);
        }
        sim.run_for(3000 * MS);
        assert_eq!(sim.status(A).counters.elections, elections);
        sim.run_for(4000 * MS);
        assert!(sim.status(A).counters.elections > elections);
    }
}
