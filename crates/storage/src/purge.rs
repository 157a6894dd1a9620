//! A purge that an operator asks for: of a running server's files, or of a stopped one's.

use std::sync::Arc;

use super::error::Result;
use super::files::{Files, PurgedFile, REFILLING, SETTING_ASIDE};
use super::paced_writer::CancelFlag;
use super::{Disk, Settings};

pub(super) const HAS_LOST_DATA: &str =
    "this server has lost data, and its old files may be the only copies; see `ringkeeper doctor`";

/// How far the latest purge that an operator asked for has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ManualPurge {
    Waiting { keep: usize },
    Running,
    Done(Vec<PurgedFile>),
    Failed(String),
}

/// Keeps `keep` snapshots. Gives `Done`, or `Failed` if the server has lost data. It is an error if a
/// ringkeeper holds the directories.
pub fn purge_stopped(disk: Arc<dyn Disk>, settings: Settings, keep: usize) -> Result<ManualPurge> {
    let files = Files::new(disk, Settings { recent_txns: 0, ..settings });
    // Loading takes long, and a server cannot start under the lock.
    let has_loss = files.examine()?.loss.is_some();
    files.lock_existing_dirs()?;
    if has_loss || files.has_marker(REFILLING)? || files.has_marker(SETTING_ASIDE)? {
        return Ok(ManualPurge::Failed(HAS_LOST_DATA.into()));
    }
    files.purge(keep, &CancelFlag::default()).map(ManualPurge::Done)
}

impl Files {
    pub(super) fn purge_manually(&self, keep: usize, cancel: &CancelFlag) -> ManualPurge {
        match self.purge(keep, cancel) {
            Ok(removed) if removed.is_empty() && cancel.is_set() => {
                ManualPurge::Failed("the server is stopping, or syncing with its leader; try again".into())
            }
            Ok(removed) => ManualPurge::Done(removed),
            Err(error) => ManualPurge::Failed(error.to_string()),
        }
    }
}
