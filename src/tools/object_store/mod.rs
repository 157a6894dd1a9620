//! Where a continuous backup is kept: named objects, each written whole, in a folder or a bucket.

mod folder;
mod s3;

use std::fmt;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};

use self::folder::Folder;
use self::s3::S3Prefix;
pub use self::s3::{S3Options, Unavailable};

pub enum ObjectStore {
    Folder(Folder),
    S3(Box<S3Prefix>),
}

/// So that a mistyped scheme does not become the name of a folder.
pub fn is_url(place: &Path) -> bool {
    place.to_string_lossy().split_once(":/").is_some_and(|(scheme, _)| !scheme.contains('/'))
}

impl ObjectStore {
    /// Touches nothing.
    pub fn open(place: &Path, s3: &S3Options) -> Result<Self> {
        Ok(match is_url(place) {
            true => Self::S3(S3Prefix::new(&place.to_string_lossy(), s3)?.into()),
            false => Self::Folder(Folder::new(place)),
        })
    }

    /// Each object's name and length.
    pub fn list(&self) -> Result<Vec<(String, u64)>> {
        match self {
            Self::Folder(folder) => folder.list(),
            Self::S3(prefix) => prefix.list(),
        }
        .with_context(|| format!("cannot list {self}"))
    }

    pub fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match self {
            Self::Folder(folder) => folder.get(name),
            Self::S3(prefix) => prefix.get(name),
        }
        .with_context(|| format!("cannot read {name} in {self}"))
    }

    /// The object appears whole and durable, or not at all. It does not if `content` fails.
    pub fn put(&self, name: &str, mut content: impl Read) -> Result<()> {
        match self {
            Self::Folder(folder) => folder.put(name, &mut content),
            Self::S3(prefix) => prefix.put(name, &mut content),
        }
        .with_context(|| format!("cannot write {name} to {self}"))
    }

    /// The object need not exist.
    pub fn delete(&self, name: &str) -> Result<()> {
        match self {
            Self::Folder(folder) => folder.delete(name),
            Self::S3(prefix) => prefix.delete(name),
        }
        .with_context(|| format!("cannot delete {name} in {self}"))
    }
}

impl fmt::Display for ObjectStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => write!(f, "{:?}", folder.path),
            Self::S3(prefix) => write!(f, "{:?}", prefix.url),
        }
    }
}
