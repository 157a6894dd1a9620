//! The log and snapshots. A fuzzer seldom finds a checksum, so each input is also read as what
//! a checksum would cover.

use std::path::Path;

use proto::txn::{Change, NewKind, NewNode, Txn, TxnHeader};
use proto::{Put, Reader, SessionId, Zxid};
use state::tree::serialize::{TreeDecoder, TreeEncoder};
use state::tree::{Tree, TreeOptions};
use storage::{Compression, LogReader, SnapshotFormat, load_snapshot, write_snapshot};

use crate::{FuzzTarget, encoded, messages};

/// An input is a file, or txns behind their lengths.
pub const LOG: FuzzTarget = FuzzTarget { name: "log", seeds: logs, accepts: log };
/// An input is a file, or the serialized tree inside one.
pub const SNAPSHOT: FuzzTarget = FuzzTarget { name: "snapshot", seeds: snapshots, accepts: snapshot };

const OPTIONS: TreeOptions = TreeOptions { extended_types: true, emulate_353_ttl: false };
const PLAIN: NewKind = NewKind::Plain { ephemeral: false, with_stat: false };

pub fn txns() -> Vec<Vec<u8>> {
    let data = Some(&b"count=1,bytes=2"[..]);
    let create = |path: &'static str, kind| {
        let acl = messages::acl()[..1].to_vec().into();
        Change::Create(NewNode { path: path.into(), data, acl, kind, parent_cversion: -1 })
    };
    let changes = [
        Change::CreateSession { timeout_ms: 4000 },
        create("/zookeeper/quota/a", PLAIN),
        create("/zookeeper/quota/a/zookeeper_limits", PLAIN),
        create("/zookeeper/quota/a/zookeeper_stats", PLAIN),
        create("/a", NewKind::Container),
        create("/a/b", NewKind::Plain { ephemeral: true, with_stat: true }),
        Change::Multi(vec![
            create("/a/c", NewKind::Ttl { ttl_ms: 9 }),
            Change::SetData { path: "/a".into(), data: None, version: 1 },
        ]),
        Change::SetAcl { path: "/a".into(), acl: messages::acl().into(), version: 1 },
        Change::Delete { path: "/a/c".into(), reaped: false },
        Change::CloseSession { ephemerals: Some(vec!["/a/b".into()]) },
    ];
    let encode = |(change, zxid)| {
        let header = TxnHeader { session: SessionId(7), cxid: 1, zxid: Zxid(zxid), time: 1 };
        encoded(|out| Txn { header, change, digest: Some(1) }.encode(out))
    };
    changes.into_iter().zip(1..).map(encode).collect()
}

pub fn txn(bytes: &[u8]) -> Option<Txn<'_>> {
    let txn = Txn::decode(bytes).ok()?;
    assert_eq!(Txn::decode(&encoded(|out| txn.encode(out))).as_ref(), Ok(&txn));
    Some(txn)
}

fn replay<'a>(txns: impl Iterator<Item = &'a [u8]>) -> Option<Tree> {
    let mut tree = Tree::new(OPTIONS);
    for bytes in txns {
        tree.apply(&txn(bytes)?, &mut ());
    }
    Some(tree)
}

fn logs() -> Vec<Vec<u8>> {
    let (mut file, mut bare) = (b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0".to_vec(), Vec::new());
    for txn in txns() {
        file.extend(u64::from(simd_adler32::adler32(&&txn[..])).to_be_bytes());
        file.put_buffer(Some(&txn));
        file.push(b'B');
        bare.put_buffer(Some(&txn));
    }
    file.extend([0; 600]);
    vec![file, bare]
}

fn log(input: &[u8]) -> bool {
    let tree = match LogReader::new(Path::new("log.1"), input) {
        Ok(mut log) => replay(log.by_ref().map(|record| record.txn)).filter(|_| log.tail().is_ok()),
        Err(_) => {
            let bare = &mut Reader::new(input);
            replay(std::iter::from_fn(|| bare.buffer().ok()?))
        }
    };
    tree.is_some_and(|tree| tree.zxid() > Zxid::ZERO && survives_a_snapshot(tree))
}

fn saved(tree: &mut Tree, compression: Compression) -> Vec<u8> {
    let format = SnapshotFormat { compression, with_digest: true, with_last_zxid: true };
    encoded(|out| write_snapshot(tree.freeze(), format, out).expect("writing to memory cannot fail"))
}

fn snapshots() -> Vec<Vec<u8>> {
    let mut tree = replay(txns().iter().take(8).map(Vec::as_slice)).expect("the seeds are sound");
    let serialized = encoded(|out| assert!(TreeEncoder::new(tree.freeze()).fill(out, 1 << 20)));
    let files = [Compression::None, Compression::Gzip, Compression::Snappy].map(|it| saved(&mut tree, it));
    files.into_iter().chain([serialized]).collect()
}

fn load(file: &[u8]) -> Option<Tree> {
    let name = format!("snapshot.1{}", Compression::of_content(file).suffix());
    Some(load_snapshot(name.as_ref(), file, Zxid(1), OPTIONS).ok()?.tree)
}

fn snapshot(input: &[u8]) -> bool {
    let mut serialized = TreeDecoder::new(OPTIONS, i32::MAX as usize);
    let is_serialized = serialized.feed(input).is_ok() && serialized.is_done();
    load(input).or_else(|| is_serialized.then(|| serialized.finish(Zxid(1)))).is_some_and(survives_a_snapshot)
}

/// A server that has accepted this tree must be able to start from its own snapshot of it.
fn survives_a_snapshot(mut tree: Tree) -> bool {
    if tree.finish_replay().is_err() {
        return false;
    }
    let again = load(&saved(&mut tree, Compression::None)).expect("what we write is readable");
    assert_eq!(again.node_count(), tree.node_count());
    true
}
