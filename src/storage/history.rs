//! Rebuilds the tree from a snapshot and the logs after it. Changes no file.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Settings;
use super::error::{Damage, Result};
use super::files::{Files, HistoryFile};
use super::log_format::{LogReader, LogRecord, LogTail, record_len};
use super::snapshot::{Snapshot, load_snapshot};
use crate::tree::Tree;
use crate::wire::Zxid;
use crate::wire::txn::Txn;

/// As in ZooKeeper.
const MAX_SNAPSHOTS_TRIED: usize = 100;

pub struct History {
    pub tree: Tree,
    /// The snapshot that was loaded.
    pub snapshot: Option<HistoryFile>,
    pub replayed_txns: u64,
    pub replayed_bytes: u64,
    pub digest_mismatches: u64,
    /// Of the snapshot, and of the logs.
    pub load_times: [Duration; 2],
    /// The snapshot has parts of txns up to this one, which the replay did not reach.
    pub fuzzy_until: Option<Zxid>,
    pub(super) recent: VecDeque<(Zxid, Bytes)>,
    pub(super) before_recent: Zxid,
    /// The logs that were read to their end, with the length of their records if they have any.
    pub(super) logs: Vec<(PathBuf, Option<usize>)>,
}

impl Files {
    /// The state after the last txn at or below `limit`.
    pub fn load(&self, limit: Zxid) -> Result<History> {
        self.load_from(limit, limit)
    }

    /// Like [`Files::load`], from a snapshot no newer than `start`.
    pub fn load_from(&self, start: Zxid, limit: Zxid) -> Result<History> {
        let logs = self.logs()?;
        let began = Instant::now();
        let mut replay = self.load_newest_snapshot(start)?;
        let snapshot_time = began.elapsed();
        let base = replay.history.tree.zxid();
        let first = logs.iter().rposition(|log| log.zxid.0 - 1 <= base.0).unwrap_or(0);
        for (index, log) in logs.iter().enumerate().skip(first).take_while(|(_, log)| log.zxid <= limit) {
            replay.read_log(&log.path, &self.read(&log.path)?, limit, index + 1 == logs.len())?;
        }
        replay.history.load_times = [snapshot_time, began.elapsed() - snapshot_time];
        Ok(replay.finish(&self.snapshot_dir)?)
    }

    fn load_newest_snapshot(&self, limit: Zxid) -> Result<Replay<'_>> {
        let mut refused = Vec::new();
        let candidates = self.snapshots()?.into_iter().rev().filter(|file| file.zxid <= limit);
        for file in candidates.take(MAX_SNAPSHOTS_TRIED) {
            match load_snapshot(&file.path, &self.read(&file.path)?, file.zxid, self.settings.tree) {
                Ok(snapshot) => return Ok(Replay::new(&self.settings, snapshot, Some(file), refused)),
                Err(damage) => {
                    tracing::warn!("a snapshot does not load: {damage}");
                    refused.push((file.zxid, damage));
                }
            }
        }
        if let Some((_, newest)) = refused.into_iter().next() {
            return Err(newest.into());
        }
        let empty = Snapshot { tree: Tree::new(self.settings.tree), digest: None };
        Ok(Replay::new(&self.settings, empty, None, Vec::new()))
    }
}

struct Mismatch {
    zxid: Zxid,
    expected: u64,
    actual: u64,
}

struct Replay<'a> {
    settings: &'a Settings,
    history: History,
    base: Zxid,
    /// The snapshot's digest, until its zxid is reached. Before that the tree is fuzzy.
    awaited_digest: Option<(Zxid, u64)>,
    /// The snapshot's digest did not match. ZooKeeper may have taken it half way through the next
    /// txn, so that txn's digest decides.
    suspected: Option<Mismatch>,
    /// Newer snapshots that did not load, newest first. The logs must stand in for them.
    refused: Vec<(Zxid, Damage)>,
    recent_bytes: usize,
}

impl<'a> Replay<'a> {
    fn new(
        settings: &'a Settings,
        Snapshot { tree, digest }: Snapshot,
        snapshot: Option<HistoryFile>,
        refused: Vec<(Zxid, Damage)>,
    ) -> Self {
        let base = tree.zxid();
        let history = History {
            tree,
            snapshot,
            replayed_txns: 0,
            replayed_bytes: 0,
            digest_mismatches: 0,
            load_times: Default::default(),
            fuzzy_until: None,
            recent: VecDeque::new(),
            before_recent: base,
            logs: Vec::new(),
        };
        let mut replay = Self {
            settings,
            history,
            base,
            awaited_digest: digest,
            suspected: None,
            refused,
            recent_bytes: 0,
        };
        replay.check_digest(None);
        replay
    }

