//! The file operations that storage needs, so that tests can replace the disk.

use std::ffi::OsStr;
use std::io;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use state::tree::serialize::Task;

/// The unit that a power cut leaves either as it was or as it was written.
pub(super) const SECTOR: usize = 512;

/// A directory that no other ringkeeper may write to. Only the holder of this lock can map a file: a mapped
/// file that somebody else shortened would end the process with SIGBUS.
pub trait LockedDir: Send + Sync {
    /// The whole of a file in this directory, without copying it. The lock is held for as long as the bytes
    /// live, and the caller must not write to the file or shorten it meanwhile.
    fn map(&self, name: &OsStr) -> io::Result<Bytes>;
}

/// Reads a file as far as it reached when it was opened, whatever has become of its name.
pub type HeldFile = Box<dyn Fn() -> io::Result<Bytes> + Send + Sync>;

/// The time of a thread that works on files. By default, none passes.
pub trait Timing {
    /// A monotonic clock. It starts anywhere.
    fn now(&self) -> Duration {
        Duration::ZERO
    }
    /// Leaves the device to others for a while.
    fn pause(&self, _time: Duration) {}
    /// Lets any thread that waits for the caller's core go first.
    fn yield_core(&self) {}
}

/// Every call blocks. A change to a directory is durable only after [`Disk::sync_dir`].
pub trait Disk: Timing + Send + Sync {
    fn exists(&self, path: &Path) -> io::Result<bool>;
    /// Resolves a relative path against the working directory.
    fn absolute(&self, path: &Path) -> io::Result<PathBuf>;
    /// The parent must exist.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    fn is_same_dir(&self, one: &Path, other: &Path) -> io::Result<bool>;
    fn is_same_file_system(&self, one: &Path, other: &Path) -> io::Result<bool>;
    /// Fails if the directory cannot be written, and with `WouldBlock` if somebody holds it.
    fn lock_dir(&self, dir: &Path) -> io::Result<Arc<dyn LockedDir>>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn free_bytes(&self, dir: &Path) -> io::Result<u64>;
    /// A copy of the whole file, which may be changing.
    fn read(&self, path: &Path) -> io::Result<Bytes>;
    /// `None` if no more files can be kept open.
    fn hold(&self, path: &Path) -> io::Result<Option<HeldFile>>;
    fn metadata(&self, path: &Path) -> io::Result<Metadata>;
    /// Makes an empty file, or empties the one that is there.
    fn create(&self, path: &Path, access: Access) -> io::Result<Arc<dyn DiskFile>>;
    /// Flushes a file that is not open, first truncating it to `len` if that is given.
    fn truncate_and_sync(&self, path: &Path, len: Option<u64>) -> io::Result<()>;
    /// Within one directory. Replaces `to` atomically.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Returns once it has run every task, on as many cores as the caller may use. The first is the longest.
    fn run_all(&self, tasks: Vec<Task<'_>>);
}

#[derive(Clone, Copy, Debug)]
pub struct Metadata {
    pub len: u64,
    pub modified: SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Cached,
    /// Cached, and closed to all other users.
    Private,
    /// Past the page cache where possible. Offsets, lengths and addresses are whole blocks.
    Direct,
}

pub trait DiskFile: Send + Sync {
    /// Writes all of `bytes`. If `durable`, returns only once they would survive a power cut, except
    /// that a direct write may leave a new length of the file unflushed.
    fn write_at(&self, bytes: &[u8], offset: u64, durable: bool) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// A power of two.
    fn block_size(&self) -> usize;
    fn raw_fd(&self) -> RawFd;
}

/// Bytes that start on a block boundary and never move.
pub(super) struct AlignedBuffer {
    memory: Vec<u8>,
    start: usize,
    capacity: usize,
}

impl AlignedBuffer {
    /// Memory is not touched until it is filled.
    pub(super) fn new(capacity: usize, block_size: usize) -> Self {
        let mut memory = Vec::<u8>::with_capacity(capacity + block_size);
        let start = memory.as_ptr().addr().wrapping_neg() % block_size;
        memory.resize(start, 0);
        Self { memory, start, capacity }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.memory[self.start..]
    }

    pub(super) fn len(&self) -> usize {
        self.memory.len() - self.start
    }

    pub(super) fn room(&self) -> usize {
        self.capacity - self.len()
    }

    #[inline]
    pub(super) fn push(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.room());
        self.memory.extend_from_slice(bytes);
    }

    /// Cuts, or pads with zeros.
    pub(super) fn resize(&mut self, len: usize) {
        assert!(len <= self.capacity);
        self.memory.resize(self.start + len, 0);
    }
}
