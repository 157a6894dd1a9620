//! Why the files cannot be used.

use std::io;
use std::path::{Path, PathBuf};

use proto::Zxid;

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("the directory {0:?} is in use by another ringkeeper")]
    InUse(PathBuf),
    #[error("the directory {0:?} is missing and datadir.autocreate is false: create it")]
    MissingDirectory(PathBuf),
    #[error("{0:?} is in the wrong directory: check that dataDir and dataLogDir are not swapped")]
    Misplaced(PathBuf),
    #[error("{0:?} should hold an epoch, as one decimal number")]
    BadEpoch(PathBuf),
    #[error(
        "the logs were in {was:?}, but dataLogDir is now {now:?}, which lacks them: correct dataLogDir, or move \
         the logs there. If they are gone for good, run `ringkeeper repair refill` on a member of an ensemble, \
         or `ringkeeper repair overrule` on a standalone server"
    )]
    LogDirChanged { was: String, now: String },
    #[error(
        "there are logs, such as {log:?}, but no snapshot in {dir:?}: check dataDir, and that its disk is mounted. \
         If ZooKeeper 3.4 wrote the logs, set snapshot.trust.empty=true. If a member's dataDir is gone for good, \
         run `ringkeeper repair refill`"
    )]
    NoSnapshot { log: PathBuf, dir: PathBuf },
    #[error(
        "this server has lost data: {0}. Nothing has been changed. Check that the disks are mounted, or put the \
         files back. To go on without the missing writes, run `ringkeeper repair overrule`"
    )]
    Lost(String),
    #[error(transparent)]
    Damage(#[from] Damage),
}

/// The files can be read, but do not hold a whole history.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    /// In a compressed snapshot, the offset counts uncompressed bytes.
    #[error("{path:?} is damaged at offset {offset}: {reason}")]
    Corrupt { path: PathBuf, offset: u64, reason: String },
    #[error("{path:?} is cut short at offset {offset}")]
    Unfinished { path: PathBuf, offset: u64 },
    #[error("txns are missing before offset {offset} of {path:?}: zxid {found} comes after {after}")]
    Gap { path: PathBuf, offset: u64, after: Zxid, found: Zxid },
    #[error("there are logs, such as {0:?}, but no snapshot")]
    NoSnapshot(PathBuf),
    #[error("{0:?} holds no history, and nothing shows that this member is new")]
    NoHistory(PathBuf),
    #[error("the history reached zxid {had}, but the snapshots and the logs in {dir:?} end at {found}")]
    Missing { dir: PathBuf, found: Zxid, had: Zxid },
    #[error("the newest log, {0:?}, is missing")]
    LogGone(PathBuf),
    #[error("{0:?} has none of the logs that must have been written")]
    NoLogs(PathBuf),
    #[error("from zxid {zxid} on, the tree does not match the digests in the logs")]
    Digest { zxid: Zxid },
    #[error("it began to copy the leader's history, and has not finished")]
    Refilling,
    #[error("it was told to give up its history for the leader's")]
    RefillRequested,
}

impl StorageError {
    pub(super) fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}

impl Damage {
    pub(super) fn corrupt(path: &Path, offset: usize, reason: impl ToString) -> Self {
        Self::Corrupt { path: path.into(), offset: offset as u64, reason: reason.to_string() }
    }
}

pub(super) type Result<T, E = StorageError> = std::result::Result<T, E>;

pub(super) trait IoContext<T> {
    /// Names the operation that failed, and its file.
    fn io_context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn io_context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| StorageError::Io { action, path: path.into(), cause })
    }
}
