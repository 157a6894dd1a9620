use proto::time::Millis;

use super::*;
use crate::limits;
use crate::limits::Load;
use crate::settings::Settings;

fn writes(count: i32) -> Vec<u8> {
    (1..=count).flat_map(|xid| set(xid, "/", b"")).collect()
}

fn requests_among(submissions: &[Submission]) -> usize {
    submissions.iter().filter(|submission| matches!(submission, Submission::Request(_))).count()
}

#[test]
fn a_frame_may_be_as_long_as_the_limit_and_only_set_watches_longer() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let most = Settings::default().max_frame - 21;
    assert_eq!(rig.call(client, &set(1, "/", &vec![0; most])).outcome(), ok(1));
    let path = "x".repeat(most);
    let mut restore = watches::set_watches(0, [&[], &[&path, &path], &[], &[], &[]]);
    assert_eq!(rig.call(client, &restore).outcome(), ok(-8));
    assert_eq!((rig.shards[0].stats().buffered_bytes, rig.shards[0].state.memory.reserved()), (0, 0));

    restore[..4].copy_from_slice(&(limits::SET_WATCHES_FRAME_LIMIT as i32 + 1).to_be_bytes());
    for frame in [set(1, "/", &vec![0; most + 1]), restore] {
        let client = rig.connect(1);
        rig.send(client, &frame[..12]);
        assert!(rig.is_closed(client) && rig.bytes(client).is_empty());
    }
}

#[test]
fn a_greedy_writer_waits_at_the_limit_and_others_do_not() {
    let rig = &mut Rig::with(|settings| settings.outstanding_limit = 10);
    let greedy = rig.connect(0);
    let modest = rig.connect(0);
    rig.send(greedy, &writes(25));
    assert_eq!(rig.shards[0].receive_len(greedy.slot as usize), 0);
    rig.send(modest, &[ping(), set(1, "/", b"")].concat());
    assert_eq!(rig.outcomes(modest), [ok(-2)]);
    for expected in [11, 10, 5] {
        let submissions = rig.submissions();
        assert_eq!(submissions.len(), expected);
        rig.commit_these(submissions);
    }
    assert_eq!(rig.outcomes(greedy), (1..=25).map(ok).collect::<Vec<_>>());
}

#[test]
fn the_limits_on_writes_in_flight_count_other_shards() {
    for load in [Load { writes: 1000, ..Load::default() }, Load { bytes: 32 << 20, ..Load::default() }] {
        let rig = &mut Rig::new();
        let client = rig.connect(0);
        rig.shards[0].set_load_elsewhere(load);
        rig.send(client, &writes(5));
        assert_eq!(rig.submissions().len(), 1);
    }
}

#[test]
fn a_long_pipeline_is_served_in_turns() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.shards[0].receive(client.slot as usize, &ping().repeat(5000), LookupHint::default(), START);
    assert_eq!(rig.shards[0].stats().counters.read_latency_ms.count, limits::TURN as u64);
    assert_eq!(rig.messages(client).len(), 5000);
}

#[test]
fn a_slow_reader_is_paused_and_loses_nothing() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.call(client, &create("/a", &[1; 10_000]));
    rig.send(client, &get(1, "/a").repeat(500));
    assert!(rig.shards[0].stats().buffered_bytes < 2 * limits::OUTPUT_PAUSE);
    rig.pass(60_000);
    assert_eq!(rig.outcomes(client), [ok(1); 500]);
    assert_eq!(rig.shards[0].stats().buffered_bytes, 0);
}

#[test]
fn many_large_writes_take_turns_and_none_is_dropped() {
    let rig = &mut Rig::with(|settings| settings.buffer_budget = 0);
    let frame = set(1, "/", &vec![0; 1_000_000]);
    let mut clients: Vec<_> = (0..30).map(|_| (rig.connect(0), &frame[..])).collect();
    while clients.iter().any(|(_, unsent)| !unsent.is_empty()) {
        for (client, unsent) in &mut clients {
            let piece = &unsent[..unsent.len().min(100_000)];
            *unsent = &unsent[piece.len() - rig.offer(*client, piece).len()..];
        }
        assert!(rig.shards[0].stats().buffered_bytes < 2 * limits::SHARD_BUDGET_MIN);
        rig.commit();
        rig.pass(10);
    }
    clients.iter().for_each(|&(client, _)| assert_eq!(rig.outcomes(client), [ok(1)]));
}

