//! The lock on a server's directory, and the only place that maps a file.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::{Advice, Mmap};
use rustix::fs::{Access, FlockOperation, Mode, OFlags};
use storage::LockedDir;

use crate::spare_descriptors::open_or_wait;

/// An open directory with an exclusive `flock`.
pub(super) struct FlockedDir(Arc<File>);

struct MappedFile {
    map: Mmap,
    _lock: Arc<File>,
}

impl FlockedDir {
    pub fn lock(dir: &Path) -> io::Result<Self> {
        rustix::fs::access(dir, Access::WRITE_OK | Access::EXEC_OK)?;
        let handle = File::open(dir)?;
        rustix::fs::flock(&handle, FlockOperation::NonBlockingLockExclusive)?;
        Ok(Self(Arc::new(handle)))
    }
}

impl LockedDir for FlockedDir {
    fn map(&self, name: &OsStr) -> io::Result<Bytes> {
        assert_eq!(Path::new(name).file_name(), Some(name), "the file must be in the locked directory");
        let open =
            || Ok(rustix::fs::openat(&*self.0, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?);
        let file = File::from(open_or_wait(open)?);
        // SAFETY: a mapped file must not change. The mapping holds the directory's lock, which keeps other
        // ringkeepers out, and storage changes no file that it has mapped.
        let map = unsafe { Mmap::map(&file) }?;
        // An unreadable sector is an error here, but would be SIGBUS later. Linux can tell from 5.14.
        match map.advise(Advice::PopulateRead) {
            Err(error) if !map.is_empty() && error.kind() != io::ErrorKind::InvalidInput => Err(error),
            _ => Ok(Bytes::from_owner(MappedFile { map, _lock: self.0.clone() })),
        }
    }
}

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        &self.map
    }
}
