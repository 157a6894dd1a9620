//! Reads snapshots and logs for the commands: finds the files, and loads the tree as of a zxid or a
//! time.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use proto::txn::TxnHeader;
use proto::{Epoch, HistoryId, Reader, Zxid};
use state::tree;
use state::tree::{Tree, path};
use storage::{Damage, Files, HistoryFile, LoadedHistory, LogReader, Settings, Snapshot, load_snapshot};

use crate::disk::RealDisk;
use crate::terminal::{progress, text};

/// The server's settings are not known, so an ephemeral owner that looks like a TTL is read as one.
pub const TREE_OPTIONS: tree::TreeOptions =
    tree::TreeOptions { extended_types: true, emulate_353_ttl: false };
const LATEST: Zxid = Zxid(i64::MAX);

#[derive(Clone, Copy)]
pub enum StopAt {
    Latest,
    Zxid(Zxid),
    /// Milliseconds since 1970.
    Time(i64),
}

pub struct Archive {
    pub files: Files,
    /// The files that the user selected, oldest first.
    pub snapshots: Vec<HistoryFile>,
    pub logs: Vec<HistoryFile>,
    /// The user named a server's directory, and not a file or a folder of backups.
    pub is_data_dir: bool,
}

pub struct LoadedTree {
    pub tree: Tree,
    pub snapshot: Option<PathBuf>,
    pub replayed_txns: u64,
    pub digest_mismatches: u64,
    /// The tree has parts of later txns, up to this one.
    pub fuzzy_until: Option<Zxid>,
}

fn files_dir(given: &Path) -> PathBuf {
    Some(given.join("version-2")).filter(|inner| inner.is_dir()).unwrap_or(given.into())
}

impl Archive {
    pub fn open(source: &Path, log_dir: Option<&Path>) -> Result<Self> {
        let is_file = !source.metadata().with_context(|| format!("cannot read {source:?}"))?.is_dir();
        let dir = match source.parent() {
            Some(parent) if is_file => {
                if parent.as_os_str().is_empty() {
                    ".".into()
                } else {
                    parent.to_owned()
                }
            }
            _ => files_dir(source),
        };
        let is_data_dir = !is_file && dir.ends_with("version-2");
        let logs_in = log_dir.map_or(dir.clone(), files_dir);
        let settings = Settings { tree: TREE_OPTIONS, recent_txns: 0, ..Settings::new(&dir, &logs_in) };
        let files = Files::in_dirs(Arc::new(RealDisk), settings, dir, logs_in).captured()?;
        let mut snapshots = files.snapshots()?;
        let mut logs = files.logs()?;
        if is_file {
            let is_meant = |file: &HistoryFile| file.path.file_name() == source.file_name();
            snapshots.retain(is_meant);
            logs.retain(|log| is_meant(log) || log_dir.is_some() && !snapshots.is_empty());
        }
        ensure!(
            snapshots.len() + logs.len() > 0,
            "found no snapshot.<zxid> or log.<zxid> at {source:?}; the zxid in a file's name, in hex, is part of its format"
        );
        let archive = Self { files, snapshots, logs, is_data_dir };
        if let Some(log_dir) = log_dir.filter(|_| archive.logs.is_empty()) {
            ensure!(
                archive.needs_no_logs()?,
                "found no log.<zxid> in {log_dir:?}; --log-dir takes the dataLogDir"
            );
        }
        Ok(archive)
    }

    pub fn load_snapshot(&self, file: &HistoryFile) -> Result<Snapshot> {
        Ok(load_snapshot(&file.path, &self.files.read(&file.path)?, file.zxid, TREE_OPTIONS)?)
    }

    /// The exact state at a zxid or time, or else an error. The latest state may be fuzzy.
    pub fn state_at(&self, stop_at: StopAt) -> Result<LoadedTree> {
        let error = match self.own_state_at(stop_at) {
            Err(error) if self.is_data_dir && !matches!(stop_at, StopAt::Latest) => error,
            result => return result,
        };
        // A SNAP sync sets the earlier files aside, so the state may be in those.
        for files in self.files.set_aside_histories()? {
            let older =
                Self { snapshots: files.snapshots()?, logs: files.logs()?, files, is_data_dir: false };
            let is_earlier = |state: &LoadedTree| {
                self.snapshots.first().is_some_and(|first| state.tree.zxid() < first.zxid)
            };
            // A set-aside history is exact for a time only if it has a later txn.
            let is_exact = |state: &LoadedTree| {
                matches!(stop_at, StopAt::Zxid(_))
                    || older.last_zxid().is_ok_and(|last| state.tree.zxid() < last)
            };
            if let Some(state) =
                older.own_state_at(stop_at).ok().filter(|state| is_earlier(state) && is_exact(state))
            {
                tracing::warn!(
                    "that moment is in files which were set aside; a txn there may never have been committed"
                );
                return Ok(state);
            }
        }
        Err(error)
    }

