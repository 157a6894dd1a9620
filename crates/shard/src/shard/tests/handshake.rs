use proto::time::{Millis, Moment};
use state::messages::CloseReason;

use super::*;
use crate::shard::Next;

fn answer(rig: &mut Rig, request: ConnectRequest<'_>) -> (Vec<u8>, bool) {
    let client = rig.open(1);
    rig.send(client, &hello(request));
    rig.commit();
    (split_frames(&rig.bytes(client)).concat(), rig.is_closed(client))
}

#[test]
fn the_response_has_a_mode_only_if_the_request_had_one() {
    let rig = &mut Rig::new();
    assert_eq!(answer(rig, HELLO).0.len(), 37);
    assert_eq!(answer(rig, ConnectRequest { read_only: None, ..HELLO }).0.len(), 36);
}

#[test]
fn the_timeout_is_clamped_and_the_password_resumes() {
    let rig = &mut Rig::new();
    let (first, _) = answer(rig, ConnectRequest { timeout_ms: -5, ..HELLO });
    let ConnectResponse { timeout_ms: 6000, session, password, .. } =
        ConnectResponse::decode(&first).unwrap()
    else {
        panic!("the timeout was not raised")
    };
    let (second, is_closed) =
        answer(rig, ConnectRequest { timeout_ms: i32::MAX, session, password, ..HELLO });
    let second = ConnectResponse::decode(&second).unwrap();
    assert_eq!((second.timeout_ms, second.session, is_closed), (60_000, session, false));
}

#[test]
fn a_wrong_password_looks_like_expiry() {
    let rig = &mut Rig::new();
    let (response, _) = answer(rig, HELLO);
    let ConnectResponse { session, password, .. } = ConnectResponse::decode(&response).unwrap();
    let refusal = [&[0; 19][..], &[16], &[0; 17]].concat();
    assert_eq!(answer(rig, ConnectRequest { session, ..HELLO }), (refusal.clone(), true));
    let owner = rig.connect_with(0, ConnectRequest { session, password, ..HELLO });
    rig.call(owner, &request(1, OpCode::CloseSession, |_| {}));
    assert_eq!(answer(rig, ConnectRequest { session, password, ..HELLO }), (refusal, true));
}

#[test]
fn a_client_that_is_ahead_or_finds_no_service_is_closed_without_a_word() {
    let rig = &mut Rig::new();
    assert_eq!(answer(rig, ConnectRequest { last_zxid_seen: Zxid(1), ..HELLO }), (vec![], true));
    let client = rig.connect(2);
    rig.serve(ServingState::Down);
    assert!(rig.is_closed(client));
    assert_eq!(answer(rig, HELLO), (vec![], true));
}

#[test]
fn requests_may_be_pipelined_behind_a_handshake() {
    let rig = &mut Rig::new();
    let client = rig.open(0);
    rig.send(client, &[hello(HELLO), get(5, "/")].concat());
    assert!(rig.bytes(client).is_empty());
    rig.commit();
    assert_eq!(ServerFrame::decode(&split_frames(&rig.bytes(client))[1]).outcome(), ok(5));
}

#[test]
fn read_only_service_admits_only_those_who_ask_and_refuses_their_writes() {
    let rig = &mut Rig::new();
    rig.serve(ServingState::ReadOnly);
    assert_eq!(answer(rig, HELLO), (vec![], true));
    let willing = ConnectRequest { read_only: Some(true), ..HELLO };
    assert_eq!(answer(rig, willing).0[36], 1);
    let password = &Password::public(SessionId(1)).0;
    assert_eq!(answer(rig, ConnectRequest { session: SessionId(1), password, ..willing }), (vec![], true));

    let client = rig.connect_with(0, willing);
    rig.send(client, &[set(1, "/", b""), read(2, OpCode::Sync, "/", false), get(3, "/")].concat());
    assert_eq!(rig.outcomes(client), [(1, ErrorCode::NotReadOnly), (2, ErrorCode::NotReadOnly), ok(3)]);
    assert!(rig.submissions().is_empty());
}

#[test]
fn the_replica_hears_of_each_disconnection_once() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let stranger = rig.open(0);
    rig.announce(Item::Close { conn: client, reason: CloseReason::SessionExpired });
    assert_eq!(rig.shards[0].flush(client.slot as usize, <[u8]>::len), Next::Linger);
    for conn in [client, stranger] {
        rig.shards[0].hang_up(conn.slot as usize);
        assert_eq!(rig.shards[0].flush(conn.slot as usize, <[u8]>::len), Next::Drop(conn));
    }
    assert!(matches!(rig.submissions()[..], [Submission::Disconnected { conn }] if conn == client));
}

#[test]
fn a_reply_for_a_closed_connection_does_not_reach_the_next_one_in_its_slot() {
    let rig = &mut Rig::new();
    let old = rig.connect(0);
    rig.send(old, &set(1, "/", b"x"));
    let late = rig.submissions();
    rig.shards[0].hang_up(old.slot as usize);
    rig.bytes(old);
    let new = rig.connect(0);
    assert_eq!(new.slot, old.slot);
    rig.commit_these(late);
    assert_eq!(rig.messages(new), []);
}

