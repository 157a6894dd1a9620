//! Objects as files, which only their owner can read.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Result;

const LOCK: &str = "backup.lock";
const DRAFT_PREFIX: &str = "backup.draft-";

pub struct Folder {
    pub(super) path: PathBuf,
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Folder {
    pub(super) fn new(path: &Path) -> Self {
        Self { path: path.into() }
    }

    /// Makes the folder, and keeps other writers out while the file is open. `None` if another has it.
    pub fn lock(&self) -> Result<Option<File>> {
        let path = std::path::absolute(&self.path)?;
        let made = path.ancestors().take_while(|dir| !dir.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        path.ancestors().skip(1).take(made).try_for_each(|parent| File::open(parent)?.sync_all())?;
        let lock = File::options().append(true).create(true).mode(0o600).open(path.join(LOCK))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let mut drafts = self.list()?.into_iter().filter(|(name, _)| name.starts_with(DRAFT_PREFIX));
        drafts.try_for_each(|(name, _)| self.delete(&name)).map(|()| Some(lock))
    }

    pub(super) fn list(&self) -> Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for entry in unless_missing(fs::read_dir(&self.path))?.into_iter().flatten() {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            files.extend(unless_missing(entry.metadata())?.map(|found| (name, found.len())));
        }
        Ok(files)
    }

    pub(super) fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(unless_missing(fs::read(self.path.join(name)))?)
    }

    pub(super) fn put(&self, name: &str, content: &mut dyn Read) -> Result<()> {
        // The cause alone: the draft's random name would make each failure look like a new one.
        let draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(&self.path);
        let mut draft = draft.map_err(|error| io::Error::from(error.kind()))?;
        io::copy(content, draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        draft.persist(self.path.join(name))?;
        Ok(File::open(&self.path)?.sync_all()?)
    }

    pub(super) fn delete(&self, name: &str) -> Result<()> {
        Ok(unless_missing(fs::remove_file(self.path.join(name))).map(drop)?)
    }
}
