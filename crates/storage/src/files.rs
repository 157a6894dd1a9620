//! The two directories, and the names in them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use proto::{Epoch, Zxid};

use super::disk::{Access, Disk, DiskFile, HeldFile, LockedDir, Metadata};
use super::error::{IoContext, Result, StorageError};
use super::progress_record::ProgressFile;
use super::{Compression, Settings};

// ZooKeeper loads whatever begins `log.` or `snapshot.`, and ignores the rest.
pub(super) const ACCEPTED_EPOCH: &str = "acceptedEpoch";
pub(super) const CURRENT_EPOCH: &str = "currentEpoch";
/// The member is to give up the history in its files for the leader's.
pub(super) const SETTING_ASIDE: &str = "ringkeeper.setting-aside";
/// The member may have acknowledged more than its files hold.
pub(super) const REFILLING: &str = "ringkeeper.refilling";
pub(super) const PROGRESS: &str = "ringkeeper.progress";
pub(super) const PASSWORDS: &str = "ringkeeper.passwords";
pub(super) const SNAPSHOT_DRAFT: &str = "ringkeeper.snapshot.tmp";
pub(super) const LOG_DRAFT: &str = "ringkeeper.log.tmp";
pub(super) const SPARE_LOG: &str = "ringkeeper.spare";

/// The kernel releases the files of a killed server a little late.
const LOCK_ATTEMPTS: u32 = 100;
const LOCK_INTERVAL: Duration = Duration::from_millis(20);

/// A log, named by its first record, or a snapshot, named by its last txn.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HistoryFile {
    pub zxid: Zxid,
    pub path: PathBuf,
}

/// What [`Files::captured`] has found. Both lists are oldest first.
pub(super) struct Capture {
    pub snapshots: Vec<HistoryFile>,
    pub logs: Vec<HistoryFile>,
    pub held: BTreeMap<PathBuf, HeldFile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PurgedFile {
    pub path: PathBuf,
    pub modified: SystemTime,
}

/// One server's files.
pub struct Files {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) settings: Settings,
    pub(super) snapshot_dir: PathBuf,
    pub(super) log_dir: PathBuf,
    pub(super) progress: ProgressFile,
    /// What the names of the snapshots and logs begin with.
    prefix: String,
    /// A server makes its directories only once it has found nothing wrong.
    may_lack_dirs: bool,
    /// The directories that this process holds, by each of their names. Empty in a tool that only reads.
    locks: Arc<Mutex<BTreeMap<PathBuf, Arc<dyn LockedDir>>>>,
    capture: Option<Capture>,
}

impl Files {
    /// Touches nothing, and takes no lock.
    pub fn new(disk: Arc<dyn Disk>, settings: Settings) -> Self {
        let snapshot_dir = settings.data_dir.join("version-2");
        let log_dir = settings.log_dir.join("version-2");
        Self { may_lack_dirs: true, ..Self::in_dirs(disk, settings, snapshot_dir, log_dir) }
    }

    /// For files that need not lie in a `version-2`, such as backups.
    pub fn in_dirs(disk: Arc<dyn Disk>, settings: Settings, snapshot_dir: PathBuf, log_dir: PathBuf) -> Self {
        let (progress, prefix, locks) = Default::default();
        Self {
            disk,
            settings,
            snapshot_dir,
            log_dir,
            progress,
            prefix,
            may_lack_dirs: false,
            locks,
            capture: None,
        }
    }

    pub(super) fn with_capture(self, capture: Capture) -> Self {
        Self { capture: Some(capture), ..self }
    }

    pub(super) fn with_prefix(&self, prefix: String) -> Self {
        let (snapshot_dir, log_dir) = (self.snapshot_dir.clone(), self.log_dir.clone());
        Self {
            prefix,
            may_lack_dirs: self.may_lack_dirs,
            locks: self.locks.clone(),
            ..Self::in_dirs(self.disk.clone(), self.settings.clone(), snapshot_dir, log_dir)
        }
    }

    /// The highest epoch in the epoch files.
    pub fn recorded_epoch(&self) -> Result<Option<Epoch>> {
        Ok(self.read_epoch(ACCEPTED_EPOCH)?.max(self.read_epoch(CURRENT_EPOCH)?))
    }

    /// Oldest first.
    pub fn logs(&self) -> Result<Vec<HistoryFile>> {
        match &self.capture {
            Some(capture) => Ok(capture.logs.clone()),
            None => self.history_files(&self.log_dir, "log"),
        }
    }

    /// Oldest first.
    pub fn snapshots(&self) -> Result<Vec<HistoryFile>> {
        match &self.capture {
            Some(capture) => Ok(capture.snapshots.clone()),
            None => self.history_files(&self.snapshot_dir, "snapshot"),
        }
    }