    fn read_log(&mut self, path: &Path, file: &Bytes, limit: Zxid, is_newest: bool) -> Result<(), Damage> {
        let mut reader = LogReader::new(path, file)?;
        let mut has_records = false;
        for record in &mut reader {
            has_records = true;
            if record.zxid > limit {
                return Ok(());
            }
            // Besides what the snapshot covers, this passes over the refusals that ZooKeeper logs
            // under the zxid before them, and txns that it was sent twice.
            if record.zxid > self.history.tree.zxid() {
                self.apply(path, record)?;
                self.remember(record.zxid, file.slice_ref(record.txn));
            }
        }
        let end = reader.offset();
        match reader.tail()? {
            LogTail::Clean => {}
            LogTail::Torn if !is_newest => {
                return Err(Damage::corrupt(path, end, "a record has a blank sector, and later logs exist"));
            }
            LogTail::Torn | LogTail::CutShort => {
                tracing::warn!("{path:?} ends in an interrupted write at offset {end}");
            }
        }
        self.history.logs.push((path.into(), has_records.then_some(end)));
        Ok(())
    }

    fn apply(&mut self, path: &Path, record: LogRecord<'_>) -> Result<(), Damage> {
        let (after, found) = (self.history.tree.zxid(), record.zxid);
        let gap = || Damage::Gap { path: path.into(), offset: record.offset as u64, after, found };
        if self.history.snapshot.is_none() && !self.settings.trust_empty_snapshot {
            return Err(Damage::NoSnapshot(path.into()));
        }
        if !found.continues(after, self.settings.initial_counter) {
            return Err(gap());
        }
        // Where zxids cannot show whether txns are missing, the digest decides. An epoch may start
        // at any counter, but hardly ever does.
        let mut in_doubt = found.epoch() > after.epoch() && found.counter() > 1;
        while let Some((zxid, damage)) = self.refused.pop_if(|(zxid, _)| *zxid < found) {
            // The start of an epoch is no txn; any other zxid was one, and the logs lack it.
            if zxid > after && zxid.counter() != 0 {
                return Err(damage);
            }
            in_doubt |= zxid > after;
        }
        let txn = Txn::decode(record.txn).map_err(|error| Damage::corrupt(path, record.offset, error))?;
        self.history.tree.apply(&txn, &mut ());
        self.history.replayed_txns += 1;
        self.history.replayed_bytes += record_len(record.txn) as u64;
        if self.check_digest(txn.digest) || !in_doubt { Ok(()) } else { Err(gap()) }
    }

    /// False on a mismatch.
    fn check_digest(&mut self, of_txn: Option<u64>) -> bool {
        let (zxid, actual) = (self.history.tree.zxid(), self.history.tree.digest());
        let of_snapshot = match self.awaited_digest {
            Some((awaited, _)) if awaited > zxid => return true,
            Some((awaited, digest)) if awaited == zxid => Some(digest),
            _ => None,
        };
        self.awaited_digest = None;
        let Some(expected) = of_snapshot.or(of_txn).filter(|_| self.settings.digest_enabled) else {
            return true;
        };
        let suspected = self.suspected.take();
        let mismatch = Mismatch { zxid, expected, actual };
        match of_snapshot {
            _ if expected == actual => return true,
            Some(_) => self.suspected = Some(mismatch),
            None => suspected.into_iter().chain([mismatch]).for_each(|mismatch| self.report(mismatch)),
        }
        false
    }

    fn report(&mut self, Mismatch { zxid, expected, actual }: Mismatch) {
        if self.history.digest_mismatches == 0 {
            tracing::error!(
                "DIGEST MISMATCH at zxid {zxid}: the files say {expected:#x}, but the tree gives {actual:#x}. \
                 This server's data may differ from what was written"
            );
        }
        self.history.digest_mismatches += 1;
    }

    fn remember(&mut self, zxid: Zxid, txn: Bytes) {
        self.recent_bytes += txn.len();
        let History { recent, before_recent, .. } = &mut self.history;
        recent.push_back((zxid, txn));
        while (recent.len() > self.settings.recent_txns || self.recent_bytes > self.settings.recent_bytes)
            && let Some((zxid, txn)) = recent.pop_front()
        {
            self.recent_bytes -= txn.len();
            *before_recent = zxid;
        }
    }

    fn finish(mut self, snapshot_dir: &Path) -> Result<History, Damage> {
        if let Some(mismatch) = self.suspected.take() {
            self.report(mismatch);
        }
        let mut history = self.history;
        let last = history.tree.zxid();
        // ZooKeeper writes snapshots in place, so an unfinished one promises nothing.
        let mut refused = self.refused.into_iter();
        if let Some((_, damage)) =
            refused.find(|(zxid, damage)| *zxid > last && !matches!(damage, Damage::Unfinished { .. }))
        {
            return Err(damage);
        }
        if let Some((zxid, _)) = self.awaited_digest {
            history.fuzzy_until = Some(zxid);
            tracing::warn!(
                "the snapshot of {} has parts of txns up to {zxid}; the logs end at {last}",
                self.base
            );
        }
        let source = history.snapshot.as_ref().map_or(snapshot_dir, |file| &file.path);
        history.tree.finish_replay().map_err(|error| Damage::corrupt(source, 0, error))?;
        // Let go of the mapped files.
        history.recent.iter_mut().for_each(|(_, txn)| *txn = Bytes::copy_from_slice(txn));
        Ok(history)
    }
}
