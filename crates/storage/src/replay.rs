//! Rebuilds the tree from a snapshot and the logs after it. Changes no file.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use proto::release::Release;
use proto::txn::{Change, Txn};
use proto::{Epoch, Zxid};
use state::tree::serialize::{Task, WINDOW_LEN};
use state::tree::{PREFETCH_MAX, Tree, TreeView, ZxidDigest};

use super::Settings;
use super::error::{Damage, Result};
use super::files::{Files, HistoryFile};
use super::log_format::{LogReader, LogRecord, LogTail, record_len};
use super::snapshot::{Snapshot, load_snapshot_with};

/// As in ZooKeeper.
const MAX_SNAPSHOTS_TRIED: usize = 100;

pub struct LoadedHistory {
    pub tree: Tree,
    /// The snapshot that was loaded.
    pub snapshot: Option<HistoryFile>,
    pub replayed_txns: u64,
    /// The oldest that could have written the snapshot and the txns that were replayed.
    pub(super) release: Release,
    pub(super) replayed_bytes: u64,
    pub digest_mismatches: u64,
    pub(super) load_times: LoadTimes,
    /// The snapshot has parts of txns up to this one, which the replay did not reach.
    pub fuzzy_until: Option<Zxid>,
    pub(super) recent: VecDeque<(Zxid, Bytes)>,
    pub(super) before_recent: Zxid,
    /// The logs that were read to their end.
    pub(super) logs: Vec<ReadLog>,
    /// The first state that is no longer fuzzy.
    pub(super) oldest_state: Zxid,
    pub(super) committed_view: Option<TreeView>,
    /// No digest from this txn on has matched, and no non-ASCII path explains that.
    pub(super) unmatched_digest: Option<Zxid>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LoadTimes {
    pub snapshot: Duration,
    pub logs: Duration,
}

/// A history as far as it is sound, and the damage that ends it early, if any.
pub(super) struct Replayed {
    pub history: LoadedHistory,
    pub damage: Option<Damage>,
}

pub(super) struct ReadLog {
    pub file: HistoryFile,
    /// Its last record, and where that ends.
    pub last: Option<Zxid>,
    pub len: usize,
    /// Whether only zeros follow.
    pub is_blank: bool,
}

impl LoadedHistory {
    /// Whether there were no files to load.
    pub fn is_empty(&self) -> bool {
        self.snapshot.is_none() && self.replayed_txns == 0
    }
}

impl Files {
    /// The state after the last txn at or below `limit`.
    pub fn load(&self, limit: Zxid) -> Result<LoadedHistory> {
        self.load_from(limit, limit)
    }

    /// Like [`Files::load`], from a snapshot no newer than `start`.
    pub fn load_from(&self, start: Zxid, limit: Zxid) -> Result<LoadedHistory> {
        let Replayed { history, damage } = self.replay(start, limit, None)?;
        damage.map_or(Ok(history), |damage| Err(damage.into()))
    }

    /// The history up to its first damage. `committed` is what the progress record says, if there is one.
    pub(super) fn load_sound_prefix(&self, committed: Option<Zxid>) -> Result<Replayed> {
        match self.replay(Zxid::MAX, Zxid::MAX, committed)? {
            // Only the digest of the txn after the gap has shown it.
            Replayed { history, damage: Some(gap @ Damage::Gap { after, .. }) }
                if history.tree.zxid() > after =>
            {
                drop(history);
                Ok(Replayed { damage: Some(gap), ..self.replay(after, after, committed)? })
            }
            loaded => Ok(loaded),
        }
    }

