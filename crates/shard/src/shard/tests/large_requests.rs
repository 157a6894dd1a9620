//! One request, however large, takes only a turn at a time.

use proto::write::MultiHeader;
use state::messages::Request;

use super::flow::short_of_memory;
use super::watches::set_watches;
use super::*;
use crate::limits::{OVER_BUDGET_REPLIES, RECEIVE_LEN, SHARD_BUDGET_MIN, TURN, WATCH_COST};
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
