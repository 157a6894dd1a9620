use proptest::prelude::*;
use proto::read::SetWatches;
use proto::write::MultiHeader;
use proto::{Identity, Perms};

use super::*;
use crate::shared::{ByteTotal, SharedValue};

fn texts(input: &mut Reader<'_>) -> Vec<String> {
    let mut texts = input.vector(|input| input.text().map(Cow::into_owned)).unwrap().unwrap();
    texts.sort();
    texts
}

fn of_path(opcode: OpCode, path: &str) -> Vec<u8> {
    request(1, opcode, |out| out.put_text(path))
}

#[test]
fn each_read_has_its_own_body() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.call(client, &create("/a", b"value"));
    rig.call(client, &create("/a/b", b""));
    rig.call(client, &create_with("/a/e1", b"", Acl::OPEN, 1));
    rig.call(client, &create_with("/a/b/e2", b"", Acl::OPEN, 1));

    let stat = Stat::decode(&mut rig.call(client, &read(1, OpCode::Exists, "/a", false)).body()).unwrap();
    assert_eq!((stat.data_length, stat.num_children), (5, 2));
    let children = rig.call(client, &read(1, OpCode::GetChildren2, "/a", false));
    let input = &mut children.body();
    assert_eq!((texts(input), Stat::decode(input)), (vec!["b".into(), "e1".into()], Ok(stat)));
    let acl = rig.call(client, &of_path(OpCode::GetAcl, "/a"));
    let input = &mut acl.body();
    assert_eq!((Acl::decode_list(input), Stat::decode(input)), (Ok(Some(Acl::OPEN.into())), Ok(stat)));
    assert_eq!(rig.call(client, &of_path(OpCode::GetAllChildrenNumber, "/a")).body().i32(), Ok(3));
    for (prefix, paths) in [("/a/e", &["/a/e1"][..]), (" ", &["/a/b/e2", "/a/e1"])] {
        assert_eq!(texts(&mut rig.call(client, &of_path(OpCode::GetEphemerals, prefix)).body()), paths);
    }
    assert_eq!(rig.call(client, &request(9, OpCode::Ping, |_| {})).outcome(), ok(-2));
    assert_eq!(rig.call(client, &get(1, "a")).outcome().1, ErrorCode::NoNode);
    assert_eq!(
        rig.call(client, &read(1, OpCode::Exists, "/a\0", false)).outcome().1,
        ErrorCode::BadArguments
    );
}

#[test]
fn a_short_list_of_children_has_the_order_of_a_hash_set_even_from_a_scan() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    rig.call(client, &create("/a", b""));
    // In 8 buckets, `a`, `i` and `q` share the second.
    for name in ["c", "q", "a", "h", "i", "b"] {
        rig.call(client, &create(&format!("/a/{name}"), b""));
    }
    // The last parts are past the work that one read may do at once.
    let parts = crate::scans::SLICE_ZNODES / 6;
    let multi = multi_read(vec![(OpCode::GetChildren, "/a"); parts]);
    let reply = rig.call(client, &multi);
    let input = &mut reply.body();
    for _ in 0..parts {
        MultiHeader::decode(input).unwrap();
        assert_eq!(input.vector(Reader::text).unwrap().unwrap(), ["h", "q", "a", "i", "b", "c"]);
    }
}

#[test]
fn the_parts_of_a_multi_read_fail_alone() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let big: Vec<u8> = (0..200_000).map(|n| n as u8).collect();
    let closed = [Acl { perms: Perms::WRITE, who: Identity::ANYONE }];
    rig.call(client, &create("/big", &big));
    rig.call(client, &create_with("/closed", b"", &closed, 0));
    let parts = [(OpCode::GetData, "/big"), (OpCode::GetData, "/closed"), (OpCode::GetChildren, "/big")];
    let multi = multi_read_with(parts, true);
    let reply = rig.call(client, &multi);
    let input = &mut reply.body();
    assert_eq!(MultiHeader::decode(input), Ok(MultiHeader::entry(OpCode::GetData, 0)));
    assert!(input.buffer() == Ok(Some(&big)) && Stat::decode(input).is_ok());
    assert_eq!(
        (MultiHeader::decode(input), input.i32()),
        (Ok(MultiHeader::entry(OpCode::Error, -102)), Ok(-102))
    );
    assert_eq!(
        (MultiHeader::decode(input), input.i32()),
        (Ok(MultiHeader::entry(OpCode::GetChildren, 0)), Ok(0))
    );
    assert_eq!((MultiHeader::decode(input), input.is_empty()), (Ok(MultiHeader::END), true));
    assert!(!rig.shards[0].has_watches());
}