    fn own_state_at(&self, stop_at: StopAt) -> Result<LoadedTree> {
        let newest = self
            .snapshots
            .last()
            .context("there is no snapshot; name the dataDir, and its logs by --log-dir")?;
        match stop_at {
            StopAt::Zxid(zxid) => self.exactly_at(zxid),
            StopAt::Time(time) => self.exactly_at(self.last_zxid_by(time)?),
            StopAt::Latest => {
                if self.logs.is_empty() && self.snapshots.len() > 1 {
                    tracing::warn!(
                        "there are no logs here, so this is the newest snapshot alone; --log-dir adds them"
                    );
                }
                let state = self.latest_from(newest)?;
                self.require_recorded_end(state.tree.zxid()).map(|()| state)
            }
        }
    }

    /// Without its logs, a server's directory gives a tree that looks whole and lacks the latest writes.
    pub fn require_logs(&self, stop_at: StopAt) -> Result<()> {
        if self.is_data_dir
            && self.logs.is_empty()
            && matches!(stop_at, StopAt::Latest)
            && !self.needs_no_logs()?
        {
            let place = self.files.recorded_history()?.map(|recorded| format!(" {:?}", recorded.log_dir));
            bail!(
                "this dataDir has no logs, so its latest writes would be missing; give --log-dir{}, or name one snapshot file",
                place.unwrap_or_default()
            );
        }
        Ok(())
    }

    /// Whether nothing has been logged since a sync by snapshot, or since a restore.
    fn needs_no_logs(&self) -> Result<bool> {
        let Some(&HistoryFile { zxid, .. }) = self.snapshots.last().filter(|_| self.is_data_dir) else {
            return Ok(false);
        };
        Ok(match self.files.recorded_history()? {
            Some(recorded) => !recorded.has_logs && recorded.committed <= zxid,
            None => {
                !zxid.is_txn()
                    && zxid.epoch().0 >= HistoryId::RESTORE_EPOCHS
                    && self.files.recorded_epoch()?.is_none()
            }
        })
    }

    fn require_recorded_end(&self, reached: Zxid) -> Result<()> {
        if self.is_data_dir
            && !self.logs.is_empty()
            && let Some(recorded) = self.files.recorded_history()?
        {
            ensure!(
                recorded.committed <= reached,
                "the server had committed {}, but these logs end at {reached}; its dataLogDir was {:?}. --to-zxid takes the earlier state",
                recorded.committed,
                recorded.log_dir
            );
        }
        Ok(())
    }

    /// ZooKeeper may still be writing its newest snapshot. With logs, the replay passes over that one.
    fn latest_from(&self, start: &HistoryFile) -> Result<LoadedTree> {
        let older = self.snapshots.iter().rfind(|file| file.zxid < start.zxid);
        match (self.replay(start, LATEST), older) {
            (Err(error), Some(older))
                if self.logs.is_empty()
                    && self.is_data_dir
                    && matches!(error.downcast_ref(), Some(Damage::Unfinished { .. })) =>
            {
                tracing::warn!("{error}, so the snapshot before it is used");
                self.latest_from(older)
            }
            (result, _) => result,
        }
    }

    pub fn replay(&self, start: &HistoryFile, limit: Zxid) -> Result<LoadedTree> {
        let _spinner = progress::spinner("loading");
        if self.logs.is_empty() {
            return LoadedTree::of_snapshot(self.load_snapshot(start)?, &start.path);
        }
        let LoadedHistory { tree, snapshot, replayed_txns, digest_mismatches, fuzzy_until, .. } =
            self.files.load_from(start.zxid, limit)?;
        let fuzzy_until = fuzzy_until.or_else(|| later_change(&tree));
        Ok(LoadedTree {
            tree,
            snapshot: snapshot.map(|file| file.path),
            replayed_txns,
            digest_mismatches,
            fuzzy_until,
        })
    }

