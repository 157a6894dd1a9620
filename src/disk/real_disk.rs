//! The machine's own file system.

use std::fs::File;
use std::io::{IoSlice, Read, Seek};
use std::num::NonZero;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, Once};
use std::time::{Duration, Instant};
use std::{fs, io, iter, thread};

use bytes::Bytes;
use rustix::fs::{AtFlags, OFlags, StatxFlags};
use rustix::io::{Errno, ReadWriteFlags};
use state::tree::serialize::Task;
use storage::{Access, Disk, DiskFile, HeldFile, LockedDir, Metadata, Timing};

use super::locked_dir::FlockedDir;
use crate::host::descriptors;
use crate::spare_descriptors::open_or_wait;

/// File systems serve writes below their own block size, which is this, on a slow path.
const MIN_BLOCK_SIZE: usize = 4096;
/// Descriptors that held files leave for the rest of a command.
const UNHELD_DESCRIPTORS: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
pub struct RealDisk;

struct RealFile {
    file: File,
    block_size: usize,
}

impl Disk for RealDisk {
    fn exists(&self, path: &Path) -> io::Result<bool> {
        path.try_exists()
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        std::path::absolute(path)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        match fs::create_dir(dir) {
            // Servers that start together may share a parent.
            Err(_) if dir.is_dir() => Ok(()),
            result => result,
        }
    }

    fn is_same_dir(&self, one: &Path, other: &Path) -> io::Result<bool> {
        let (one, other) = (one.metadata()?, other.metadata()?);
        Ok((one.dev(), one.ino()) == (other.dev(), other.ino()))
    }

    fn is_same_file_system(&self, one: &Path, other: &Path) -> io::Result<bool> {
        Ok(one.metadata()?.dev() == other.metadata()?.dev())
    }

    fn lock_dir(&self, dir: &Path) -> io::Result<Arc<dyn LockedDir>> {
        Ok(Arc::new(open_or_wait(|| FlockedDir::lock(dir))?))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        open_or_wait(|| File::open(dir))?.sync_all()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let entries = open_or_wait(|| fs::read_dir(dir))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn free_bytes(&self, dir: &Path) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(dir)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    fn read(&self, path: &Path) -> io::Result<Bytes> {
        let mut bytes = Vec::new();
        open_or_wait(|| File::open(path))?.read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }

    fn hold(&self, path: &Path) -> io::Result<Option<HeldFile>> {
        static LIMIT: LazyLock<usize> = LazyLock::new(descriptors::raise_limit);
        let file = open_or_wait(|| File::open(path))?;
        // A new descriptor has the lowest free number.
        if file.as_raw_fd() as usize + UNHELD_DESCRIPTORS > *LIMIT {
            return Ok(None);
        }
        let len = file.metadata()?.len();
        let file = Mutex::new(file);
        Ok(Some(Box::new(move || read_up_to(&file.lock().expect("a panic ends the process"), len))))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let metadata = path.metadata()?;
        Ok(Metadata { len: metadata.len(), modified: metadata.modified()? })
    }

    fn create(&self, path: &Path, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        // The files hold every znode, whatever its ACL.
        let mode = if access == Access::Private { 0o600 } else { 0o640 };
        let file =
            open_or_wait(|| File::options().write(true).create(true).truncate(true).mode(mode).open(path))?;
        let mut block_size = MIN_BLOCK_SIZE;
        if access == Access::Direct {
            match rustix::fs::fcntl_setfl(&file, OFlags::DIRECT) {
                Ok(()) => block_size = block_size.max(direct_alignment(&file)),
                Err(Errno::INVAL) => report_no_direct_io(path),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Arc::new(RealFile { file, block_size }))
    }

    fn truncate_and_sync(&self, path: &Path, len: Option<u64>) -> io::Result<()> {
        let file = open_or_wait(|| File::options().read(true).write(len.is_some()).open(path))?;
        if let Some(len) = len {
            file.set_len(len)?;
        }
        file.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn run_all(&self, tasks: Vec<Task<'_>>) {
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(tasks.len());
        let tasks = Mutex::new(tasks.into_iter());
        let next = || tasks.lock().expect("a panic ends the process").next();
        let work = || iter::from_fn(next).for_each(|task| task());
        let first = next();
        thread::scope(|scope| {
            // If a thread cannot start, the others do its part.
            (1..threads)
                .for_each(|_| drop(thread::Builder::new().name("load".into()).spawn_scoped(scope, work)));
            first.into_iter().for_each(|task| task());
            work();
        });
    }
}

impl Timing for RealDisk {
    fn pause(&self, time: Duration) {
        thread::sleep(time);
    }

    fn yield_core(&self) {
        thread::yield_now();
    }

    fn now(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }
}

/// A server that starts cuts the blank end off its logs, so the file may have become shorter.
fn read_up_to(mut file: &File, len: u64) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len as usize)?;
    file.rewind()?;
    file.take(len).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

/// 0 before Linux 6.1, which does not say.
fn direct_alignment(file: &File) -> usize {
    rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)
        .map_or(0, |stats| stats.stx_dio_offset_align.max(stats.stx_dio_mem_align) as usize)
}

fn report_no_direct_io(path: &Path) {
    static REPORTED: Once = Once::new();
    REPORTED.call_once(|| {
        tracing::warn!("the file system of {path:?} has no O_DIRECT: the log uses flushed ordinary writes");
    });
}

impl DiskFile for RealFile {
    fn write_at(&self, mut bytes: &[u8], mut offset: u64, durable: bool) -> io::Result<()> {
        let flags = if durable { ReadWriteFlags::DSYNC } else { ReadWriteFlags::empty() };
        while !bytes.is_empty() {
            let write = || rustix::io::pwritev2(&self.file, &[IoSlice::new(bytes)], offset, flags);
            match rustix::io::retry_on_intr(write) {
                // qemu-user, which runs containers of another architecture, lacks the call.
                Err(rustix::io::Errno::NOSYS) => {
                    std::os::unix::fs::FileExt::write_all_at(&self.file, bytes, offset)?;
                    return if durable { self.sync() } else { Ok(()) };
                }
                Err(error) => return Err(error.into()),
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    bytes = &bytes[written..];
                    offset += written as u64;
                }
            }
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn block_size(&self) -> usize {
        self.block_size
    }

    fn raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}