#[test]
fn a_bad_body_costs_one_request_and_a_bad_frame_the_connection() {
    let rig = &mut Rig::new();
    let client = rig.connect(0);
    let null_path = request(1, OpCode::GetData, |out| out.put_slice(&[255, 255, 255, 255, 0]));
    for bad in [null_path, of_path(OpCode::Exists, "/"), with_number(1, OpCode::AddWatch, "/", 2)] {
        assert_eq!(rig.call(client, &bad).outcome(), (1, ErrorCode::MarshallingError));
    }
    for bad in [&[255; 4][..], &[0, 0, 0, 4, 0, 0, 0, 1], &request(-4, OpCode::Auth, |_| {})] {
        let client = rig.connect(1);
        rig.send(client, bad);
        assert!(rig.is_closed(client) && rig.bytes(client).is_empty());
    }
}

#[test]
fn internal_and_unknown_opcodes_are_refused_and_close_the_connection() {
    let rig = &mut Rig::new();
    for code in [-10, 20, 13, 0, -1, 999] {
        let client = rig.connect(0);
        let mut frame = with_number(4, OpCode::Check, "/", 0);
        frame[8..12].copy_from_slice(&i32::to_be_bytes(code));
        rig.send(client, &[frame, set(5, "/", b"")].concat());
        assert!(matches!(rig.submissions()[..], [Submission::Disconnected { .. }]));
        let refusal = ServerFrame::Reply { xid: 4, zxid: -1, err: ErrorCode::Unimplemented, body: vec![] };
        assert_eq!(rig.messages(client), [refusal]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn handshakes_decode_as_they_were_encoded(zxid: i64, timeout_ms: i32, id: i64, password: Vec<u8>, read_only: Option<bool>) {
        let session = SessionId(id); let password = &password[..];
        let request = ConnectRequest { last_zxid_seen: Zxid(zxid), timeout_ms, session, password, read_only };
        prop_assert!(ConnectRequest::decode(&hello(request)[4..]) == Ok(request));
        let response = ConnectResponse { timeout_ms, session, password, read_only }; let mut bytes = Vec::new();
        response.encode(&mut bytes);
        prop_assert!(ConnectResponse::decode(&bytes) == Ok(response));
    }

    #[test]
    fn lists_of_watches_decode_whole_or_not_at_all(lists in prop::array::uniform5(prop::collection::vec(".{0,4}", 0..3))) {
        let mut body = 7i64.to_be_bytes().to_vec();
        lists.iter().for_each(|list| body.put_vector(list, |path, out| out.put_text(path)));
        let set = SetWatches::decode(OpCode::SetWatches2, &body).unwrap();
        let decoded: Vec<_> = set.lists.iter().map(|(_, paths)| split_frames(paths.unwrap())).collect();
        prop_assert_eq!(decoded, lists.map(|list| list.into_iter().map(String::into_bytes).collect::<Vec<_>>()));
        prop_assert!((0..body.len()).all(|len| SetWatches::decode(OpCode::SetWatches2, &body[..len]).is_err()));
    }

    #[test]
    fn any_request_is_answered_once_or_closes_its_connection(
        code in prop_oneof![-12..24i32, 99..109i32],
        body in prop::collection::vec(prop::sample::select(&[0u8, 0, 0, 0, 1, 4, b'/', 255][..]), 0..40),
    ) {
        let rig = &mut Rig::new();
        let client = rig.connect(0);
        let mut frame = request(1, OpCode::Ping, |out| out.put_slice(&body));
        frame[8..12].copy_from_slice(&code.to_be_bytes());
        rig.send(client, &frame);
        let forwarded = rig.submissions().iter().filter(|submission| matches!(submission, Submission::Request(_))).count();
        let replies = rig.messages(client).iter().filter(|message| matches!(message, ServerFrame::Reply { .. })).count();
        prop_assert!(forwarded + replies == 1 || replies == 0 && rig.is_closed(client));
    }

    #[test]
    fn output_survives_any_pattern_of_short_sends(
        pieces in prop::collection::vec((any::<bool>(), prop_oneof![1..50usize, 100_000..150_000usize], 0..200_000usize), 0..8),
    ) {
        use crate::output::{Buffers, Output};
        let mut output = Output::default(); let mut buffers = Buffers::default();
        let mut queued = Vec::new(); let mut sent = Vec::new();
        for ((is_shared, len, mut quota), fill) in pieces.into_iter().chain([(false, 1, usize::MAX)]).zip(0u8..) {
            let piece = [&[100, 101][..], &vec![fill; len], &[102]].concat();
            queued.extend_from_slice(&piece);
            if is_shared { output.splice(SharedValue::new(piece.into(), &ByteTotal::default())) } else { output.borrow_from(&mut buffers).extend_from_slice(&piece) }
            output.flush(&mut buffers, |bytes| {
                let len = bytes.len().min(quota);
                sent.extend_from_slice(&bytes[..len]);
                quota -= len;
                len
            });
            prop_assert_eq!(output.len(), queued.len() - sent.len());
        }
        prop_assert!(sent == queued && output.own_len() == 0);
    }
}
