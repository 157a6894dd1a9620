//! Properties of the codecs, and byte vectors that pin their layouts.

use std::borrow::Cow;

use bytes::BufMut;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::txn::{Change, NewKind, NewNode, Txn, TxnHeader};
use super::write::{Create, Reconfig, Write};
use super::*;

const OPEN_ACL: &[u8] = b"\0\0\0\x01\0\0\0\x1f\0\0\0\x05world\0\0\0\x06anyone";
const DIGEST_LEN: usize = 12;

fn encoded(encode: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    encode(&mut out);
    out
}

fn text() -> impl Strategy<Value = Cow<'static, str>> {
    vec(any::<char>(), 0..8).prop_map(String::from_iter).prop_map(Cow::Owned)
}

/// Leaked, because decoded records borrow their data.
fn data() -> impl Strategy<Value = Option<&'static [u8]>> {
    option::of(vec(any::<u8>(), 0..24).prop_map(|bytes| &*bytes.leak()))
}

fn acl() -> impl Strategy<Value = Cow<'static, [Acl]>> {
    let scheme = prop_oneof![select(&["world", "digest", "ip", "auth"]).prop_map(Cow::Borrowed), text()];
    let who = prop_oneof![Just(Identity::ANYONE), (scheme, text()).prop_map(|(s, id)| Identity::new(s, id))];
    let entry =
        (prop_oneof![Just(31), any::<i32>()], who).prop_map(|(bits, who)| Acl { perms: Perms(bits), who });
    prop_oneof![Just(Cow::Borrowed(Acl::OPEN)), vec(entry, 0..3).prop_map(Cow::Owned)]
}

fn create(kinds: impl Strategy<Value = (OpCode, i32)>) -> impl Strategy<Value = Write<'static>> {
    (kinds, text(), data(), acl(), any::<i64>()).prop_map(|((opcode, flags), path, data, acl, ttl_ms)| {
        let ttl_ms = if opcode == OpCode::CreateTtl { ttl_ms } else { -1 };
        Write::Create(Create { opcode, path, data, acl, flags, ttl_ms })
    })
}

fn write() -> impl Strategy<Value = Write<'static>> {
    use OpCode::{Create, Create2, CreateContainer, CreateTtl};
    let edit = || {
        prop_oneof![
            (text(), any::<i32>()).prop_map(|(path, version)| Write::Delete { path, version }),
            (text(), data(), any::<i32>()).prop_map(|(path, data, version)| Write::SetData {
                path,
                data,
                version
            }),
        ]
    };
    let part = prop_oneof![
        create((select(&[Create, Create2]), 0..4)),
        create(select(&[(CreateContainer, 4), (CreateTtl, 5), (CreateTtl, 6)])),
        edit(),
        (text(), any::<i32>()).prop_map(|(path, version)| Write::Check { path, version }),
    ];
    let members = || option::of(text());
    prop_oneof![
        create((select(&[Create, Create2, CreateContainer, CreateTtl]), any::<i32>())),
        edit(),
        (text(), acl(), any::<i32>()).prop_map(|(path, acl, version)| Write::SetAcl { path, acl, version }),
        vec(part, 0..4).prop_map(Write::Multi),
        (members(), members(), members(), any::<i64>()).prop_map(
            |(joining, leaving, new_members, from_version)| {
                Write::Reconfig(Reconfig { joining, leaving, new_members, from_version })
            }
        ),
        any::<i32>().prop_map(|timeout_ms| Write::CreateSession { timeout_ms }),
        Just(Write::CloseSession),
    ]
}

fn node_change() -> impl Strategy<Value = Change<'static>> {
    let kind = prop_oneof![
        any::<(bool, bool)>().prop_map(|(ephemeral, with_stat)| NewKind::Plain { ephemeral, with_stat }),
        Just(NewKind::Container),
        any::<i64>().prop_map(|ttl_ms| NewKind::Ttl { ttl_ms }),
    ];
    prop_oneof![
        any::<i32>().prop_map(Change::Error),
        (text(), data(), acl(), kind, any::<i32>()).prop_map(|(path, data, acl, kind, parent_cversion)| {
            Change::Create(NewNode { path, data, acl, kind, parent_cversion })
        }),
        (text(), any::<bool>()).prop_map(|(path, reaped)| Change::Delete { path, reaped }),
        (text(), data(), any::<i32>()).prop_map(|(path, data, version)| Change::SetData {
            path,
            data,
            version
        }),
        (text(), acl(), any::<i32>()).prop_map(|(path, acl, version)| Change::SetAcl { path, acl, version }),
        (text(), any::<i32>()).prop_map(|(path, version)| Change::Check { path, version }),
    ]
}