    fn history_files(&self, dir: &Path, kind: &str) -> Result<Vec<HistoryFile>> {
        let parse = |name: &String| {
            let digits =
                name.strip_prefix(&self.prefix)?.strip_prefix(kind)?.strip_prefix('.')?.split('.').next()?;
            Some(HistoryFile { zxid: Zxid::from_hex(digits)?, path: dir.join(name) })
        };
        let mut files: Vec<_> = self.list(dir)?.iter().filter_map(parse).collect();
        files.sort();
        Ok(files)
    }

    pub(super) fn log_path(&self, first: Zxid) -> PathBuf {
        self.log_dir.join(format!("log.{:x}", first.0))
    }

    pub(super) fn snapshot_path(&self, zxid: Zxid, compression: Compression) -> PathBuf {
        self.snapshot_dir.join(format!("snapshot.{:x}{}", zxid.0, compression.suffix()))
    }

    pub(super) fn initialize_path(&self) -> PathBuf {
        self.settings.log_dir.join("initialize")
    }

    /// Those of the two that exist, each once.
    pub(super) fn distinct_dirs(&self) -> Result<Vec<&Path>> {
        let mut dirs = Vec::new();
        for dir in [&self.snapshot_dir, &self.log_dir] {
            if self.exists(dir)? {
                dirs.push(dir.as_path());
            }
        }
        if dirs.len() == 2 && self.disk.is_same_dir(dirs[0], dirs[1]).io_context("examine", &self.log_dir)? {
            dirs.pop();
        }
        Ok(dirs)
    }

    /// Whether both exist and are the same directory.
    fn has_one_dir(&self) -> Result<bool> {
        Ok(self.exists(&self.snapshot_dir)?
            && self.exists(&self.log_dir)?
            && self.distinct_dirs()?.len() == 1)
    }

    pub(super) fn lock_existing_dirs(&self) -> Result<()> {
        for dir in [&self.snapshot_dir, &self.log_dir] {
            if !self.settings.datadir_autocreate && !self.exists(dir)? {
                return Err(StorageError::MissingDirectory(dir.into()));
            }
        }
        let mut locks = self.locks.lock().expect("a panic ends the process");
        for dir in self.distinct_dirs()? {
            if !locks.contains_key(dir) {
                locks.insert(dir.into(), self.lock(dir)?);
            }
        }
        // One directory under two names has one lock.
        if self.has_one_dir()?
            && let Some(lock) = locks.get(&self.snapshot_dir).cloned()
        {
            locks.insert(self.log_dir.clone(), lock);
        }
        Ok(())
    }

    /// Makes, locks and flushes both. A killed server may have left changes that only the cache holds.
    pub(super) fn prepare_dirs(&self) -> Result<()> {
        self.lock_existing_dirs()?;
        self.create_dirs(&self.snapshot_dir)?;
        self.create_dirs(&self.log_dir)?;
        self.lock_existing_dirs()?;
        self.distinct_dirs()?.into_iter().try_for_each(|dir| self.sync_dir(dir))
    }

    pub(super) fn refuse_misplaced(&self) -> Result<()> {
        if self.has_one_dir()? {
            return Ok(());
        }
        let mut misplaced = self.history_files(&self.snapshot_dir, "log")?;
        misplaced.extend(self.history_files(&self.log_dir, "snapshot")?);
        misplaced.pop().map_or(Ok(()), |file| Err(StorageError::Misplaced(file.path)))
    }

