//! Appending to the log, reading it back, and snapshots. Files go to Cargo's target directory.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use divan::Bencher;
use divan::counter::ItemsCount;
use proto::txn::{Change, NewKind, NewNode, Txn, TxnHeader};
use proto::{Acl, Identity, Perms, Zxid};
use ringkeeper::disk::RealDisk;
use state::tree::{Tree, TreeOptions, TreeView};
use storage::{Compression, Files, Settings, SnapshotFormat, Store, load_snapshot, write_snapshot};
use tempfile::TempDir;
use zab::storage_commands::Command;

const ZNODES: i64 = 100_000;
const FORMAT: SnapshotFormat =
    SnapshotFormat { compression: Compression::None, with_digest: true, with_last_zxid: true };

fn main() {
    divan::main();
}

fn create(zxid: i64) -> Txn<'static> {
    let node = NewNode {
        path: format!("/node-{zxid}").into(),
        data: Some(&[7; 100]),
        acl: vec![Acl { perms: Perms::ALL, who: Identity::ANYONE }].into(),
        kind: NewKind::Plain { ephemeral: false, with_stat: false },
        parent_cversion: -1,
    };
    Txn {
        header: TxnHeader { zxid: Zxid(zxid), ..TxnHeader::default() },
        change: Change::Create(node),
        digest: None,
    }
}

fn encoded(zxid: i64) -> Bytes {
    let mut bytes = Vec::new();
    create(zxid).encode(&mut bytes);
    bytes.into()
}

fn large_view() -> TreeView {
    let mut tree = Tree::new(TreeOptions::default());
    (1..=ZNODES).for_each(|zxid| tree.apply(&create(zxid), &mut ()));
    tree.freeze()
}

fn open() -> (Store, Settings, TempDir) {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let settings = Settings::new(dir.path(), dir.path());
    (storage::open(Arc::new(RealDisk), settings.clone()).unwrap().0, settings, dir)
}

/// Does all that the store asks for, on this thread. Without `to_disk`, writes are only pretended.
fn drain(store: &mut Store, to_disk: bool) {
    loop {
        if let Some(write) = store.next_write() {
            let result = if to_disk { write.perform() } else { Ok(write.bytes().len()) };
            store.on_written(write, result).unwrap();
        } else if let Some(job) = store.next_job() {
            store.on_job_done(job.run()).unwrap();
        } else if store.next_completion().is_none() {
            return;
        }
    }
}

fn bench_batches(bencher: Bencher, batch: usize, to_disk: bool) {
    let (mut store, _, _dir) = open();
    let (txn, mut zxids) = (encoded(1), (1..).map(Zxid));
    let mut append = |count: usize| {
        zxids.by_ref().take(count).for_each(|zxid| store.submit(Command::Append { zxid, txn: txn.clone() }));
        drain(&mut store, to_disk);
    };
    // The first txn opens a log, and the second moves on to one of zeros.
    append(1);
    append(1);
    bencher.counter(ItemsCount::new(batch)).bench_local(|| append(batch));
}

/// The sequencer's share of an append: the checksum and the copy.
#[divan::bench]
fn pack(bencher: Bencher) {
    bench_batches(bencher, 500, false);
}

#[divan::bench(args = [1, 50, 500])]
fn append_durably(bencher: Bencher, batch: usize) {
    bench_batches(bencher, batch, true);
}

#[divan::bench(sample_count = 20)]
fn first_start() -> (Store, Settings, TempDir) {
    open()
}

#[divan::bench(sample_count = 5)]
fn replay(bencher: Bencher) {
    let (mut store, settings, _dir) = open();
    store.cancel_background();
    (1..=ZNODES).for_each(|zxid| store.submit(Command::Append { zxid: Zxid(zxid), txn: encoded(zxid) }));
    drain(&mut store, true);
    let files = Files::new(Arc::new(RealDisk), settings);
    bencher.counter(ItemsCount::new(ZNODES as u64)).bench_local(|| files.load(Zxid(ZNODES)).unwrap());
}

#[divan::bench(sample_count = 5)]
fn encode_snapshot(bencher: Bencher) {
    let view = large_view();
    bencher
        .counter(ItemsCount::new(ZNODES as u64))
        .bench_local(|| write_snapshot(view.clone(), FORMAT, std::io::sink()).unwrap());
}

#[divan::bench(sample_count = 5)]
fn decode_snapshot(bencher: Bencher) {
    let mut file = Vec::new();
    write_snapshot(large_view(), FORMAT, &mut file).unwrap();
    bencher.counter(ItemsCount::new(ZNODES as u64)).bench_local(|| {
        load_snapshot(Path::new("snapshot"), &file, Zxid(ZNODES), TreeOptions::default()).unwrap()
    });
}