    fn replay(&self, start: Zxid, limit: Zxid, committed: Option<Zxid>) -> Result<Replayed> {
        let began = self.disk.now();
        let mut replay = self.load_newest_snapshot(start)?;
        replay.committed = committed;
        let snapshot_time = self.disk.now() - began;
        let logs = self.logs_after(replay.base)?;
        let is_from_empty = match logs.first().filter(|_| replay.history.snapshot.is_none()) {
            // The record shows that dataDir is the right one.
            Some(log) if committed.is_some() => replay.begins_history(log, &self.read(&log.path)?),
            Some(log) => begins_history_of_3_4(log, &self.read(&log.path)?),
            None => false,
        };
        let mut read = replay.check_start(is_from_empty);
        for (index, log) in logs.iter().enumerate().take_while(|(_, log)| log.zxid <= limit) {
            if read.is_ok() {
                read = replay.read_log(log, &self.read(&log.path)?, limit, index + 1 == logs.len());
            }
        }
        replay.history.load_times =
            LoadTimes { snapshot: snapshot_time, logs: self.disk.now() - began - snapshot_time };
        let finished = replay.finish(&self.snapshot_dir);
        Ok(Replayed { history: replay.history, damage: read.and(finished).err() })
    }

    fn load_newest_snapshot(&self, limit: Zxid) -> Result<Replay<'_>> {
        let mut unloadable = Vec::new();
        let candidates = self.snapshots()?.into_iter().rev().filter(|file| file.zxid <= limit);
        for file in candidates.take(MAX_SNAPSHOTS_TRIED) {
            match self.load_beside_logs(&file)? {
                Ok(snapshot) => return Ok(Replay::new(&self.settings, snapshot, Some(file), unloadable)),
                Err(damage) => {
                    tracing::warn!("a snapshot does not load: {damage}");
                    unloadable.push(UnloadableSnapshot { zxid: file.zxid, damage });
                }
            }
        }
        let empty = Snapshot { tree: Tree::new(self.settings.tree), digest: None, release: Release::V3_4 };
        Ok(Replay::new(&self.settings, empty, None, unloadable))
    }

    /// Logs are written past the page cache, so a server brings them there while it loads the snapshot.
    fn load_beside_logs(&self, file: &HistoryFile) -> Result<Result<Snapshot, Damage>> {
        let (content, mut loaded) = (self.read(&file.path)?, None);
        let run_all = |tasks: Vec<Task<'_>>| self.disk.run_all(tasks);
        let mut tasks: Vec<Task<'_>> = vec![Box::new(|| {
            loaded = Some(load_snapshot_with(&file.path, &content, file.zxid, self.settings.tree, &run_all))
        })];
        if content.len() > WINDOW_LEN && self.is_locked(&self.log_dir) {
            // The replay reads them again, and reports any error.
            tasks.push(Box::new(|| {
                self.logs_after(file.zxid).into_iter().flatten().for_each(|log| drop(self.read(&log.path)))
            }));
        }
        run_all(tasks);
        Ok(loaded.expect("every task has run"))
    }
}

/// 3.4 writes no snapshot of the empty tree. Only the very first zxid shows that no earlier log is missing.
fn begins_history_of_3_4(log: &HistoryFile, file: &[u8]) -> bool {
    let mut reader = LogReader::past_header(&log.path, file);
    reader.predecessor(log.zxid).is_none()
        && reader.next().and_then(|record| Txn::decode(record.txn).ok()).is_some_and(|txn| {
            [Epoch(0), Epoch(1)].map(|epoch| Zxid::new(epoch, 1)).contains(&txn.header.zxid)
                && Release::of_txn(&txn) == Release::V3_4
        })
}

/// ZooKeeper computes the digest of such a create from a counter that its tree does not take.
fn has_wrapped_counter(change: &Change<'_>) -> bool {
    match change {
        Change::Create(node) => node.parent_cversion < -1,
        Change::Multi(parts) => parts.iter().any(has_wrapped_counter),
        _ => false,
    }
}

struct DigestMismatch {
    zxid: Zxid,
    expected: u64,
    actual: u64,
}

struct UnloadableSnapshot {
    zxid: Zxid,
    damage: Damage,
}

struct Replay<'a> {
    settings: &'a Settings,
    history: LoadedHistory,
    base: Zxid,
    /// The snapshot's digest, until its zxid is reached. Before that the tree is fuzzy.
    awaited_digest: Option<ZxidDigest>,
    /// The snapshot's digest did not match. ZooKeeper may have taken it half way through the next
    /// txn, so that txn's digest decides.
    unconfirmed_mismatch: Option<DigestMismatch>,
    /// Newer snapshots that did not load, newest first. The logs must cover their txns.
    unloadable: Vec<UnloadableSnapshot>,
    recent_bytes: usize,
    /// Damage at the end of an older log. It is harmless if the next txn certainly follows the last.
    damaged_end: Option<Damage>,
    committed: Option<Zxid>,
    is_from_empty: bool,
    /// The last txn whose digest matched.
    matched_at: Option<Zxid>,
}

