//! Writes a large file so that the log gets the device, and clients get the core.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, mem};

use super::disk::{DiskFile, Timing};

/// The most that one of the log's writes can find queued ahead of it, for each background job.
pub(super) const CHUNK_LEN: usize = 512 << 10;

/// Tells a job that is under way to give up.
#[derive(Clone, Default)]
pub(super) struct CancelFlag(Arc<AtomicBool>);

impl CancelFlag {
    pub(super) fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Pace<'a> {
    /// A command is waiting for the file.
    Unthrottled,
    /// Yields the core after each write. Flushes each chunk, and then leaves the device alone for as long as the chunk took.
    Throttled(&'a CancelFlag),
}

pub(super) struct PacedWriter<'a> {
    timing: &'a dyn Timing,
    file: &'a dyn DiskFile,
    pub offset: u64,
    pace: Pace<'a>,
    /// Since the last flush: how much has been written, and how long that took.
    chunk_len: usize,
    chunk_time: Duration,
    began: Duration,
    /// How long other threads have had the core on offer.
    yielded: Duration,
}

impl<'a> PacedWriter<'a> {
    pub fn new(timing: &'a dyn Timing, file: &'a dyn DiskFile, pace: Pace<'a>) -> Self {
        let (chunk_time, yielded) = Default::default();
        Self { timing, file, offset: 0, pace, chunk_len: 0, chunk_time, began: timing.now(), yielded }
    }

    /// On a core that never idles, each yield loses a scheduler tick. So at most three quarters of the time is given away.
    fn yield_core(&mut self) {
        let now = self.timing.now();
        if 4 * self.yielded <= 3 * (now - self.began) {
            self.timing.yield_core();
            self.yielded += self.timing.now() - now;
        }
    }
}

impl Write for PacedWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(CHUNK_LEN - self.chunk_len)];
        match self.pace {
            Pace::Unthrottled => self.file.write_at(piece, self.offset, false)?,
            Pace::Throttled(cancel) if cancel.is_set() => return Err(io::Error::other("cancelled")),
            Pace::Throttled(_) => {
                let start = self.timing.now();
                self.file.write_at(piece, self.offset, false)?;
                self.chunk_len = (self.chunk_len + piece.len()) % CHUNK_LEN;
                if self.chunk_len == 0 {
                    self.file.sync()?;
                    self.timing.pause(mem::take(&mut self.chunk_time) + (self.timing.now() - start));
                } else {
                    self.chunk_time += self.timing.now() - start;
                    self.yield_core();
                }
            }
        }
        self.offset += piece.len() as u64;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.sync()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::path::Path;

    use super::*;
    use crate::{Access, Disk, SimDisk};

    const PIECES: u32 = 80;
    const PIECE_TIME: Duration = Duration::from_micros(100);

    #[derive(Default)]
    struct SharedCore {
        lost_by_a_yield: Duration,
        now: Cell<Duration>,
        yields: Cell<u32>,
    }

    impl Timing for SharedCore {
        fn now(&self) -> Duration {
            self.now.get()
        }

        fn yield_core(&self) {
            self.now.update(|now| now + self.lost_by_a_yield);
            self.yields.update(|count| count + 1);
        }
    }

    /// Eight pieces make a chunk.
    fn write_on_core(lost_by_a_yield: Duration, pace: Pace<'_>) -> SharedCore {
        let core = SharedCore { lost_by_a_yield, ..SharedCore::default() };
        let disk = SimDisk::new(1);
        disk.create_dir(Path::new("/d")).unwrap();
        let file = disk.create(Path::new("/d/file"), Access::Cached).unwrap();
        let mut writer = PacedWriter::new(&core, &*file, pace);
        for _ in 0..PIECES {
            core.now.update(|now| now + PIECE_TIME);
            writer.write_all(&[1; CHUNK_LEN / 8]).unwrap();
        }
        core
    }

    #[test]
    fn a_background_write_offers_its_core_after_each_piece_that_it_does_not_flush() {
        let core = write_on_core(PIECE_TIME, Pace::Throttled(&CancelFlag::default()));
        assert_eq!(core.yields.get(), PIECES / 8 * 7);
    }

    #[test]
    fn a_background_write_keeps_a_quarter_of_a_core_that_never_idles() {
        let tick = Duration::from_millis(4);
        let core = write_on_core(tick, Pace::Throttled(&CancelFlag::default()));
        let own = PIECE_TIME * PIECES;
        assert!((4 * own - tick..=4 * own + tick).contains(&core.now()), "{:?}", core.now());
    }

    #[test]
    fn an_awaited_write_keeps_its_core() {
        assert_eq!(write_on_core(PIECE_TIME, Pace::Unthrottled).yields.get(), 0);
    }
}
