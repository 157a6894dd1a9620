//! Our leader, and a follower that the scenario plays as ZooKeeper would.

use bytes::BufMut;
use proto::quorum::{Forwarded, LearnerInfo, PacketKind, put_packet};
use proto::{Epoch, OpCode, ServerId, SessionId, Zxid};

use super::{A, B, C, D, E, zxid};
use crate::event_queue::MS;
use crate::ids::{ServerIndex, id_of};
use crate::layout::{ELECTION_PORT, Layout, QUORUM_PORT};
use crate::model::server::Crash;
use crate::op::Op;
use crate::scenarios::scripted_peer::ScriptedPeer;
use crate::sim::Sim;

fn introduce(sim: &mut Sim, id: ServerId, leader: ServerIndex, accepted_epoch: Epoch) -> ScriptedPeer {
    let line = ScriptedPeer::dial(sim, A, leader, QUORUM_PORT);
    let info = LearnerInfo {
        id,
        is_observer: false,
        is_ringkeeper: false,
        member: None,
        accepted_epoch,
        config_version: Some(Zxid::ZERO),
    };
    line.send(sim, |out| info.put_packet(out));
    line
}

/// As server A, whose log ends at `last`, up to its ACKEPOCH.
fn greet(sim: &mut Sim, leader: ServerIndex, last: Zxid) -> ScriptedPeer {
    let mut line = introduce(sim, id_of(A), leader, last.epoch());
    let is_new = line.expect(sim, PacketKind::LeaderInfo).epoch() > last.epoch();
    let epoch = if is_new { last.epoch().0 as i32 } else { -1 };
    line.send(sim, |out| put_packet(out, PacketKind::AckEpoch, last, |out| out.put_i32(epoch)));
    line
}

/// Up to its ACK of NEWLEADER. Also returns the packet that began the sync.
fn sync(sim: &mut Sim, leader: ServerIndex, last: Zxid) -> (ScriptedPeer, (PacketKind, Zxid)) {
    let mut line = greet(sim, leader, last);
    let first = line.next(sim).unwrap();
    let (_, start) =
        std::iter::from_fn(|| line.next(sim)).find(|&(kind, _)| kind == PacketKind::NewLeader).unwrap();
    line.say(sim, PacketKind::Ack, start);
    (line, first)
}

fn follow(sim: &mut Sim, leader: ServerIndex, last: Zxid) -> ScriptedPeer {
    let (mut line, _) = sync(sim, leader, last);
    line.expect(sim, PacketKind::UpToDate);
    line
}

#[test]
fn it_gets_one_commit_for_each_zxid() {
    let mut sim = Sim::led_by(C, Layout::of(3), &[B, C]);
    let client = sim.client_on(C);
    let mut line = follow(&mut sim, C, Zxid::ZERO);
    (0..3).for_each(|_| sim.send(client, Op::Set(0)));
    for kind in [PacketKind::Proposal, PacketKind::Commit] {
        (2..5).for_each(|counter| assert_eq!(line.next(&mut sim), Some((kind, zxid(1, counter)))));
    }
}

#[test]
fn its_sync_is_answered_before_a_later_write_commits() {
    let mut sim = Sim::led_by(C, Layout::of(3), &[B, C]);
    sim.checker.unseen = 1 << A;
    let mut line = follow(&mut sim, C, Zxid::ZERO);
    sim.kill(B, Crash::Kill);
    line.send(&mut sim, |out| {
        for opcode in [OpCode::Sync, OpCode::CloseSession] {
            Forwarded { session: SessionId(7), cxid: 1, opcode: opcode as i32, body: &[] }
                .put_packet(&[], out);
        }
    });
    let proposed = line.expect(&mut sim, PacketKind::Proposal);
    sim.run_for(20 * MS);
    // With no PING answered, this is the only proof that the leader still leads.
    line.say(&mut sim, PacketKind::Ack, proposed);
    line.expect(&mut sim, PacketKind::Sync);
    line.expect(&mut sim, PacketKind::Commit);
}

#[test]
fn an_ack_stops_counting_when_its_sender_is_told_to_truncate() {
    let mut sim = Sim::led_by(E, Layout::of(5), &[B, C, D, E]);
    let client = sim.client_on(E);
    let mut old = follow(&mut sim, E, Zxid::ZERO);
    sim.stall_disks(&[B, C, D]);
    sim.send(client, Op::Set(0));
    let open = old.expect(&mut sim, PacketKind::Proposal);
    old.say(&mut sim, PacketKind::Ack, open);
    sim.run_for(10 * MS);
    let (_new, first) = sync(&mut sim, E, open);
    assert_eq!(first, (PacketKind::Trunc, zxid(1, 1)));
    sim.free_disks(&[B]);
    sim.run_for(200 * MS);
    assert!(sim.is_waiting(client));
    sim.free_disks(&[C]);
    sim.expect_answers(client);
}

