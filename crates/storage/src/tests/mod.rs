//! Storage as a whole, mostly on the simulated disk.

mod crashes;
mod damage;
mod live;
mod loss;
mod service;

use std::path::{Path, PathBuf};

use bytes::Bytes;
use proto::time::{Millis, Moment};
use proto::txn::{Change, NewKind, NewNode, Txn, TxnHeader};
use proto::{Acl, Epoch, Identity, Perms, Zxid};
use state::tree::path::use_fixed_hash_key;
use state::tree::{Tree, TreeView};
use zab::storage_commands::{Command, Completion, Recovered};

use super::log_format::{END_OF_RECORD, FILE_HEADER, record_prefix};
use super::*;

/// Every test gets its trees from here or from a recovery with [`standalone`]'s settings.
fn empty_tree() -> Tree {
    use_fixed_hash_key();
    Tree::new(Default::default())
}

fn zxid(epoch: u32, counter: u32) -> Zxid {
    Zxid::new(Epoch(epoch), counter)
}

fn standalone() -> Settings {
    // Seeds replay only if snapshots list siblings in the same order each time.
    use_fixed_hash_key();
    Settings { pre_alloc_bytes: 4096, seed: 1, ..Settings::new("/data", "/log") }
}

fn member() -> Settings {
    Settings { ensemble: true, ..standalone() }
}

fn in_data(name: &str) -> PathBuf {
    Path::new("/data/version-2").join(name)
}

fn in_log(name: &str) -> PathBuf {
    Path::new("/log/version-2").join(name)
}

fn names(disk: &SimDisk, prefix: &str) -> Vec<String> {
    let names = disk.files().into_iter().map(|path| path.file_name().unwrap().to_str().unwrap().to_owned());
    names.filter(|name| name.starts_with(prefix)).collect()
}

/// Writes a file as another program would have.
fn put(disk: &SimDisk, path: &Path, bytes: &[u8]) {
    for dir in Vec::from_iter(path.ancestors().skip(1)).into_iter().rev() {
        if !disk.exists(dir).unwrap() {
            disk.create_dir(dir).unwrap();
        }
    }
    disk.create(path, Access::Cached).unwrap().write_at(bytes, 0, true).unwrap();
    path.ancestors().skip(1).for_each(|dir| disk.sync_dir(dir).unwrap());
}

fn log_file<'a>(txns: impl IntoIterator<Item = &'a Bytes>) -> Vec<u8> {
    let mut file = FILE_HEADER.to_vec();
    for txn in txns {
        file.extend([&record_prefix(txn)[..], txn, &[END_OF_RECORD]].concat());
    }
    file
}

const PLAIN: SnapshotFormat =
    SnapshotFormat { compression: Compression::None, with_digest: true, with_last_zxid: true };

fn snapshot_file(view: &TreeView, format: SnapshotFormat) -> Vec<u8> {
    let mut file = Vec::new();
    write_snapshot(view.clone(), format, &mut file).unwrap();
    file
}

/// What identifies a tree.
type Fingerprint = (Zxid, u64);

fn fingerprint(tree: &state::tree::TreeData) -> Fingerprint {
    (tree.zxid(), tree.digest())
}

/// A history in which each txn creates a znode. `views[n]` is the state after `n` txns.
struct Chain {
    tree: Tree,
    txns: Vec<Bytes>,
    views: Vec<TreeView>,
}

impl Chain {
    fn new() -> Self {
        Self::after(empty_tree())
    }

    fn after(mut tree: Tree) -> Self {
        Self { views: vec![tree.freeze()], tree, txns: Vec::new() }
    }

    /// `count` txns of epoch 1.
    fn of(count: u32, data_len: usize) -> Self {
        let mut chain = Self::new();
        (1..=count).for_each(|counter| drop(chain.push(zxid(1, counter), &vec![7; data_len])));
        chain
    }

    fn push(&mut self, zxid: Zxid, data: &[u8]) -> Command {
        self.push_named(zxid, format!("/{zxid}"), data)
    }

    fn push_named(&mut self, zxid: Zxid, path: String, data: &[u8]) -> Command {
        let node = NewNode {
            path: path.into(),
            data: Some(data),
            acl: vec![Acl { perms: Perms::READ, who: Identity::ANYONE }].into(),
            kind: NewKind::Plain { ephemeral: false, with_stat: false },
            parent_cversion: self.tree.node_count() as i32,
        };
        let mut txn = Txn {
            header: TxnHeader { zxid, ..Default::default() },
            change: Change::Create(node),
            digest: None,
        };
        self.tree.apply(&txn, &mut ());
        txn.digest = Some(self.tree.digest());
        let mut encoded = Vec::new();
        txn.encode(&mut encoded);
        self.txns.push(encoded.into());
        self.views.push(self.tree.freeze());
        self.append(self.txns.len() - 1)
    }

