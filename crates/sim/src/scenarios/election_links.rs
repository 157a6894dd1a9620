//! What a member that has a leader tells others on its election links.

use proto::election::{
    ElectionMessage, InitialMessage, Notification, ReportDetail, ReportMessage, ServerState, Vote,
};
use proto::quorum::MemberState;
use proto::{Epoch, HistoryId, Reader, Zxid};

use super::{A, B, C, D, E, zxid};
use crate::event_queue::MS;
use crate::ids::{ServerIndex, id_of};
use crate::layout::{ELECTION_PORT, Layout};
use crate::scenarios::scripted_peer::ScriptedPeer;
use crate::sim::Sim;

fn look_for_a_leader(
    sim: &mut Sim,
    from: ServerIndex,
    to: ServerIndex,
    member: Option<MemberState>,
) -> ScriptedPeer {
    let vote = Vote { epoch: 0, zxid: Zxid::ZERO, leader: id_of(from) };
    send_vote(sim, from, to, member, ServerState::Looking, vote)
}

/// Only the higher id keeps a link that it dials. A ZooKeeper gives no `member`.
pub fn send_vote(
    sim: &mut Sim,
    from: ServerIndex,
    to: ServerIndex,
    member: Option<MemberState>,
    state: ServerState,
    vote: Vote,
) -> ScriptedPeer {
    let id = id_of(from);
    let notification = Notification {
        state,
        vote,
        round: 1,
        config: String::new(),
        is_ringkeeper: member.is_some(),
        member,
    };
    let line = ScriptedPeer::dial(sim, from, to, ELECTION_PORT);
    line.send(sim, |out| {
        InitialMessage { id, addresses: format!("s{id}:{ELECTION_PORT}").into() }.encode(out);
        notification.encode(out);
    });
    line
}

#[test]
fn an_observer_answers_a_ringkeeper_and_no_zookeeper() {
    let ringkeeper = Some(MemberState::default());
    for (asked, member, is_answered) in [(D, None, false), (D, ringkeeper, true), (A, None, true)] {
        let mut sim = Sim::led_by(C, Layout { observers: 2, ..Layout::of(3) }, &[A, B, C, D]);
        let mut line = look_for_a_leader(&mut sim, E, asked, member);
        sim.run_for(50 * MS);
        assert_eq!(line.has_heard(&mut sim), is_answered, "server {} to {member:?}", id_of(asked));
    }
}

#[test]
fn a_member_with_another_history_is_given_no_report() {
    let history = HistoryId::restored(Epoch(1000), 1);
    let restored = MemberState { history, epoch: Epoch(1000), last: zxid(1000, 1), is_disputed: false };
    for (member, asks) in [(restored, 0), (MemberState::default(), 1)] {
        let mut sim = Sim::led_by(B, Layout::of(3), &[A, B]);
        sim.write_on(A);
        let line = look_for_a_leader(&mut sim, C, A, Some(member));
        let ask = ElectionMessage::Report(ReportMessage::Ask(ReportDetail::Listings));
        line.send(&mut sim, |out| ask.encode(out));
        sim.run_for(50 * MS);
        assert_eq!(sim.servers[A].report_events, asks, "{member:?}");
    }
}

/// By then the other end may be a process that has lost data, and votes by what the dialler says that it holds.
#[test]
fn no_state_waits_on_a_link_that_is_still_being_dialled() {
    let mut sim = Sim::led_by(B, Layout::of(3), &[A, B]);
    sim.net.blocked.insert((C, A));
    sim.start(C);
    sim.run_for(100 * MS);
    let dialled = sim.net.ends.iter().rfind(|end| end.node == A && end.dialling.is_some()).unwrap();
    let mut waiting = Reader::new(&dialled.inbound);
    assert_eq!(InitialMessage::decode(&mut waiting).unwrap().id, id_of(C));
    assert_eq!(waiting.rest(), b"");
}