/// Epoch 1 ends at 1:1, and the three that run are about to agree on epoch 2.
fn restarted() -> Sim {
    let mut sim = Sim::led_by(E, Layout::of(5), &[C, D, E]);
    sim.client_on(E);
    [C, D, E].into_iter().for_each(|node| sim.kill(node, Crash::Kill));
    sim.start_all(&[C, D, E]);
    sim
}

#[test]
fn a_diverged_one_gets_a_snapshot_above_all_that_it_holds() {
    let mut sim = restarted();
    sim.settle();
    assert_eq!(sync(&mut sim, E, zxid(1, 9)).1, (PacketKind::Snap, zxid(2, 0)));
}

#[test]
fn a_snapshot_is_named_for_the_new_epoch_only_once_a_quorum_holds_it() {
    let mut sim = restarted();
    sim.run_until(|sim| sim.state(E) == "leading - synchronization");
    sim.stall_disks(&[C, D]);
    let (mut line, first) = sync(&mut sim, E, zxid(1, 9));
    assert_eq!(first, (PacketKind::Snap, zxid(1, 1)));
    sim.free_disks(&[C, D]);
    line.expect(&mut sim, PacketKind::UpToDate);
    assert_eq!(line.next(&mut sim), None);
    assert_eq!(sync(&mut sim, E, zxid(1, 1)).1, (PacketKind::Snap, zxid(2, 0)));
}

#[test]
fn one_that_lags_gets_a_diff_only_once_a_quorum_is_in_the_new_epoch() {
    let mut sim = Sim::led_by(E, Layout::of(5), &[C, D, E]);
    let client = sim.client_on(E);
    sim.carry_out_for(client, Op::Set(0));
    [C, D, E].into_iter().for_each(|node| sim.kill(node, Crash::Kill));
    sim.start_all(&[C, D, E]);
    sim.run_until(|sim| sim.state(E) == "leading - synchronization");
    sim.stall_disks(&[C, D]);
    let (mut line, first) = sync(&mut sim, E, zxid(1, 1));
    assert_eq!(first, (PacketKind::Snap, zxid(1, 2)));
    sim.free_disks(&[C, D]);
    line.expect(&mut sim, PacketKind::UpToDate);
    assert_eq!(sync(&mut sim, E, zxid(1, 1)).1.0, PacketKind::Diff);
}

#[test]
fn a_candidate_gives_way_to_one_with_a_later_history() {
    let mut sim = restarted();
    sim.stall_disks(&[C]);
    sim.run_until(|sim| sim.state(E) == "leading - discovery");
    assert_eq!(greet(&mut sim, E, zxid(1, 9)).next(&mut sim), None);
}

#[test]
fn one_that_dials_a_follower_is_sent_away_within_200_ms() {
    let mut sim = Sim::led_by(C, Layout::of(3), &[B, C]);
    let dialled_at = sim.events.now;
    assert_eq!(introduce(&mut sim, id_of(A), B, Epoch(0)).next(&mut sim), None);
    assert!(sim.events.now < dialled_at + 205 * MS);
}

#[test]
fn a_stranger_cannot_use_up_the_epochs() {
    let mut sim = Sim::new(Layout::of(3), 0);
    sim.start(C);
    introduce(&mut sim, ServerId(99), C, Epoch(i32::MAX as u32 - 1));
    sim.run_for(10 * MS);
    sim.start(B);
    sim.settle();
    assert_eq!(sim.status(C).epoch, Epoch(1));
}

#[test]
fn bad_bytes_cost_only_their_own_connection() {
    let mut sim = Sim::led_by(C, Layout::of(3), &[B, C]);
    let client = sim.client_on(B);
    let mut random = fastrand::Rng::with_seed(0);
    for round in 0..12 {
        let mut line =
            ScriptedPeer::dial(&mut sim, A, [B, C][round % 2], [QUORUM_PORT, ELECTION_PORT][round / 6]);
        line.send(&mut sim, |out| out.extend(std::iter::repeat_with(|| random.u8(..)).take(8192)));
        assert_eq!(line.next(&mut sim), None);
        sim.carry_out_for(client, Op::Set(0));
    }
    assert_eq!(sim.status(C).epoch, Epoch(1));
}
