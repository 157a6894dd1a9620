//! The writes of a server's logs, in a form that any server accepts in turn.

mod model;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use proto::txn::{Change, NewKind, Txn};
use proto::{SessionId, Zxid};
use state::tree::Lifetime;

use self::model::ModelTree;
pub(super) use self::model::{RecordedChange, RecordedKind};
use crate::terminal::progress;
use crate::tools::archive::Archive;
use crate::tools::txns;

/// They take about 100 bytes each.
const WRITES_MAX: usize = 10_000_000;
/// A session's ephemerals go in multis of this many, which stay far below `jute.maxbuffer`.
const DELETES_PER_MULTI: usize = 256;

pub(super) struct RecordedWrite {
    /// Since the first write. It never falls, though the leaders' clocks may.
    pub at_ms: u64,
    /// Sessions are numbered in the order of their first writes.
    pub session: usize,
    /// This many of the earliest writes must have been carried out first.
    pub needs: usize,
    pub is_multi: bool,
    pub changes: Box<[RecordedChange]>,
}

#[derive(Default)]
pub struct Recording {
    /// With the length of each one's data. A parent comes before its children.
    pub(super) first_znodes: Vec<(Arc<str>, usize)>,
    pub(super) writes: Vec<RecordedWrite>,
    pub longest_value: usize,
}

#[derive(Default)]
struct Recorder {
    recording: Recording,
    tree: ModelTree,
    sessions: HashMap<SessionId, usize>,
    /// The wall clock of the first write that is kept, once that has come.
    began_ms: Option<i64>,
}

impl Recording {
    /// Begins with the first txn at or after `since_ms` that the logs have.
    pub fn load(archive: &Archive, since_ms: Option<i64>) -> Result<Self> {
        let Some(first_log) = archive.logs.first() else {
            anyhow::bail!("there are no logs here; give the dataLogDir as --log-dir")
        };
        let mut recorder = Recorder::default();
        let mut last = Zxid::ZERO;
        let is_continued = |zxid| first_log.zxid <= zxid || first_log.zxid.follows(zxid);
        if let Some(file) = archive.snapshots.iter().find(|file| is_continued(file.zxid)) {
            last = file.zxid;
            let tree = archive.load_snapshot(file)?.tree;
            let mut nodes = Vec::from_iter(tree.subtree("/"));
            nodes.sort_unstable_by_key(|node| node.path().len());
            for node in nodes {
                let owner = if let Lifetime::Ephemeral(owner) = node.lifetime() { Some(owner) } else { None };
                recorder.tree.change(RecordedKind::Create { owner }, node.path(), node.data_len(), 0);
            }
        }
        for log in progress::count("reading the logs", archive.logs.len()).wrap_iter(archive.logs.iter()) {
            if recorder.is_full() {
                break;
            }
            txns::read(&log.path, &archive.files.read(&log.path)?, |txn| {
                if txn.header.zxid > last && !recorder.is_full() {
                    last = txn.header.zxid;
                    recorder.take(txn, since_ms);
                }
                Ok(())
            })?;
        }
        if recorder.is_full() {
            eprintln!("warning: only {WRITES_MAX} writes are replayed, up to {last}; --since begins later");
        }
        let hint = if since_ms.is_some() { " since that time" } else { "" };
        ensure!(!recorder.recording.writes.is_empty(), "the logs have no write to a znode{hint}");
        Ok(recorder.recording)
    }
}

impl Recorder {
    fn is_full(&self) -> bool {
        self.recording.writes.len() >= WRITES_MAX
    }

    fn take(&mut self, txn: &Txn<'_>, since_ms: Option<i64>) {
        if self.began_ms.is_none() && since_ms.is_none_or(|since| txn.header.time >= since) {
            self.began_ms = Some(txn.header.time);
            self.recording.first_znodes = self.tree.list();
            let lengths = self.recording.first_znodes.iter().map(|&(_, len)| len);
            self.recording.longest_value = lengths.max().unwrap_or(0);
        }
        match &txn.change {
            Change::CloseSession { .. } => {
                for paths in self.tree.take_ephemerals_of(txn.header.session).chunks(DELETES_PER_MULTI) {
                    let deletes =
                        paths.iter().map(|path| Change::Delete { path: (**path).into(), reaped: false });
                    self.add(txn, &Vec::from_iter(deletes), true);
                }
            }
            Change::Multi(parts) if parts.iter().any(|part| matches!(part, Change::Error(_))) => {}
            Change::Multi(parts) => self.add(txn, parts, true),
            change => self.add(txn, std::slice::from_ref(change), false),
        }
    }

    fn add(&mut self, txn: &Txn<'_>, parts: &[Change<'_>], is_multi: bool) {
        let writes = &mut self.recording.writes;
        let number = if self.began_ms.is_some() { writes.len() + 1 } else { 0 };
        let mut needs = 0;
        let mut changes = Vec::with_capacity(parts.len());
        for (kind, path, len) in parts.iter().filter_map(|part| describe(part, txn.header.session)) {
            if let Some((change, needed)) = self.tree.change(kind, path, len, number) {
                needs = needs.max(needed.min(writes.len()));
                self.recording.longest_value = self.recording.longest_value.max(len);
                changes.push(change);
            }
        }
        let Some(began_ms) = self.began_ms.as_mut().filter(|_| !changes.is_empty()) else { return };
        if writes.is_empty() {
            *began_ms = txn.header.time;
        }
        let at_ms = u64::try_from(txn.header.time.saturating_sub(*began_ms)).unwrap_or(0);
        let at_ms = at_ms.max(writes.last().map_or(0, |last| last.at_ms));
        let next_session = self.sessions.len();
        let session = *self.sessions.entry(txn.header.session).or_insert(next_session);
        writes.push(RecordedWrite { at_ms, session, needs, is_multi, changes: changes.into() });
    }
}

/// The kind, the path and the length of the data, if a client could make this change.
fn describe<'a>(change: &'a Change<'_>, session: SessionId) -> Option<(RecordedKind, &'a str, usize)> {
    let len = |data: &Option<&[u8]>| data.map_or(0, <[u8]>::len);
    let (kind, at, len) = match change {
        Change::Create(node) => {
            let is_ephemeral = matches!(node.kind, NewKind::Plain { ephemeral: true, .. });
            (RecordedKind::Create { owner: is_ephemeral.then_some(session) }, &node.path, len(&node.data))
        }
        Change::Delete { path, .. } => (RecordedKind::Delete, path, 0),
        Change::SetData { path, data, .. } => (RecordedKind::SetData, path, len(data)),
        Change::SetAcl { path, .. } => (RecordedKind::SetAcl, path, 0),
        Change::Check { path, .. } => (RecordedKind::Check, path, 0),
        _ => return None,
    };
    Some((kind, if at == "/" { "" } else { at }, len))
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} writes", self.writes.len())
    }
}
