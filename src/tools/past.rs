//! The tree as of a zxid or a time, from a server's files or from any kind of backup.

use std::path::Path;

use anyhow::{Result, ensure};
use proto::Epoch;

use super::archive::{Archive, LoadedTree, StopAt};
use super::continuous::ContinuousBackup;
use super::object_store;
use super::object_store::{ObjectStore, S3Options};

pub enum Past {
    Files(Box<Archive>),
    Backup(Box<ContinuousBackup>),
}

impl Past {
    /// `source` is a dataDir, a folder, one snapshot, or `s3://bucket/prefix`.
    pub fn open(source: &Path, log_dir: Option<&Path>, s3: &S3Options) -> Result<Self> {
        if !object_store::is_url(source) && !ContinuousBackup::is_in(source) {
            return Ok(Self::Files(Archive::open(source, log_dir)?.into()));
        }
        ensure!(log_dir.is_none(), "a continuous backup has its own logs; leave out --log-dir");
        Ok(Self::Backup(ContinuousBackup::open(ObjectStore::open(source, s3)?)?.into()))
    }

    /// The exact state, or an error that says what is missing.
    pub fn state_at(&self, stop_at: StopAt) -> Result<LoadedTree> {
        match self {
            Self::Files(archive) => archive.require_logs(stop_at).and_then(|()| archive.state_at(stop_at)),
            Self::Backup(backup) => backup.state_at(stop_at),
        }
    }

    /// The highest epoch anywhere in the source.
    pub fn last_epoch(&self) -> Result<Epoch> {
        match self {
            Self::Files(archive) => archive.last_epoch(),
            Self::Backup(backup) => backup.last_epoch(),
        }
    }
}