    fn push_next(&mut self, data: &[u8]) -> Command {
        self.push(Zxid(self.tree.zxid().0 + 1), data)
    }

    fn append(&self, index: usize) -> Command {
        Command::Append { zxid: self.views[index + 1].zxid(), txn: self.txns[index].clone() }
    }

    fn prefix(&self, count: usize) -> Self {
        let mut tree = empty_tree();
        self.txns[..count].iter().for_each(|txn| tree.apply(&Txn::decode(txn).unwrap(), &mut ()));
        Self { tree, txns: self.txns[..count].to_vec(), views: self.views[..=count].to_vec() }
    }

    fn view(&self) -> TreeView {
        self.views.last().unwrap().clone()
    }

    /// A snapshot of the first `count` txns.
    fn put_snapshot(&self, disk: &SimDisk, count: usize) -> PathBuf {
        let path = in_data(&format!("snapshot.{:x}", self.views[count].zxid().0));
        put(disk, &path, &snapshot_file(&self.views[count], PLAIN));
        path
    }

    fn put_log(&self, disk: &SimDisk, txns: std::ops::Range<usize>) -> PathBuf {
        let path = in_log(&format!("log.{:x}", self.views[txns.start + 1].zxid().0));
        put(disk, &path, &log_file(&self.txns[txns]));
        path
    }
}

/// Carries out a store's writes and jobs in a random order.
struct TestDriver {
    store: Store,
    random: fastrand::Rng,
    write: Option<LogWrite>,
    jobs: Vec<Job>,
    completions: Vec<Completion>,
    now: Moment,
}

impl TestDriver {
    fn open(disk: &SimDisk, settings: &Settings) -> Result<(Self, Recovered), StorageError> {
        let (store, recovered) = open(disk.shared(), settings.clone())?;
        let random = fastrand::Rng::with_seed(settings.seed);
        Ok((
            Self { store, random, write: None, jobs: Vec::new(), completions: Vec::new(), now: Moment::ZERO },
            recovered,
        ))
    }

    /// False if there was nothing to do.
    fn step(&mut self) -> Result<bool, StorageError> {
        self.write = self.write.take().or_else(|| self.store.next_write());
        self.now = self.now + Millis(self.random.u64(..PROGRESS_INTERVAL.0));
        self.store.record_progress(self.now);
        self.jobs.extend(std::iter::from_fn(|| self.store.next_job()));
        let choices = self.jobs.len() + usize::from(self.write.is_some());
        if choices == 0 {
            return Ok(false);
        }
        let choice = self.random.usize(..choices);
        match self.write.take_if(|_| choice == self.jobs.len()) {
            Some(write) => {
                let result = write.perform();
                self.store.on_written(write, result)?;
            }
            None => self.store.on_job_done(self.jobs.remove(choice).run())?,
        }
        self.completions.extend(std::iter::from_fn(|| self.store.next_completion()));
        Ok(true)
    }

    fn finish(&mut self) -> Result<(), StorageError> {
        while self.step()? {}
        assert_eq!(self.store.backlog_bytes(), 0);
        Ok(())
    }

    fn run(&mut self, commands: impl IntoIterator<Item = Command>) {
        commands.into_iter().for_each(|command| self.store.submit(command));
        self.finish().unwrap();
    }

    fn close(mut self) {
        while !self.store.close() {
            self.finish().unwrap();
        }
    }

    fn logged(&self) -> Zxid {
        let logged = |completion: &Completion| match completion {
            Completion::Logged(zxid) => Some(*zxid),
            _ => None,
        };
        self.completions.iter().rev().find_map(logged).unwrap_or_default()
    }
}

fn recover(disk: &SimDisk, settings: &Settings) -> Result<Recovered, StorageError> {
    open(disk.shared(), settings.clone()).map(|(_, recovered)| recovered)
}

#[track_caller]
fn assert_recovers(disk: &SimDisk, settings: &Settings, view: &TreeView) -> Recovered {
    let recovered = recover(disk, settings).unwrap();
    assert_eq!(fingerprint(&recovered.tree), fingerprint(view));
    assert_eq!((recovered.digest_mismatches, recovered.loss.is_some()), (0, false));
    recovered
}

#[track_caller]
fn damage_of(disk: &SimDisk) -> Damage {
    let refusal = recover(disk, &standalone());
    assert!(matches!(refusal, Err(StorageError::Lost(_) | StorageError::NoSnapshot { .. })), "{refusal:?}");
    match Files::new(disk.shared(), standalone()).load(Zxid::MAX) {
        Err(StorageError::Damage(damage)) => damage,
        _ => panic!("the tools see no damage in {refusal:?}"),
    }
}
