//! Reading and updating `ringkeeper.progress`.

use proto::{HistoryId, Zxid};

use super::disk::{Access, SECTOR};
use super::error::Result;
use super::files::{Files, PROGRESS};
use super::progress_record::ProgressRecord;

/// So that the record fits a sector, which a power cut leaves whole.
const PATH_BYTES_MAX: usize = 400;

/// What a server has recorded of its logs, for tools that may have been given only a part of its files.
pub struct RecordedHistory {
    pub committed: Zxid,
    pub has_logs: bool,
    pub log_dir: String,
    pub id: HistoryId,
}

impl Files {
    /// `None` for ZooKeeper's files, and for backups.
    pub fn recorded_history(&self) -> Result<Option<RecordedHistory>> {
        Ok(self.read_progress()?.map(|ProgressRecord { committed, newest_log, log_dir, history, .. }| {
            RecordedHistory { committed, has_logs: newest_log.is_some(), log_dir, id: history }
        }))
    }

    pub(super) fn read_progress(&self) -> Result<Option<ProgressRecord>> {
        let path = self.snapshot_dir.join(PROGRESS);
        if !self.exists(&path)? {
            return Ok(None);
        }
        let progress = self.read_copy(&path)?.chunks(SECTOR).find_map(ProgressRecord::from_sector);
        if progress.is_none() {
            tracing::warn!(
                "both copies in {path:?} are damaged, so a missing end of the log would go unnoticed"
            );
        }
        Ok(progress)
    }

    pub(super) fn write_progress(&self, progress: ProgressRecord) -> Result<()> {
        self.progress.set(Some(progress));
        self.update_progress(|_| {})
    }

    /// Durably, unless there is no record to change.
    pub(super) fn update_progress(&self, change: impl FnOnce(&mut ProgressRecord)) -> Result<()> {
        let create = |bytes: &[u8]| self.replace(PROGRESS, bytes, Access::Cached);
        self.progress.update(&self.snapshot_dir.join(PROGRESS), change, create)
    }

    /// `dataLogDir`, or the end of a very long one.
    pub(super) fn log_dir_name(&self) -> String {
        let path = self.disk.absolute(&self.settings.log_dir).unwrap_or_default();
        let name = path.components().collect::<std::path::PathBuf>().display().to_string();
        name[name.ceil_char_boundary(name.len().saturating_sub(PATH_BYTES_MAX))..].to_owned()
    }
}
