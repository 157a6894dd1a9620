//! Reading and updating `ringkeeper.progress`.

use super::disk::{Access, SECTOR};
use super::error::{IoContext, Result};
use super::files::{Files, PROGRESS};
use super::progress_record::{ProgressFile, ProgressRecord};

/// So that the record fits a sector, which a power cut leaves whole.
const PATH_BYTES_MAX: usize = 400;

impl Files {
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

    /// Sets the record that later updates start from. Writes nothing.
    pub(super) fn set_progress(&self, progress: Option<ProgressRecord>) {
        self.progress.lock().expect("a panic ends the process").state = progress;
    }

    pub(super) fn write_progress(&self, progress: ProgressRecord) -> Result<()> {
        self.set_progress(Some(progress));
        self.update_progress(|_| {})
    }

    pub(super) fn progress(&self) -> Option<ProgressRecord> {
        self.progress.lock().expect("a panic ends the process").state.clone()
    }

    /// Durably, unless there is no record to change.
    pub(super) fn update_progress(&self, change: impl FnOnce(&mut ProgressRecord)) -> Result<()> {
        let ProgressFile { state, file } = &mut *self.progress.lock().expect("a panic ends the process");
        let Some(progress) = state else { return Ok(()) };
        change(progress);
        // Twice, so that one damaged sector loses nothing.
        let copies = progress.encode().repeat(2);
        match file {
            Some(file) => {
                file.write_at(&copies, 0, true).io_context("write to", &self.snapshot_dir.join(PROGRESS))
            }
            None => self.replace(PROGRESS, &copies, Access::Cached).map(|written| *file = Some(written)),
        }
    }

    /// `dataLogDir`, or the end of a very long one.
    pub(super) fn log_dir_name(&self) -> String {
        let path = std::path::absolute(&self.settings.log_dir).unwrap_or_default();
        let name = path.components().collect::<std::path::PathBuf>().display().to_string();
        name[name.ceil_char_boundary(name.len().saturating_sub(PATH_BYTES_MAX))..].to_owned()
    }
}