impl<'a> Replay<'a> {
    fn new(
        settings: &'a Settings,
        Snapshot { tree, digest, release }: Snapshot,
        snapshot: Option<HistoryFile>,
        unloadable: Vec<UnloadableSnapshot>,
    ) -> Self {
        let base = tree.zxid();
        let history = LoadedHistory {
            tree,
            snapshot,
            replayed_txns: 0,
            release,
            replayed_bytes: 0,
            digest_mismatches: 0,
            load_times: Default::default(),
            fuzzy_until: None,
            recent: VecDeque::new(),
            before_recent: base,
            logs: Vec::new(),
            oldest_state: digest.map_or(base, |digest| digest.zxid.max(base)),
            committed_view: None,
            unmatched_digest: None,
        };
        let mut replay = Self {
            settings,
            history,
            base,
            awaited_digest: digest,
            unconfirmed_mismatch: None,
            unloadable,
            recent_bytes: 0,
            damaged_end: None,
            committed: None,
            is_from_empty: false,
            matched_at: None,
        };
        replay.check_digest(None);
        replay
    }

    /// If snapshots exist and none loads, the logs are enough only if they go back to the empty tree.
    fn check_start(&mut self, is_from_empty: bool) -> Result<(), Damage> {
        self.is_from_empty = is_from_empty;
        let has_no_start = self.history.snapshot.is_none() && !is_from_empty;
        let newest = self.unloadable.drain(..usize::from(has_no_start).min(self.unloadable.len()));
        newest.map(|snapshot| snapshot.damage).try_for_each(Err)
    }

    /// Whether a log says that it begins the history, and the digest of its first txn confirms that.
    fn begins_history(&self, log: &HistoryFile, file: &[u8]) -> bool {
        let (mut reader, mut tree) = (LogReader::past_header(&log.path, file), Tree::new(self.settings.tree));
        reader.predecessor(log.zxid) == Some(Zxid::ZERO)
            && reader.next().and_then(|record| Txn::decode(record.txn).ok()).is_some_and(|txn| {
                tree.apply(&txn, &mut ());
                txn.digest == Some(tree.digest())
            })
    }

    fn read_log(
        &mut self,
        log: &HistoryFile,
        file: &Bytes,
        limit: Zxid,
        is_newest: bool,
    ) -> Result<(), Damage> {
        let path = &log.path;
        let mut reader = LogReader::past_header(path, file);
        let (mut previous, mut last) = (reader.predecessor(log.zxid), None);
        let mut ahead = VecDeque::new();
        let tail = loop {
            while let Some(record) = ahead.pop_front().or_else(|| self.read_ahead(&mut reader, &mut ahead)) {
                if record.zxid > limit {
                    return Ok(());
                }
                // Besides what the snapshot covers, this passes over the refusals that ZooKeeper logs
                // under the zxid before them, and txns that it was sent twice.
                if record.zxid > self.history.tree.zxid() {
                    self.apply(path, record, previous, last.is_none())?;
                    self.keep_recent(record.zxid, file.slice_ref(record.txn));
                }
                previous = None;
                last = Some(record.zxid);
            }
            let (tail, mut beyond) = (reader.tail(), reader.clone());
            match (self.history.replayed_txns == 0).then(|| beyond.skip_damage()).flatten() {
                Some(next)
                    if last.unwrap_or(Zxid(log.zxid.0 - 1)) < self.base && next.zxid.0 - 1 <= self.base.0 =>
                {
                    tracing::warn!(
                        "{path:?} is damaged at offset {}, where a snapshot covers it",
                        reader.offset()
                    );
                    reader = beyond;
                    previous = None;
                }
                _ => break tail,
            }
        };
        let len = reader.offset();
        let is_blank = matches!(tail, Ok(LogTail::Clean));
        self.history.logs.push(ReadLog { file: log.clone(), last, len, is_blank });
        let damage = match tail {
            Ok(LogTail::Clean) => return Ok(()),
            Ok(LogTail::Torn) if !is_newest => {
                Damage::corrupt(path, len, "a record has a blank sector, and later logs exist")
            }
            Ok(LogTail::Torn | LogTail::CutShort) => {
                tracing::warn!("{path:?} ends in an interrupted write at offset {len}");
                return Ok(());
            }
            Err(damage) => damage,
        };
        self.damaged_end.get_or_insert(damage);
        Ok(())
    }

