//! Packs records into the writes of one log file. One buffer fills while the other is written.

use std::os::fd::RawFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::{io, mem};

use proto::Zxid;

use super::disk::{AlignedBuffer, DiskFile};
use super::error::{IoContext, Result};
use super::log_format::{
    END_OF_RECORD, FILE_HEADER, MAX_WRITE, PREFIX_LEN, file_header, record_len, record_prefix,
};

/// A log with a durable name and header, and no records yet.
pub(super) struct NewLog {
    pub(super) path: PathBuf,
    pub(super) file: Arc<dyn DiskFile>,
    pub(super) zero_filled: bool,
    /// Of the file, durably.
    pub(super) len: u64,
    /// The txn before its first.
    pub(super) previous: Zxid,
}

/// One write for the driver to carry out, and then to give back with the result.
pub struct LogWrite {
    file: Arc<dyn DiskFile>,
    offset: u64,
    buffer: AlignedBuffer,
    durable: bool,
    is_past_end: bool,
    /// The last record that ends within this write.
    through: Option<Zxid>,
}

impl LogWrite {
    /// Stays open for as long as this value lives.
    pub fn fd(&self) -> RawFd {
        self.file.raw_fd()
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Aligned for O_DIRECT. The bytes stay where they are when this value moves.
    pub fn bytes(&self) -> &[u8] {
        self.buffer.bytes()
    }

    /// Whether the write needs `RWF_DSYNC`.
    pub fn needs_sync(&self) -> bool {
        self.durable
    }

    /// Whether only [`LogWrite::perform`] may carry the write out. It lengthens the file, and on ext4
    /// from Linux 5.5 to 6.6, `O_DIRECT` with `RWF_DSYNC` does not make the new length durable.
    pub fn needs_flush(&self) -> bool {
        self.durable && self.is_past_end
    }

    /// Whether a ring's result only means that the write has to be done again. `ECANCELED` is its answer
    /// when it can start no worker. A short count has a cause that the next attempt names.
    pub fn must_repeat(&self, result: &io::Result<usize>) -> bool {
        match result {
            Ok(written) => *written < self.buffer.len(),
            Err(error) => matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR | libc::ECANCELED)),
        }
    }

    /// Carries the write out by blocking calls.
    pub fn perform(&self) -> io::Result<usize> {
        self.file.write_at(self.bytes(), self.offset, self.durable && !self.needs_flush())?;
        if self.needs_flush() {
            self.file.sync()?;
        }
        Ok(self.buffer.len())
    }
}

pub(super) struct Appender {
    log: NewLog,
    block_size: usize,
    /// The file's content from `offset` on, starting with the last write's partial block.
    filling: AlignedBuffer,
    offset: u64,
    has_unwritten: bool,
    through: Option<Zxid>,
    /// How much of a record that did not fit has been taken.
    taken: usize,
    /// `None` while a write is in flight.
    idle: Option<AlignedBuffer>,
}

impl Appender {
    pub(super) fn new(log: NewLog) -> Self {
        let block_size = log.file.block_size();
        let mut filling = AlignedBuffer::new(MAX_WRITE, block_size);
        filling.push(&file_header(log.previous));
        let idle = Some(AlignedBuffer::new(MAX_WRITE, block_size));
        Self { log, block_size, filling, offset: 0, has_unwritten: false, through: None, taken: 0, idle }
    }

    pub(super) fn len(&self) -> u64 {
        self.offset + self.filling.len() as u64
    }

    pub(super) fn is_zero_filled(&self) -> bool {
        self.log.zero_filled
    }

    /// Whether the file holds whole records, and at least one.
    pub(super) fn may_end_here(&self) -> bool {
        self.taken == 0 && self.len() > FILE_HEADER.len() as u64
    }

    pub(super) fn is_drained(&self) -> bool {
        !self.has_unwritten && self.idle.is_some()
    }

    /// False if the buffer filled first. The same txn must then be offered again, for its rest.
    #[inline]
    pub(super) fn append(&mut self, zxid: Zxid, txn: &[u8]) -> bool {
        if self.taken > 0 || record_len(txn) > self.filling.room() {
            return self.append_piece(zxid, txn);
        }
        self.filling.push(&record_prefix(txn));
        self.filling.push(txn);
        self.filling.push(&[END_OF_RECORD]);
        self.has_unwritten = true;
        self.through = Some(zxid);
        true
    }

    #[cold]
    fn append_piece(&mut self, zxid: Zxid, txn: &[u8]) -> bool {
        if self.filling.room() == 0 {
            return false;
        }
        // Only the piece that holds the prefix pays for the checksum.
        let prefix = if self.taken < PREFIX_LEN { record_prefix(txn) } else { [0; PREFIX_LEN] };
        let mut skip = self.taken;
        for part in [&prefix[..], txn, &[END_OF_RECORD]] {
            let rest = &part[skip.min(part.len())..];
            skip -= part.len() - rest.len();
            let piece = &rest[..rest.len().min(self.filling.room())];
            self.filling.push(piece);
            self.taken += piece.len();
        }
        self.has_unwritten = true;
        let whole = self.taken == record_len(txn);
        if whole {
            self.taken = 0;
            self.through = Some(zxid);
        }
        whole
    }

    pub(super) fn next_write(&mut self, durable: bool) -> Option<LogWrite> {
        let mut next = self.idle.take_if(|_| self.has_unwritten)?;
        let len = self.filling.len();
        let whole_blocks = len - len % self.block_size;
        next.resize(0);
        next.push(&self.filling.bytes()[whole_blocks..]);
        let mut buffer = mem::replace(&mut self.filling, next);
        buffer.resize(len.next_multiple_of(self.block_size));
        let offset = self.offset;
        self.offset += whole_blocks as u64;
        self.has_unwritten = false;
        let end = offset + buffer.len() as u64;
        let is_past_end = end > self.log.len;
        self.log.len = self.log.len.max(end);
        let (file, through) = (self.log.file.clone(), self.through.take());
        Some(LogWrite { file, offset, buffer, durable, is_past_end, through })
    }

    /// Gives the last record that the write completed.
    pub(super) fn on_written(&mut self, write: LogWrite, result: io::Result<usize>) -> Result<Option<Zxid>> {
        let written = result.io_context("write to", &self.log.path)?;
        assert_eq!(written, write.buffer.len(), "the driver repeats a short write");
        self.idle = Some(write.buffer);
        Ok(write.through)
    }
}
