//! One request, however large, takes only a turn at a time.

use proto::write::{MultiHeader, Write};
use state::messages::Request;

use super::flow::short_of_memory;
use super::watches::set_watches;
use super::*;
use crate::limits::{OVER_BUDGET_REPLIES, RECEIVE_LEN, SHARD_BUDGET_MIN, TURN, WATCH_COST};
use crate::long_multi::SLICE_ITEMS;
use crate::long_multi_read::SLICE_PARTS;

impl Rig {
    /// The shard gets no round to work in.
    fn deliver(&mut self, client: ConnId, bytes: &[u8]) {
        for piece in bytes.chunks(RECEIVE_LEN) {
            self.shard(client).receive(client.slot as usize, piece, LookupHint::default(), START);
        }
    }
}

#[test]
fn a_long_multi_read_is_answered_in_slices_from_one_view() {
    let kinds = [
        (OpCode::GetData, "/short"),
        (OpCode::GetData, "/long"),
        (OpCode::GetData, "/none"),
        (OpCode::GetChildren, "/few"),
        (OpCode::GetData, "/long"),
        (OpCode::GetChildren, "/many"),
    ];
    for count in [SLICE_PARTS + 1, 3 * SLICE_PARTS, 3 * SLICE_PARTS + 7] {
        let rig = &mut Rig::new();
        let (client, writer) = (rig.connect(0), rig.connect(1));
        rig.call(writer, &create("/short", b"before"));
        rig.call(writer, &create("/long", &[7; 20_000]));
        rig.fill(writer, "/few", 3, 0);
        rig.fill(writer, "/many", 2100, 0);
        let mut end = Vec::new();
        MultiHeader::END.encode(&mut end);
        let answers = kinds.map(|part| rig.call(client, &multi_read([part])).body().rest().to_vec());
        let entries = answers.iter().flat_map(|answer| answer.strip_suffix(&end[..])).cycle().take(count);
        let expected = Vec::from_iter(entries.chain([&end[..]])).concat();

        rig.call(client, &read(1, OpCode::Exists, "/short", true));
        rig.deliver(client, &[multi_read(kinds.into_iter().cycle().take(count)), get(2, "/short")].concat());
        assert_eq!(rig.shards[0].conns[client.slot as usize].output.len(), 0, "one turn has answered all");
        rig.deliver(writer, &set(1, "/short", b"after"));
        rig.commit();
        let [reply, changed, later] = rig.messages(client).try_into().unwrap();
        assert!(reply.body().rest() == expected, "with {count} parts");
        assert_eq!(
            (changed, later.data()),
            (event(EventKind::DataChanged, "/short", rig.zxid()), &b"after"[..])
        );
        rig.pass(500);
        assert_eq!(rig.buffered(), 0);
    }
}

#[test]
fn long_multi_reads_that_begin_together_keep_to_the_budget_and_all_end() {
    const PARTS: usize = 4 * SLICE_PARTS;
    const ENTRY_LEN: usize = 9 + 4 + 500 + 68;
    let rig = &mut short_of_memory();
    let clients = [0; 30].map(|shard| rig.connect(shard));
    rig.call(clients[0], &create("/a", &[1; 500]));
    clients.iter().for_each(|&client| rig.deliver(client, &multi_read([(OpCode::GetData, "/a"); PARTS])));
    let mut answered = 0;
    for _ in clients {
        rig.work();
        for client in clients {
            assert!(rig.buffered() < SHARD_BUDGET_MIN + (OVER_BUDGET_REPLIES + 1) * PARTS * ENTRY_LEN);
            for reply in rig.messages(client) {
                assert_eq!(reply.body().rest().len(), PARTS * ENTRY_LEN + 9);
                answered += 1;
            }
        }
    }
    assert_eq!((answered, rig.buffered()), (clients.len(), 0));
}

#[test]
fn a_long_multi_read_copies_few_of_its_long_values_and_lists() {
    for opcode in [OpCode::GetData, OpCode::GetChildren] {
        let rig = &mut Rig::new();
        let client = rig.connect(0);
        rig.call(client, &create("/p", &[1; 8000]));
        rig.call(client, &create(&format!("/p/{}", "n".repeat(8000)), b""));
        rig.send(client, &multi_read([(opcode, "/p"); 8 * SLICE_PARTS]));
        assert!(rig.buffered() < 1 << 20, "{opcode:?} takes {}", rig.buffered());
        assert!(rig.messages(client)[0].body().rest().len() > 8 * SLICE_PARTS * 8000);
    }
}