    fn exactly_at(&self, zxid: Zxid) -> Result<LoadedTree> {
        let mut failure = None;
        // ZooKeeper goes on writing while it takes a snapshot, so one named before `zxid` may hold more.
        for start in self.snapshots.iter().rev().filter(|file| file.zxid <= zxid) {
            match self.replay(start, zxid) {
                Ok(LoadedTree { fuzzy_until: Some(later), .. }) if later > zxid => {
                    failure = Some(anyhow::anyhow!(
                        "{:?} has parts of txns up to {later}, and no older snapshot will do",
                        start.path
                    ));
                }
                Ok(state) if state.tree.zxid() == zxid => return Ok(state),
                Ok(state) => bail!(
                    "the files have no txn {zxid}; the last one before it is {}{}",
                    state.tree.zxid(),
                    self.log_hint()
                ),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or_else(|| {
            anyhow::anyhow!("{zxid} is before the oldest snapshot, {}", self.snapshots[0].zxid)
        }))
    }

    fn log_hint(&self) -> &'static str {
        if self.logs.is_empty() { "; there are no logs here, and --log-dir adds them" } else { "" }
    }

    /// The txn before the first that is later than `time`. Leaders' clocks differ, so times may go back.
    fn last_zxid_by(&self, time: i64) -> Result<Zxid> {
        let mut last = None::<TxnHeader>;
        let bar = progress::count("searching the logs", self.logs.len());
        for log in bar.wrap_iter(self.logs.iter()) {
            for record in LogReader::new(&log.path, &self.files.read(&log.path)?)? {
                let header = TxnHeader::decode(&mut Reader::new(record.txn))?;
                match last {
                    Some(last) if header.zxid <= last.zxid => {}
                    _ if header.time <= time => last = Some(header),
                    None => bail!("the logs begin later, at {}", text::time(header.time)),
                    Some(last) if header.zxid.follows(last.zxid) => return Ok(last.zxid),
                    Some(last) => {
                        bail!("the txns of that time are missing: {} comes after {}", header.zxid, last.zxid)
                    }
                }
            }
        }
        let last = last
            .with_context(|| format!("only logs can tell the time, and none has a txn{}", self.log_hint()))?;
        let ahead = self.snapshots.iter().find(|file| file.zxid > last.zxid && file.zxid.counter() > 0);
        if let Some(file) = ahead {
            bail!("the logs end at {}, before {:?} and before that time", text::time(last.time), file.path);
        }
        ensure!(
            last.time == time,
            "the logs end before that time, at {} with {}; for that last state, leave out --to-time",
            text::time(last.time),
            last.zxid
        );
        Ok(last.zxid)
    }

    /// The highest epoch that any file in the directories shows, including files that the user did not
    /// select.
    pub fn last_epoch(&self) -> Result<Epoch> {
        Ok(self.last_zxid()?.epoch().max(self.files.recorded_epoch()?.unwrap_or_default()))
    }

    fn last_zxid(&self) -> Result<Zxid> {
        let snapshots = self.files.snapshots()?;
        let logs = self.files.logs()?;
        let mut last = snapshots.iter().chain(&logs).map(|file| file.zxid).max().unwrap_or_default();
        if let Some(log) = logs.last()
            && let Ok(records) = LogReader::new(&log.path, &self.files.read(&log.path)?)
        {
            last = records.map(|record| record.zxid).fold(last, Zxid::max);
        }
        Ok(last)
    }
}

impl LoadedTree {
    pub fn of_snapshot(Snapshot { mut tree, digest, .. }: Snapshot, path: &Path) -> Result<Self> {
        tree.finish_replay().with_context(|| format!("{path:?} cannot be used without the logs after it"))?;
        let fuzzy_until =
            digest.map(|stored| stored.zxid).filter(|zxid| *zxid > tree.zxid()).max(later_change(&tree));
        let differs = fuzzy_until.is_none() && digest.is_some_and(|stored| stored.digest != tree.digest());
        Ok(Self {
            tree,
            snapshot: Some(path.into()),
            replayed_txns: 0,
            digest_mismatches: differs.into(),
            fuzzy_until,
        })
    }
}

/// The highest zxid in any znode's Stat, if it is above the tree's zxid. A fuzzy snapshot causes that.
fn later_change(tree: &Tree) -> Option<Zxid> {
    // The membership is written without a txn.
    let stats = tree.subtree("/").filter(|node| node.path() != path::CONFIG).map(|node| node.stat());
    stats.map(|stat| stat.mzxid.max(stat.pzxid)).max().filter(|zxid| *zxid > tree.zxid())
}
