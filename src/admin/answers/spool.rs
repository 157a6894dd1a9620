//! Where listings wait for their readers: in memory up to a limit, and then in one file without a name.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{io, mem};

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub const BLOCK_BYTES: usize = 32 << 10;
/// A listing of this many blocks is short: it counts against no limit, and is sent at once.
const SHORT_BLOCKS: usize = 4;
const MEMORY_BYTES: usize = 16 << 20;
const FILE_BYTES: u64 = 8 << 30;
/// The file takes at most this part of the free space, which the log may need.
const FREE_SPACE_PART: u64 = 4;

pub struct Spool {
    dir: PathBuf,
    memory_blocks: Arc<Semaphore>,
    file_bytes_max: u64,
    /// `None` while no block is in the file, which gives its space back.
    file: Mutex<Option<SpoolFile>>,
}

struct SpoolFile {
    file: Arc<File>,
    len: u64,
    free_offsets: Vec<u64>,
}

enum SpoolBlock {
    Memory { bytes: Bytes, _permit: Option<OwnedSemaphorePermit> },
    File(FileBlock),
}

struct FileBlock {
    spool: Arc<Spool>,
    file: Arc<File>,
    offset: u64,
    len: usize,
}

/// A whole answer, which any number of callers may be reading.
#[derive(Default)]
pub struct Listing {
    blocks: Vec<SpoolBlock>,
    pub len: u64,
}

struct ListingWriter<'a> {
    spool: &'a Arc<Spool>,
    listing: Listing,
    filling: Vec<u8>,
}

impl Spool {
    pub fn new(dir: PathBuf) -> Arc<Self> {
        Self::with_limits(dir, MEMORY_BYTES, FILE_BYTES)
    }

    fn with_limits(dir: PathBuf, memory_bytes: usize, file_bytes_max: u64) -> Arc<Self> {
        let memory_blocks = Semaphore::new(memory_bytes / BLOCK_BYTES).into();
        Arc::new(Self { dir, memory_blocks, file_bytes_max, file: Mutex::default() })
    }

    pub fn store(self: &Arc<Self>, write: impl Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<Listing> {
        let mut out = ListingWriter { spool: self, listing: Listing::default(), filling: Vec::new() };
        write(&mut out)?;
        out.end_block()?;
        Ok(out.listing)
    }

    fn write_to_file(self: &Arc<Self>, bytes: &[u8]) -> io::Result<FileBlock> {
        let block = self.allocate(bytes.len())?;
        block.file.write_all_at(bytes, block.offset).map(|()| block)
    }

    fn allocate(self: &Arc<Self>, len: usize) -> io::Result<FileBlock> {
        let mut slot = self.file.lock().expect("a panic ends the process");
        let open = match &mut *slot {
            Some(open) => open,
            None => {
                let file = tempfile::tempfile_in(&self.dir)?.into();
                slot.insert(SpoolFile { file, len: 0, free_offsets: Vec::new() })
            }
        };
        if open.free_offsets.is_empty() {
            let stats = rustix::fs::fstatvfs(&open.file)?;
            let free = stats.f_bavail.saturating_mul(stats.f_frsize);
            if open.len + BLOCK_BYTES as u64 > self.file_bytes_max.min(free / FREE_SPACE_PART) {
                return Err(io::Error::other(format!("listings take {} MiB there already", open.len >> 20)));
            }
            open.free_offsets.push(open.len);
            open.len += BLOCK_BYTES as u64;
        }
        let offset = open.free_offsets.pop().expect("the file has just grown");
        Ok(FileBlock { spool: self.clone(), file: open.file.clone(), offset, len })
    }
}

impl Drop for FileBlock {
    fn drop(&mut self) {
        let mut slot = self.spool.file.lock().expect("a panic ends the process");
        let open = slot.as_mut().expect("the file stays while it has a block");
        open.free_offsets.push(self.offset);
        slot.take_if(|open| (open.free_offsets.len() * BLOCK_BYTES) as u64 == open.len);
    }
}

impl ListingWriter<'_> {
    fn end_block(&mut self) -> io::Result<()> {
        let bytes = Bytes::from(mem::take(&mut self.filling));
        self.listing.len += bytes.len() as u64;
        let block = if self.listing.blocks.len() < SHORT_BLOCKS {
            SpoolBlock::Memory { bytes, _permit: None }
        } else if let Ok(permit) = self.spool.memory_blocks.clone().try_acquire_owned() {
            SpoolBlock::Memory { bytes, _permit: Some(permit) }
        } else {
            SpoolBlock::File(self.spool.write_to_file(&bytes).map_err(|error| {
                io::Error::other(format!(
                    "dataDir has no room for the answer ({error}); free some, or ask later"
                ))
            })?)
        };
        self.listing.blocks.push(block);
        Ok(())
    }
}

impl Write for ListingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.filling.len() == BLOCK_BYTES {
            self.end_block()?;
        }
        let room = BLOCK_BYTES - self.filling.len();
        self.filling.reserve_exact(room);
        self.filling.write(&bytes[..bytes.len().min(room)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpoolBlock {
    fn read(&self) -> io::Result<Bytes> {
        match self {
            Self::Memory { bytes, .. } => Ok(bytes.clone()),
            Self::File(FileBlock { file, offset, len, .. }) => {
                let mut bytes = vec![0; *len];
                file.read_exact_at(&mut bytes, *offset).map(|()| bytes.into())
            }
        }
    }
}

impl Listing {
    /// The whole listing, if it is short.
    pub fn short(&self) -> Option<Vec<u8>> {
        let read = |block: &SpoolBlock| block.read().expect("a short listing is in memory");
        (self.blocks.len() <= SHORT_BLOCKS).then(|| Vec::from_iter(self.blocks.iter().map(read)).concat())
    }

    /// Each step may wait for the disk.
    pub fn chunks(self: Arc<Self>) -> impl Iterator<Item = io::Result<Bytes>> + Send {
        (0..self.blocks.len()).map(move |index| self.blocks[index].read())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn content(seed: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    }

    fn read(listing: &Arc<Listing>) -> Vec<u8> {
        Vec::from_iter(listing.clone().chunks().map(Result::unwrap)).concat()
    }

    #[test]
    fn listings_outgrow_memory_into_the_file_and_give_both_back() {
        let dir = tempfile::tempdir().unwrap();
        let spool = Spool::with_limits(dir.path().into(), 2 * BLOCK_BYTES, 10 * BLOCK_BYTES as u64);
        let store = |seed, len| spool.store(|out| out.write_all(&content(seed, len))).map(Arc::new);
        let len = 10 * BLOCK_BYTES - 7;
        let first = store(1, len).unwrap();
        let second = store(2, len).unwrap();
        assert!(store(3, len).err().unwrap().to_string().contains("dataDir has no room"));
        let short = SHORT_BLOCKS * BLOCK_BYTES;
        assert_eq!(store(4, short).unwrap().short(), Some(content(4, short)));
        assert!(read(&first) == content(1, len) && first.short().is_none());
        drop(first);
        let third = store(3, len).unwrap();
        assert!(read(&second) == content(2, len) && read(&third) == content(3, len));
        drop((second, third));
        assert!(spool.file.lock().unwrap().is_none());
        assert_eq!(spool.memory_blocks.available_permits(), 2);
        assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    }
}