#[test]
fn long_multi_reads_are_made_one_at_a_time_whether_or_not_their_clients_read() {
    let rig = &mut short_of_memory();
    let (slow, others) = (rig.connect(0), [0; 3].map(|shard| rig.connect(shard)));
    rig.call(slow, &create("/a", &[1; 1000]));
    // Its own reply takes all the room, while an earlier one is unread.
    rig.deliver(
        slow,
        &[get(1, "/a").repeat(3), multi_read([(OpCode::GetData, "/a"); 8 * SLICE_PARTS])].concat(),
    );
    let short = multi_read([(OpCode::GetData, "/none"); SLICE_PARTS + 1]);
    others.iter().for_each(|&client| rig.deliver(client, &short));
    let output_len = |rig: &Rig, client: ConnId| rig.shards[0].conns[client.slot as usize].output.len();
    for _ in 0..6 {
        rig.shards[0].work(START);
        assert_eq!(others.map(|client| output_len(rig, client)), [0; 3]);
    }
    (0..30).for_each(|_| rig.shards[0].work(START));
    assert!(output_len(rig, slow) > 4_000_000 && !rig.shards[0].has_work());
    others.into_iter().for_each(|client| assert_eq!(rig.outcomes(client), [ok(1)]));
}

#[test]
fn a_long_multi_read_waits_for_room_even_if_each_slice_is_short() {
    let rig = &mut short_of_memory();
    let client = rig.connect(0);
    let slow_readers = rig.unread_values(10);
    rig.send(client, &multi_read([(OpCode::GetData, "/none"); 4 * SLICE_PARTS]));
    assert_eq!(rig.outcomes(client), []);
    slow_readers.into_iter().for_each(|reader| assert_eq!(rig.outcomes(reader), [ok(1)]));
    assert_eq!(rig.outcomes(client), [ok(1)]);
}

#[test]
fn a_long_multi_read_that_is_malformed_at_its_end_is_refused_whole() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let parts = [(OpCode::GetData, "/"); 3 * SLICE_PARTS].into_iter().chain([(OpCode::Exists, "/")]);
    rig.send(client, &[multi_read(parts), get(2, "/")].concat());
    let [refused, later] = rig.messages(client).try_into().unwrap();
    assert_eq!(
        refused,
        ServerFrame::Reply { xid: 1, zxid: rig.zxid(), err: ErrorCode::MarshallingError, body: Vec::new() }
    );
    assert_eq!(later.outcome(), ok(2));
    rig.pass(500);
    assert_eq!(rig.buffered(), 0);
}

fn long_multi(xid: i32, parts: usize) -> Vec<u8> {
    request(xid, OpCode::Multi, |out| multi_of_sets(xid, parts).encode(out))
}

fn multi_of_sets(xid: i32, count: usize) -> Write<'static> {
    let data = Some(&b"0123456789"[..xid as usize]);
    Write::Multi(vec![Write::SetData { path: "/a".into(), data, version: -1 }; count])
}

#[test]
fn a_long_multi_is_checked_in_slices_and_keeps_its_place() {
    const PARTS: usize = 5 * SLICE_ITEMS;
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.call(client, &create("/a", b""));
    let written = |rig: &Rig| rig.shards[0].state.sampler.namespaces["a"].written.count as usize;
    let before = written(rig);
    let multi = |xid| long_multi(xid, PARTS);
    rig.deliver(client, &multi(1));
    assert_eq!((written(rig) - before, rig.shards[0].load().writes), (SLICE_ITEMS, 0));
    rig.work();
    rig.send(client, &[get(2, "/a"), multi(3), get(4, "/a")].concat());
    rig.commit();
    let [first, between, second, last] = rig.messages(client).try_into().unwrap();
    assert_eq!((first.outcome(), between.data()), (ok(1), &b"0"[..]));
    assert_eq!((second.outcome(), last.data()), (ok(3), &b"012"[..]));
    assert_eq!(written(rig) - before, 2 * PARTS);
}

#[test]
fn a_long_multi_is_refused_for_its_last_part_or_its_last_byte() {
    let fitting = multi_of_sets(1, 3 * SLICE_ITEMS);
    let limit = state::prep::longest_txn(&fitting, &Default::default(), &Default::default());
    let whole = long_multi(1, 3 * SLICE_ITEMS);
    let cut = request(1, OpCode::Multi, |out| out.extend_from_slice(&whole[12..whole.len() - 1]));
    for (limit, frame, err) in [
        (limit, &whole, ErrorCode::Ok),
        (limit - 1, &whole, ErrorCode::BadArguments),
        (limit, &cut, ErrorCode::MarshallingError),
    ] {
        let rig = &mut Rig::with(|settings| settings.txn_limit = limit);
        let client = rig.connect(0);
        rig.call(client, &create("/a", b""));
        assert_eq!(rig.call(client, frame).outcome(), (1, err));
        assert_eq!(rig.call(client, &set(2, "/a", b"")).outcome(), ok(2));
    }
}