    /// Reads a few records, so that the cache misses of their lookups overlap, and returns the first.
    fn read_ahead<'f>(
        &self,
        reader: &mut LogReader<'f>,
        ahead: &mut VecDeque<LogRecord<'f>>,
    ) -> Option<LogRecord<'f>> {
        ahead.extend(reader.take(PREFETCH_MAX));
        let tree = &self.history.tree;
        tree.prefetch(
            ahead
                .iter()
                .filter(|record| record.zxid > tree.zxid())
                .map(|record| Txn::peek_path(record.txn).unwrap_or_default()),
        );
        ahead.pop_front()
    }

    /// `previous` is the txn before this one, if its log says.
    fn apply(
        &mut self,
        path: &Path,
        record: LogRecord<'_>,
        previous: Option<Zxid>,
        begins_log: bool,
    ) -> Result<(), Damage> {
        let (after, found) = (self.history.tree.zxid(), record.zxid);
        let gap = || Damage::Gap { path: path.into(), offset: record.offset as u64, after, found };
        // What a sync brought between two epochs may be only in a snapshot, and 3.4 has no digest to show that.
        let may_lack_sync = self.committed.is_none() && after > Zxid::ZERO && after.epoch() != found.epoch();
        let needs_snapshot = !self.is_from_empty || may_lack_sync;
        if self.history.snapshot.is_none() && needs_snapshot && !self.settings.trust_empty_snapshot {
            return Err(Damage::NoSnapshot(path.into()));
        }
        let is_next = found.0 - 1 == after.0 || previous == Some(after);
        if let Some(damage) = self.damaged_end.take().filter(|_| !is_next) {
            return Err(damage);
        }
        // ZooKeeper may have named a snapshot for the start of an epoch, which stands for the txn before.
        let is_missing = previous.is_some_and(|previous| !is_next && (after.is_txn() || after < previous));
        if is_missing || !found.continues(after, self.settings.initial_counter) {
            return Err(gap());
        }
        // Where zxids cannot show whether txns are missing, the digest decides. An epoch may start
        // at any counter, but hardly ever does.
        let mut in_doubt = !is_next && (begins_log || found.counter() > 1);
        while let Some(UnloadableSnapshot { zxid, damage }) =
            self.unloadable.pop_if(|snapshot| snapshot.zxid < found)
        {
            // The start of an epoch is no txn; any other zxid was one, and the logs lack it.
            if zxid > after && zxid.is_txn() {
                return Err(damage);
            }
            in_doubt |= zxid > after;
        }
        let txn = Txn::decode(record.txn).map_err(|error| Damage::corrupt(path, record.offset, error))?;
        self.keep_committed_view(found);
        self.history.tree.apply(&txn, &mut ());
        self.history.replayed_txns += 1;
        self.history.release = self.history.release.max(Release::of_txn(&txn));
        self.history.replayed_bytes += record_len(record.txn) as u64;
        let has_matched = self.history.unmatched_digest.is_none();
        let is_wrong =
            !self.check_digest(txn.digest.filter(|_| !has_wrapped_counter(&txn.change))) && has_matched;
        if is_wrong && in_doubt && !self.has_unverified_non_ascii_path() { Err(gap()) } else { Ok(()) }
    }

    /// ZooKeeper hashes a non-ASCII path in its JVM's character set, which may explain a mismatch. It does not
    /// if a digest has matched since that path was created.
    fn has_unverified_non_ascii_path(&self) -> bool {
        self.history.tree.oldest_non_ascii_czxid().is_some_and(|created| Some(created) > self.matched_at)
    }

    /// Call this before `next` is applied.
    fn keep_committed_view(&mut self, next: Zxid) {
        let last = self.history.tree.zxid();
        // A leader proposes nothing until all of the earlier epochs is committed.
        let committed = self.committed.unwrap_or_default().max(Zxid::new(next.epoch(), 0));
        if self.settings.ensemble
            && self.history.oldest_state <= last
            && last <= committed
            && committed < next
        {
            self.history.committed_view = Some(self.history.tree.freeze());
        }
    }

    /// False on a mismatch.
    fn check_digest(&mut self, of_txn: Option<u64>) -> bool {
        let (zxid, actual) = (self.history.tree.zxid(), self.history.tree.digest());
        let of_snapshot = match self.awaited_digest {
            Some(awaited) if awaited.zxid > zxid => return true,
            Some(awaited) if awaited.zxid == zxid => Some(awaited.digest),
            _ => None,
        };
        self.awaited_digest = None;
        let Some(expected) = of_snapshot.or(of_txn).filter(|_| self.settings.digest_enabled) else {
            return true;
        };
        let unconfirmed_mismatch = self.unconfirmed_mismatch.take();
        let mismatch = DigestMismatch { zxid, expected, actual };
        match of_snapshot {
            _ if expected == actual => {
                // A tree that matches now is right, whatever was said of it before.
                self.history.unmatched_digest = None;
                self.matched_at = Some(zxid);
                return true;
            }
            Some(_) => self.unconfirmed_mismatch = Some(mismatch),
            None => {
                self.history.unmatched_digest.get_or_insert(zxid);
                unconfirmed_mismatch.into_iter().chain([mismatch]).for_each(|mismatch| self.report(mismatch));
            }
        }
        false
    }

    fn report(&mut self, DigestMismatch { zxid, expected, actual }: DigestMismatch) {
        if self.history.digest_mismatches == 0 {
            tracing::error!(
                "DIGEST MISMATCH at zxid {zxid}: the files say {expected:#x}, but the tree gives {actual:#x}"
            );
        }
        self.history.digest_mismatches += 1;
    }

    fn keep_recent(&mut self, zxid: Zxid, txn: Bytes) {
        self.recent_bytes += txn.len();
        let LoadedHistory { recent, before_recent, .. } = &mut self.history;
        recent.push_back((zxid, txn));
        while (recent.len() > self.settings.recent_txns || self.recent_bytes > self.settings.recent_bytes)
            && let Some((zxid, txn)) = recent.pop_front()
        {
            self.recent_bytes -= txn.len();
            *before_recent = zxid;
        }
    }

    fn finish(&mut self, snapshot_dir: &Path) -> Result<(), Damage> {
        if let Some(mismatch) = self.unconfirmed_mismatch.take() {
            self.report(mismatch);
        }
        let history = &mut self.history;
        let last = history.tree.zxid();
        // These are slices of whole log files, which can then be released.
        history.recent.iter_mut().for_each(|(_, txn)| *txn = Bytes::copy_from_slice(txn));
        history.unmatched_digest.take_if(|_| history.tree.oldest_non_ascii_czxid().is_some());
        if let Some(ZxidDigest { zxid, .. }) = self.awaited_digest {
            history.fuzzy_until = Some(zxid);
            tracing::warn!(
                "the snapshot of {} has parts of txns up to {zxid}; the logs end at {last}",
                self.base
            );
        }
        let source = history.snapshot.as_ref().map_or(snapshot_dir, |file| &file.path);
        let undefined_acl = history.tree.finish_replay().err().map(|error| Damage::corrupt(source, 0, error));
        // ZooKeeper writes snapshots in place, so an unfinished one promises nothing.
        let mut unloadable = self.unloadable.drain(..);
        let uncovered = unloadable.find(|UnloadableSnapshot { zxid, damage }| {
            *zxid > last && !matches!(damage, Damage::Unfinished { .. })
        });
        self.damaged_end
            .take()
            .or(uncovered.map(|snapshot| snapshot.damage))
            .or(undefined_acl)
            .map_or(Ok(()), Err)
    }
}