fn txn() -> impl Strategy<Value = Txn<'static>> {
    let change = prop_oneof![
        5 => node_change(),
        2 => vec(node_change(), 0..4).prop_map(Change::Multi),
        1 => any::<i32>().prop_map(|timeout_ms| Change::CreateSession { timeout_ms }),
        1 => option::of(vec(text(), 0..3)).prop_map(|ephemerals| Change::CloseSession { ephemerals }),
        1 => (text(), data(), any::<i32>()).prop_map(|(path, data, version)| Change::Reconfig { path, data, version }),
    ];
    (any::<(i64, i32, i64, i64)>(), change, any::<Option<u64>>()).prop_map(|(header, change, digest)| {
        let (session, cxid, zxid, time) = header;
        let header = TxnHeader { session: SessionId(session), cxid, zxid: Zxid(zxid), time };
        // The old form of closeSession has no place for a digest.
        let digest = digest.filter(|_| change != Change::CloseSession { ephemerals: None });
        Txn { header, change, digest }
    })
}

/// Damage gets deeper into a decoder than random bytes do.
fn damaged(mut bytes: Vec<u8>, hits: &[(Index, u8)]) -> Vec<u8> {
    if !bytes.is_empty() {
        hits.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
    }
    bytes
}

fn hits() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec((any::<Index>(), prop_oneof![select(&[0, 1, 14, 0x7f, 0x80, 0xff]), any::<u8>()]), 1..4)
}