#[test]
fn a_silent_socket_is_dropped_and_a_session_is_not() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let silent = rig.open(0);
    rig.pass(9999);
    assert!(!rig.is_closed(silent));
    rig.pass(1);
    assert!(rig.is_closed(silent) && !rig.is_closed(client));
}

#[test]
fn closing_a_session_ends_the_connection_after_the_reply() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.send(client, &[request(7, OpCode::CloseSession, |_| {}), ping()].concat());
    rig.commit();
    assert_eq!(rig.outcomes(client), [ok(7)]);
    assert!(rig.is_closed(client));
}

#[test]
fn credentials_are_checked_and_can_be_required() {
    let rig = &mut Rig::with(|settings| settings.required_auth_schemes = vec!["digest".into()]);
    let [good, anonymous, unknown] = [0, 1, 2].map(|shard| rig.connect(shard));
    let sasl = rig.call(good, &request(3, OpCode::Sasl, |out| out.put_text("")));
    assert_eq!(sasl.body().buffer(), Ok(None));
    rig.send(good, &[auth("digest", "a:b"), ping()].concat());
    assert_eq!(rig.outcomes(good), [ok(-4), ok(-2)]);
    assert_eq!(rig.call(anonymous, &ping()).outcome(), (-2, ErrorCode::SessionClosedRequireAuth));
    assert_eq!(rig.call(unknown, &auth("nope", "")).outcome(), (-4, ErrorCode::AuthFailed));
    assert_eq!([good, anonymous, unknown].map(|client| rig.is_closed(client)), [false, true, true]);
}

/// What shard 0 reports.
pub fn report(rig: &mut Rig, after_ms: u64) -> (Moment, Vec<(SessionId, Moment)>) {
    rig.pass(after_ms);
    let report = rig.submissions().into_iter().find_map(|submission| match submission {
        Submission::Activity { shard: 0, through, last_heard } => Some((through, last_heard)),
        _ => None,
    });
    report.expect("a report is due")
}

#[test]
pub fn reports_list_who_spoke_and_who_waits_for_the_server() {
    let rig = &mut Rig::new();
    let [speaker, waiter, leaver, _silent] = [0; 4].map(|shard| rig.connect(shard));
    let sessions = [speaker, waiter, leaver].map(|client| rig.session(client));
    assert_eq!(report(rig, 500).1.len(), 4);
    rig.pass(100);
    rig.send(speaker, &ping());
    rig.send(waiter, &set(1, "/", b""));
    rig.send(leaver, &ping());
    rig.shards[0].hang_up(leaver.slot as usize);
    let spoke = rig.now;
    let end = rig.now + Millis(400);
    let (through, mut heard) = report(rig, 400);
    heard.sort();
    assert_eq!((through, heard), (end, vec![(sessions[0], spoke), (sessions[1], end), (sessions[2], spoke)]));
    assert_eq!(report(rig, 500).1, [(sessions[1], rig.now)]);
}

#[test]
fn a_stalled_shard_vouches_for_two_intervals_only() {
    let rig = &mut Rig::new();
    assert_eq!(report(rig, 60_499).0, START + Millis(1000));
    rig.pass(1);
    assert!(rig.submissions().is_empty(), "waiting pings have had no time to be read");
    assert_eq!(report(rig, 500).0, rig.now);
}

#[test]
fn a_client_that_does_not_read_is_not_kept_alive() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.call(client, &create("/big", &[0; 500_000]));
    rig.send(client, &[get(1, "/big"), ping()].concat());
    report(rig, 500);
    assert_eq!(report(rig, 500).1, []);
    let mut quota = 1000;
    rig.shards[0].flush(client.slot as usize, |_| std::mem::take(&mut quota));
    assert_eq!(report(rig, 500).1.len(), 1, "reading slowly is activity");
}

#[test]
fn a_words_caller_is_timed_out_for_not_reading_and_never_for_waiting() {
    let rig = &mut Rig::new();
    let caller = rig.open(0);
    rig.send(caller, b"wchp");
    assert!(matches!(&rig.shards[0].take_tasks()[..], [DriverTask::Word(asked)] if &asked.word == b"wchp"));
    rig.pass(60_000);
    assert!(!rig.is_closed(caller));
    rig.shards[0].on_word_chunk(caller.slot as usize, b"/late".into());
    rig.shards[0].flush(caller.slot as usize, |_| 0);
    rig.pass(crate::limits::WORD_UNREAD_TIMEOUT.0);
    assert!(rig.is_closed(caller));
}

#[test]
fn a_stuck_sequencer_costs_a_connection_its_lease_but_a_pause_of_the_whole_process_does_not() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let lease = state::session::lease_of(TIMEOUT_MS);
    let thawed = START + lease + lease;
    rig.shards[0].watch_sequencer(START, START);
    rig.shards[0].watch_sequencer(START, thawed);
    rig.shards[0].watch_sequencer(START, thawed + lease - Millis(1));
    assert!(!rig.is_closed(client));
    rig.shards[0].watch_sequencer(START, thawed + lease);
    assert!(rig.is_closed(client));
}