#[test]
fn requests_that_wait_when_tls_ends_are_carried_out() {
    let many_reads = get(1, "/none").repeat(TURN + 1);
    for first in [long_multi(1, 3 * SLICE_ITEMS), many_reads, set(1, "/a", b"").repeat(2)] {
        let rig = &mut Rig::with(|settings| settings.outstanding_limit = 1);
        let (client, other) = (rig.connect(0), rig.connect(1));
        rig.call(other, &create("/a", b""));
        let (slot, input) = (client.slot as usize, [first, set(2, "/a", b"last")].concat());
        rig.shards[0].receive(slot, &input, LookupHint::default(), START);
        rig.shards[0].on_tls_closed(slot);
        assert!(!rig.shards[0].begin_transfer(client));
        for _ in 0..3 {
            rig.work();
            rig.commit();
        }
        assert_eq!(rig.call(other, &get(1, "/a")).data(), b"last");
        assert!(rig.shards[0].conns[slot].is_closed());
    }
}

#[test]
fn the_turns_of_a_long_multis_check_do_not_get_it_throttled() {
    let rig = &mut Rig::with(|settings| settings.throttle.op_wait_time = Millis(15));
    let client = rig.connect(0);
    rig.call(client, &create("/a", b""));
    rig.deliver(client, &long_multi(1, 5 * SLICE_ITEMS));
    while rig.shards[0].has_work() {
        rig.now = rig.now + Millis(10);
        rig.shards[0].work(rig.now);
    }
    rig.commit();
    assert_eq!(rig.outcomes(client), [ok(1)]);
}

#[test]
fn a_long_multi_counts_in_no_metric_until_its_client_has_authenticated() {
    let rig = &mut Rig::with(|settings| settings.required_auth_schemes = vec!["digest".into()]);
    let (known, stranger) = (rig.connect(1), rig.connect(0));
    rig.call(known, &auth("digest", "user:password"));
    assert_eq!(rig.call(known, &create("/a", b"")).outcome(), ok(1));
    rig.send(stranger, &long_multi(1, 3 * SLICE_ITEMS));
    assert_eq!(rig.outcomes(stranger), [(1, ErrorCode::SessionClosedRequireAuth)]);
    assert!(rig.shards[0].state.sampler.namespaces.is_empty());
}

#[test]
fn a_turn_restores_no_more_watches_than_it_can_pay_for() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let paths = Vec::from_iter((0..6000).map(|n| format!("/{n}")));
    let paths = Vec::from_iter(paths.iter().map(String::as_str));
    rig.deliver(client, &set_watches(0, [&[], &paths, &[], &[], &[]]));
    assert!((1..=TURN / WATCH_COST).contains(&rig.shards[0].stats().watches.data));
    rig.work();
    assert_eq!((rig.outcomes(client).len(), rig.shards[0].stats().watches.data), (1, 6000));
}

#[test]
fn a_very_large_write_stays_where_it_was_received_even_if_it_has_to_wait() {
    let rig = &mut Rig::with(|settings| settings.outstanding_limit = 1);
    let client = rig.connect(0);
    let frame = set(2, "/", &[5; 1_000_000]);
    let input = [&set(1, "/", b"")[..], &frame, &get(3, "/")].concat();
    let (first, rest) = input.split_at(2 * RECEIVE_LEN);
    rig.deliver(client, first);
    let received_at = rig.shards[0].conns[client.slot as usize].input.as_ptr();
    assert!(rig.buffered() < 3 * first.len(), "room that is not filled counts");
    rig.deliver(client, rest);
    rig.commit();

    let submissions = rig.submissions();
    let [Submission::Request(Request { body, .. })] = &submissions[..] else { panic!("not one write") };
    assert_eq!(body.as_ptr(), received_at.wrapping_add(frame.len() - body.len()));
    rig.commit_these(submissions);
    let [_, written, read] = rig.messages(client).try_into().unwrap();
    assert!(written.outcome() == ok(2) && read.data() == [5; 1_000_000]);
}