#[test]
fn half_sent_frames_give_way_to_a_client_that_needs_the_memory() {
    let rig = &mut Rig::with(|settings| settings.buffer_budget = 0);
    let frame = set(1, "/", &vec![0; 1_000_000]);
    let [a, b, c, honest] = [0; 4].map(|shard| rig.connect(shard));
    [a, b, c].into_iter().for_each(|client| rig.send(client, &frame[..500_000]));
    let unsent = rig.offer(honest, &frame);
    assert!(!unsent.is_empty());
    rig.pass(TIMEOUT_MS as u64 - 500);
    assert!(!rig.is_closed(a) && rig.offer(honest, unsent).len() == unsent.len());
    rig.pass(500);
    rig.pass(100);
    assert_eq!(rig.call(honest, unsent).outcome(), ok(1));
    assert_eq!([a, b, c].map(|client| rig.is_closed(client)), [true; 3]);
}

#[test]
fn submissions_that_the_sequencer_refuses_are_kept_in_order() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.send(client, &set(1, "/", b""));
    rig.shards[0].submit(Err);
    rig.send(client, &set(2, "/", b""));
    assert!(rig.shards[0].next_deadline().is_some());
    rig.commit();
    rig.commit();
    assert_eq!(rig.outcomes(client), [ok(1), ok(2)]);
}

#[test]
fn throttled_writes_wait_and_are_refused_in_order_if_they_wait_too_long() {
    let rig = &mut Rig::with(|settings| {
        settings.throttle.max_requests = 1;
        settings.throttle.op_wait_time = Millis(50);
    });
    let first = rig.connect(0);
    let second = rig.connect(0);
    for (wait, expected) in [(10, ok(1)), (51, (1, ErrorCode::ThrottledOp))] {
        rig.send(first, &writes(1));
        rig.send(second, &[writes(1), ping()].concat());
        rig.pass(wait);
        let submissions = rig.submissions();
        assert_eq!(requests_among(&submissions), 1);
        rig.commit_these(submissions);
        rig.pass(0);
        rig.commit();
        assert_eq!(rig.outcomes(second), [expected, ok(-2)]);
    }
}

#[test]
fn a_stale_request_is_dropped_with_its_connection() {
    let rig =
        &mut Rig::with(|settings| (settings.throttle.max_requests, settings.throttle.drop_stale) = (1, true));
    let client = rig.connect(0);
    rig.send(client, &writes(2));
    rig.pass(TIMEOUT_MS as u64 + 1);
    assert!(rig.is_closed(client));
}

#[test]
fn large_requests_past_their_total_close_the_connection() {
    let rig = &mut Rig::with(|settings| {
        settings.throttle.large_request_threshold = Some(100);
        settings.throttle.large_request_max_bytes = 1000;
    });
    let first = rig.connect(0);
    let second = rig.connect(0);
    let large = set(1, "/", &[0; 600]);
    rig.call(second, &large);
    rig.send(first, &large);
    rig.send(second, &large);
    assert_eq!([first, second].map(|client| rig.is_closed(client)), [false, true]);
}

#[test]
fn handshakes_are_limited_by_a_token_bucket() {
    let rig = &mut Rig::with(|settings| settings.throttle.connection_tokens = 6);
    let admits = |rig: &mut Rig| {
        let client = rig.open(0);
        rig.send(client, &hello(HELLO));
        !rig.is_closed(client)
    };
    assert_eq!([admits(rig), admits(rig), admits(rig)], [true, true, false]);
    rig.pass(3);
    assert_eq!([admits(rig), admits(rig)], [true, false]);
}
