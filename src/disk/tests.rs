//! The real disk and the real threads.

use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use proto::txn::{Change, NewKind, NewNode, Txn, TxnHeader};
use proto::{Acl, Epoch, Zxid};
use state::tree::{Tree, TreeOptions};
use storage::{Compression, Disk, Files, Settings, open};
use zab::storage_commands::{Command, Completion};

use crate::disk::real_disk::RealDisk;
use crate::disk::workers::Workers;

#[test]
fn a_history_written_through_the_workers_is_recovered() {
    let dir = tempfile::tempdir().unwrap();
    let settings = Settings {
        ensemble: true,
        pre_alloc_bytes: 1 << 16,
        snap_count: 50,
        compression: Compression::Gzip,
        ..Settings::new(dir.path().join("a/data"), dir.path().join("log"))
    };
    let (mut store, _) = open(Arc::new(RealDisk), settings.clone()).unwrap();
    let (wake, woken) = crossbeam_channel::unbounded();
    let workers = Workers::start(move || wake.send(()).unwrap_or_default(), || {}).unwrap();
    let mut tree = Tree::new(TreeOptions::default());
    for counter in 1..=201 {
        let (zxid, data) =
            (Zxid::new(Epoch(1), counter), vec![7; if counter == 201 { 3 << 20 } else { 700 }]);
        let change = Change::Create(NewNode {
            path: format!("/{zxid}").into(),
            data: Some(&data),
            acl: Acl::OPEN.into(),
            kind: NewKind::Plain { ephemeral: false, with_stat: false },
            parent_cversion: counter as i32,
        });
        let mut txn = Txn { header: TxnHeader { zxid, ..TxnHeader::default() }, change, digest: None };
        tree.apply(&txn, &mut ());
        txn.digest = Some(tree.digest());
        let mut bytes = Vec::new();
        txn.encode(&mut bytes);
        store.submit(Command::Append { zxid, txn: bytes.into() });
        if counter <= 100 {
            store.submit(Command::Committed(tree.freeze()));
        }
    }
    store.submit(Command::SetAcceptedEpoch(Epoch(4)));
    let (mut jobs_out, mut done) = (0, false);
    while !done || jobs_out > 0 {
        if let Some(write) = store.next_write() {
            let result = write.perform();
            store.on_written(write, result).unwrap();
        } else if jobs_out > 0 {
            woken.recv().unwrap();
            store.on_job_done(workers.next_done().unwrap()).unwrap();
            jobs_out -= 1;
        }
        while let Some(job) = store.next_job() {
            workers.submit(job);
            jobs_out += 1;
        }
        done |=
            std::iter::from_fn(|| store.next_completion()).any(|answer| matches!(answer, Completion::Done));
    }
    assert!(store.stats().snapshots_written > 0 && store.stats().logs_started > 2);
    drop(store);
    let (_, recovered) = open(Arc::new(RealDisk), settings).unwrap();
    assert_eq!((recovered.tree.zxid(), recovered.tree.digest()), (tree.zxid(), tree.digest()));
    assert_eq!((recovered.accepted_epoch, recovered.digest_mismatches), (Epoch(4), 0));
}

#[test]
fn a_directory_serves_one_server_under_any_name() {
    let dir = tempfile::tempdir().unwrap();
    let (data, link) = (dir.path().join("data"), dir.path().join("link"));
    std::fs::create_dir_all(data.join("version-2")).unwrap();
    std::fs::write(data.join("version-2/log.1"), b"").unwrap();
    symlink(&data, &link).unwrap();
    let first = open(Arc::new(RealDisk), Settings::new(&data, &link)).unwrap();
    assert!(!data.join("version-2/log.1").exists());
    let second = || open(Arc::new(RealDisk), Settings::new(dir.path().join("other"), &link)).map(drop);
    assert!(second().unwrap_err().to_string().ends_with("is in use by another ringkeeper"));
    drop(first);
    open(Arc::new(RealDisk), Settings::new(&link, &link)).unwrap();
}

#[test]
fn a_directory_that_cannot_be_made_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = open(Arc::new(RealDisk), Settings::new(file.path(), file.path())).map(drop).unwrap_err();
    assert!(error.to_string().contains(file.path().to_str().unwrap()), "{error}");
}

fn is_mapped(path: &Path) -> bool {
    std::fs::read_to_string("/proc/self/maps")
        .unwrap()
        .contains(path.canonicalize().unwrap().to_str().unwrap())
}

#[test]
fn what_a_tool_has_read_survives_the_server_truncating_the_file() {
    let dir = tempfile::tempdir().unwrap();
    let settings = Settings::new(dir.path(), dir.path());
    let _server = open(Arc::new(RealDisk), settings.clone()).unwrap();
    let (path, content) = (dir.path().join("version-2/log.1"), vec![7; 1 << 20]);
    std::fs::write(&path, &content).unwrap();
    let read = [RealDisk.read(&path).unwrap(), Files::new(Arc::new(RealDisk), settings).read(&path).unwrap()];
    assert!(!is_mapped(&path));
    RealDisk.truncate_and_sync(&path, Some(0)).unwrap();
    // With a mapping, this would be SIGBUS.
    assert!(read.iter().all(|bytes| *bytes == content));
}

#[test]
fn a_mapping_keeps_its_directory_locked() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("log.1");
    std::fs::write(&path, b"txns").unwrap();
    let mapped = RealDisk.lock_dir(dir.path()).unwrap().map("log.1".as_ref()).unwrap();
    assert!(is_mapped(&path) && mapped == b"txns"[..]);
    assert_eq!(RealDisk.lock_dir(dir.path()).map(drop).unwrap_err().kind(), ErrorKind::WouldBlock);
}