    fn lock(&self, dir: &Path) -> Result<Arc<dyn LockedDir>> {
        for _ in 0..LOCK_ATTEMPTS {
            match self.disk.lock_dir(dir) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.disk.pause(LOCK_INTERVAL),
                result => return result.io_context("write to the directory", dir),
            }
        }
        Err(StorageError::InUse(dir.into()))
    }

    fn create_dirs(&self, dir: &Path) -> Result<()> {
        if self.exists(dir)? {
            // A killed server may have made it without flushing it. Not so if its parent is closed
            // to us, or on a file system that cannot be flushed.
            use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
            return match self.disk.sync_dir(parent(dir)) {
                Err(error)
                    if matches!(error.kind(), PermissionDenied | InvalidInput | ReadOnlyFilesystem) =>
                {
                    Ok(())
                }
                result => result.io_context("flush", parent(dir)),
            };
        }
        self.create_dirs(parent(dir))?;
        self.disk.create_dir(dir).io_context("create the directory", dir)?;
        self.sync_dir(parent(dir))
    }

    pub(super) fn read_epoch(&self, name: &str) -> Result<Option<Epoch>> {
        let path = self.snapshot_dir.join(name);
        if !self.exists(&path)? {
            return Ok(None);
        }
        let epoch = String::from_utf8_lossy(&self.read(&path)?).trim().parse();
        epoch.map(|epoch| Some(Epoch(epoch))).map_err(|_| StorageError::BadEpoch(path))
    }

    pub(super) fn write_epoch(&self, name: &str, epoch: Epoch) -> Result<()> {
        self.replace(name, epoch.to_string().as_bytes(), Access::Cached).map(drop)
    }

    /// Replaces a file among the snapshots, whole and durably.
    pub(super) fn replace(&self, name: &str, bytes: &[u8], access: Access) -> Result<Arc<dyn DiskFile>> {
        let draft =
            self.snapshot_dir.join(format!("ringkeeper.{}.tmp", name.trim_start_matches("ringkeeper.")));
        let file = self.write_whole(&draft, &[bytes], access)?;
        self.rename(&draft, &self.snapshot_dir.join(name)).map(|()| file)
    }

    /// The content is durable afterwards, but not yet the name.
    pub(super) fn write_whole(
        &self,
        path: &Path,
        pieces: &[&[u8]],
        access: Access,
    ) -> Result<Arc<dyn DiskFile>> {
        let (file, mut offset) = (self.disk.create(path, access).io_context("create", path)?, 0);
        for piece in pieces {
            file.write_at(piece, offset, false).io_context("write to", path)?;
            offset += piece.len() as u64;
        }
        file.sync().io_context("flush", path).map(|()| file)
    }

    pub(super) fn has_marker(&self, name: &str) -> Result<bool> {
        self.exists(&self.snapshot_dir.join(name))
    }

    /// A marker is empty, so that a full disk is likely to take it.
    pub(super) fn set_marker(&self, name: &str) -> Result<()> {
        let path = self.snapshot_dir.join(name);
        self.disk.create(&path, Access::Cached).and_then(|file| file.sync()).io_context("create", &path)?;
        self.sync_dir(&self.snapshot_dir)
    }

    pub(super) fn exists(&self, path: &Path) -> Result<bool> {
        self.disk.exists(path).io_context("look for", path)
    }

    pub(super) fn list(&self, dir: &Path) -> Result<Vec<String>> {
        match self.disk.list(dir) {
            Err(error) if self.may_lack_dirs && error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            result => result.io_context("list", dir),
        }
    }

    pub(super) fn metadata(&self, path: &Path) -> Result<Metadata> {
        self.disk.metadata(path).io_context("examine", path)
    }

    /// For a file that may change while the bytes are in use.
    pub(super) fn read_copy(&self, path: &Path) -> Result<Bytes> {
        let held = self.capture.as_ref().and_then(|capture| capture.held.get(path));
        held.map_or_else(|| self.disk.read(path), |read| read()).io_context("read", path)
    }

    pub(super) fn is_locked(&self, dir: &Path) -> bool {
        self.locks.lock().expect("a panic ends the process").contains_key(dir)
    }

    /// The whole file: mapped if this process holds its directory, and copied if a server elsewhere may.
    pub fn read(&self, path: &Path) -> Result<Bytes> {
        let lock = self.locks.lock().expect("a panic ends the process").get(parent(path)).cloned();
        match lock.zip(path.file_name()) {
            Some((dir, name)) => dir.map(name).io_context("read", path),
            None => self.read_copy(path),
        }
    }

    pub(super) fn truncate_and_sync(&self, path: &Path, len: Option<usize>) -> Result<()> {
        self.disk.truncate_and_sync(path, len.map(|len| len as u64)).io_context("flush", path)
    }

    pub(super) fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.disk.sync_dir(dir).io_context("flush", dir)
    }

    /// Durably.
    pub(super) fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.disk.rename(from, to).io_context("rename", from)?;
        self.sync_dir(parent(to))
    }

    /// Durably. The file need not exist.
    pub(super) fn remove(&self, path: &Path) -> Result<()> {
        match self.disk.remove(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.io_context("remove", path).and_then(|()| self.sync_dir(parent(path))),
        }
    }

    /// Durably, but in no particular order.
    pub(super) fn remove_all<'a>(&self, files: impl IntoIterator<Item = &'a HistoryFile>) -> Result<()> {
        let mut dir = None;
        for file in files {
            self.disk.remove(&file.path).io_context("remove", &file.path)?;
            dir = Some(parent(&file.path));
        }
        dir.map_or(Ok(()), |dir| self.sync_dir(dir))
    }
}

pub(super) fn parent(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if parent.as_os_str().is_empty() => Path::new("."),
        parent => parent.unwrap_or(path),
    }
}