/// Whatever a decoder accepts must mean the same once it has been encoded again.
fn decode_as_everything(bytes: &[u8]) {
    for opcode in (-11..=107).filter_map(OpCode::from_code) {
        if let Ok(write) = Write::decode(opcode, bytes) {
            assert_eq!(Write::decode(opcode, &encoded(|out| write.encode(out))), Ok(write));
        }
    }
    if let Ok(txn) = Txn::decode(bytes) {
        assert_eq!(Txn::decode(&encoded(|out| txn.encode(out))), Ok(txn));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(2181),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn fields_round_trip(flag: bool, bytes in data(), name in text(), numbers: Vec<i64>) {
        let out = encoded(|out| {
            out.put_bool(flag);
            out.put_buffer(bytes);
            out.put_text(&name);
            out.put_framed(|out| out.put_vector(&numbers, |number, out| out.put_i64(*number)));
        });
        let mut input = Reader::new(&out);
        prop_assert_eq!((input.bool()?, input.buffer()?, input.text()?), (flag, bytes, name));
        prop_assert_eq!(Reader::new(input.buffer()?.unwrap()).vector(Reader::i64)?, Some(numbers));
        prop_assert!(input.is_empty());
    }

    #[test]
    fn a_stat_is_any_68_bytes(bytes in vec(any::<u8>(), 68)) {
        let stat = Stat::decode(&mut Reader::new(&bytes))?;
        prop_assert_eq!(&encoded(|out| stat.encode(out)), &bytes);
        for len in 0..68 {
            prop_assert_eq!(Stat::decode(&mut Reader::new(&bytes[..len])), Err(DecodeError::Truncated));
        }
    }

    #[test]
    fn writes_round_trip_and_ignore_surplus_bytes(write in write(), surplus in vec(any::<u8>(), 0..3)) {
        let bytes = [encoded(|out| write.encode(out)), surplus].concat();
        prop_assert_eq!(Write::decode(write.opcode(), &bytes), Ok(write));
    }

    #[test]
    fn a_write_cut_at_any_byte_is_truncated(write in write()) {
        let bytes = encoded(|out| write.encode(out));
        for len in 0..bytes.len() {
            prop_assert_eq!(Write::decode(write.opcode(), &bytes[..len]), Err(DecodeError::Truncated));
        }
    }

    #[test]
    fn txns_round_trip(txn in txn()) {
        let bytes = encoded(|out| txn.encode(out));
        prop_assert_eq!(Txn::decode(&bytes), Ok(txn));
    }

    #[test]
    fn a_txn_cut_at_any_byte_is_truncated_or_an_older_form(txn in txn()) {
        let bytes = encoded(|out| txn.encode(out));
        let body_end = bytes.len() - txn.digest.map_or(0, |_| DIGEST_LEN);
        for len in 0..bytes.len() {
            let older_form = match &txn.change {
                change if len >= body_end => Some(change.clone()),
                Change::CloseSession { .. } if len >= 32 => Some(Change::CloseSession { ephemerals: None }),
                Change::Create(node @ NewNode { kind: NewKind::Plain { .. }, .. }) if len == body_end - 4 => {
                    Some(Change::Create(NewNode { parent_cversion: -1, ..node.clone() }))
                }
                _ => None,
            };
            let expected = older_form.map(|change| Txn { header: txn.header, change, digest: None });
            prop_assert_eq!(Txn::decode(&bytes[..len]), expected.ok_or(DecodeError::Truncated));
        }
    }

    #[test]
    fn arbitrary_bytes_are_refused_or_understood(bytes in vec(prop_oneof![Just(0), 0..4_u8, any::<u8>()], 0..80)) {
        decode_as_everything(&bytes);
    }

    #[test]
    fn damaged_records_are_refused_or_understood(write in write(), txn in txn(), hits in hits()) {
        decode_as_everything(&damaged(encoded(|out| write.encode(out)), &hits));
        decode_as_everything(&damaged(encoded(|out| txn.encode(out)), &hits));
    }
}

#[test]
fn lengths_follow_jute() {
    let input = |len: i32| len.to_be_bytes();
    assert_eq!(Reader::new(&input(-1)).buffer(), Ok(None));
    assert_eq!(Reader::new(&input(0)).buffer(), Ok(Some(&[][..])));
    assert_eq!(Reader::new(&input(-2)).buffer(), Err(DecodeError::BadLength(-2)));
    assert_eq!(Reader::new(&input(-1)).text(), Err(DecodeError::Null));
    assert_eq!(Reader::new(&input(-1)).vector(Reader::i32), Ok(None));
    assert_eq!(Reader::new(&input(-2)).vector(Reader::i32), Ok(Some(vec![])));
    assert_eq!(Reader::new(&input(i32::MAX)).vector(Reader::i64), Err(DecodeError::Truncated));
    assert_eq!(Reader::with_field_limit(&input(8), 8).buffer(), Err(DecodeError::Truncated));
    assert_eq!(Reader::with_field_limit(&input(9), 8).buffer(), Err(DecodeError::BadLength(9)));
}

#[test]
fn text_follows_java() {
    assert_eq!(Reader::new(b"\0\0\0\x02a\xff").text().unwrap(), "a\u{fffd}");
    assert_eq!(encoded(|out| out.put_java_text("é\u{1f600}")), b"\0\0\0\x08\xc3\xa9\xed\xa0\xbd\xed\xb8\x80");
}

#[test]
fn a_stat_has_its_fields_in_order() {
    let bytes = encoded(|out| {
        (1..=4).for_each(|field| out.put_i64(field));
        (5..=7).for_each(|field| out.put_i32(field));
        out.put_i64(8);
        (9..=10).for_each(|field| out.put_i32(field));
        out.put_i64(11);
    });
    let stat = Stat::decode(&mut Reader::new(&bytes)).unwrap();
    assert_eq!((stat.czxid, stat.mzxid, stat.ctime, stat.mtime), (Zxid(1), Zxid(2), 3, 4));
    assert_eq!((stat.version, stat.cversion, stat.aversion, stat.ephemeral_owner), (5, 6, 7, 8));
    assert_eq!((stat.data_length, stat.num_children, stat.pzxid), (9, 10, Zxid(11)));
}

#[test]
fn a_multi_has_known_bytes() {
    let create = |opcode| {
        let acl = Acl::OPEN.into();
        Write::Create(Create { opcode, path: "/a".into(), data: None, acl, flags: 4, ttl_ms: -1 })
    };
    let check = Write::Check { path: "/b".into(), version: 7 };
    let bytes = [
        b"\0\0\0\x01\0\xff\xff\xff\xff\0\0\0\x02/a\xff\xff\xff\xff",
        OPEN_ACL,
        b"\0\0\0\x04",
        b"\0\0\0\x0d\0\xff\xff\xff\xff\0\0\0\x02/b\0\0\0\x07",
        b"\xff\xff\xff\xff\x01\xff\xff\xff\xff",
    ]
    .concat();
    assert_eq!(encoded(|out| Write::Multi(vec![create(OpCode::Create), check.clone()]).encode(out)), bytes);
    // Inside a multi, the flags make a container.
    let understood = Write::Multi(vec![create(OpCode::CreateContainer), check]);
    assert_eq!(Write::decode(OpCode::Multi, &bytes), Ok(understood));
}

#[test]
fn a_create_txn_has_known_bytes() {
    let bytes = [
        b"\0\0\0\0\0\0\0\x01\0\0\0\x02\0\0\0\x03\0\0\0\x04\0\0\0\0\0\0\0\x05",
        &b"\0\0\0\x0f\0\0\0\x02/a\0\0\0\x01x"[..],
        OPEN_ACL,
        b"\x01\0\0\0\x06",
        b"\0\0\0\x02\0\0\0\0\0\0\0\x07",
    ]
    .concat();
    let kind = NewKind::Plain { ephemeral: true, with_stat: true };
    let node =
        NewNode { path: "/a".into(), data: Some(b"x"), acl: Acl::OPEN.into(), kind, parent_cversion: 6 };
    let header = TxnHeader { session: SessionId(1), cxid: 2, zxid: Zxid::new(Epoch(3), 4), time: 5 };
    let txn = Txn { header, change: Change::Create(node), digest: Some(7) };
    assert_eq!(encoded(|out| txn.encode(out)), bytes);
    assert_eq!(Txn::decode(&bytes), Ok(txn));
}

#[test]
fn the_fields_of_an_encoded_txn_can_be_read_without_decoding_it() {
    let header = TxnHeader { time: 77, ..TxnHeader::default() };
    let txn = Txn { header, change: Change::Delete { path: "/a".into(), reaped: false }, digest: Some(1) };
    let bytes = encoded(|out| txn.encode(out));
    assert_eq!(bytes.len(), Txn::HEADER_LEN + 6 + Txn::DIGEST_LEN);
    assert_eq!(Txn::peek_opcode(&bytes), Some(OpCode::Delete));
    assert_eq!(Txn::peek_time(&bytes), Some(77));
    assert_eq!(Txn::peek_path(&bytes), Some(&b"/a"[..]));
    assert_eq!(Txn::peek_opcode(&bytes[..Txn::HEADER_LEN - 1]), None);
}
