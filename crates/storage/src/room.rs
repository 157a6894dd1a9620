//! Keeping the disks from filling: when space runs short, the oldest history goes first.

use std::path::Path;

use super::error::{IoContext, Result};
use super::files::{Files, HistoryFile};
use super::paced_writer::CancelFlag;
use super::snapshot::is_sealed;

/// The log in use, its spare, and one that is written while room is being made.
const LOGS_IN_RESERVE: u64 = 3;
/// The next snapshot, which may be larger than the last.
const SNAPSHOTS_IN_RESERVE: u64 = 2;
/// On a large disk the reserve is this part of what the history could take, up to the limit.
const RESERVE_PART: u64 = 10;
const RESERVE_PART_MAX: u64 = 10 << 30;

#[derive(Default)]
pub(super) struct RoomMade {
    pub files_purged: usize,
    /// Space is still short, and only a new snapshot would supersede more logs.
    pub needs_snapshot: bool,
}

impl Files {
    /// Keeps at least one sound snapshot, and all logs after it.
    pub(super) fn make_room(&self, cancel: &CancelFlag) -> Result<RoomMade> {
        let mut made = RoomMade::default();
        for snapshot in self.snapshots()? {
            if cancel.is_set() || !self.is_short()? {
                return Ok(made);
            }
            if self.superseded_by(&snapshot)?.is_empty()
                || !is_sealed(&snapshot.path, &self.read(&snapshot.path)?)
            {
                continue;
            }
            let count = self.purge_before(&snapshot, true)?.len();
            tracing::warn!(
                "disk space is short, so {count} files with the history before zxid {} were purged",
                snapshot.zxid
            );
            made.files_purged += count;
        }
        made.needs_snapshot = self.is_short()? && self.is_early_snapshot_due()?;
        Ok(made)
    }

    fn is_short(&self) -> Result<bool> {
        let for_logs = LOGS_IN_RESERVE * self.settings.log_capacity();
        let for_snapshots = SNAPSHOTS_IN_RESERVE * self.newest_snapshot_len()?;
        let (logs, snapshots) = (self.logs()?, self.snapshots()?);
        Ok(if self.has_one_file_system()? {
            self.lacks(&self.log_dir, for_logs + for_snapshots, &[logs, snapshots].concat())?
        } else {
            self.lacks(&self.log_dir, for_logs, &logs)?
                || self.lacks(&self.snapshot_dir, for_snapshots, &snapshots)?
        })
    }

    /// Once it frees more than it writes, or else at the last moment at which it fits.
    fn is_early_snapshot_due(&self) -> Result<bool> {
        let (logs, log_len, snapshot_len) =
            (self.logs()?, self.settings.log_capacity(), self.newest_snapshot_len()?);
        let freed = self.total_len(&logs[..logs.len().saturating_sub(1)])?;
        let shared = u64::from(self.has_one_file_system()?);
        let is_urgent = self.free_bytes(&self.log_dir)? < LOGS_IN_RESERVE * log_len + shared * snapshot_len;
        let fits = self.free_bytes(&self.snapshot_dir)? > snapshot_len + shared * log_len;
        Ok(fits && (freed > snapshot_len || freed > 0 && is_urgent))
    }

    fn has_one_file_system(&self) -> Result<bool> {
        self.disk.is_same_file_system(&self.snapshot_dir, &self.log_dir).io_context("examine", &self.log_dir)
    }

    fn free_bytes(&self, dir: &Path) -> Result<u64> {
        self.disk.free_bytes(dir).io_context("measure", dir)
    }

    fn lacks(&self, dir: &Path, least: u64, history: &[HistoryFile]) -> Result<bool> {
        let free = self.free_bytes(dir)?;
        // Most checks end here, and need not look at each file.
        if free >= least.max(RESERVE_PART_MAX) {
            return Ok(false);
        }
        Ok(free < least.max((free + self.total_len(history)?) / RESERVE_PART))
    }

    fn newest_snapshot_len(&self) -> Result<u64> {
        self.total_len(self.snapshots()?.last().cloned().as_slice())
    }

    fn total_len(&self, files: &[HistoryFile]) -> Result<u64> {
        files.iter().map(|file| Ok(self.metadata(&file.path)?.len)).sum()
    }
}
