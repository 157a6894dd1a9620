//! Reads the txns after a zxid from the logs of a running server, and proves that none is missing.

use std::fs::File;
use std::io;
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use proto::Zxid;
use proto::txn::Txn;
use storage::{Files, HistoryFile, LOG_HEADER_LEN, LogReader, claimed_record_len, leading_records};

use super::lines::{FaultReason, StreamFault};

const READ_BYTES: usize = 128 << 10;
const BLOCK_BYTES: usize = 4096;

pub struct LogCursor {
    files: Files,
    /// Every txn up to here has been given, or was not asked for.
    last: Zxid,
    /// The time that the reader knows for the txn `last`, until that txn has been compared.
    expected_time: Option<i64>,
    place: Option<Place>,
}

/// Where the next record begins.
struct Place {
    log: HistoryFile,
    offset: u64,
    /// The txn before that record. ZooKeeper's logs do not say, and may hide a gap where the epoch changes.
    previous: Option<Zxid>,
}

impl LogCursor {
    pub fn new(files: Files, after: Zxid, expected_time: Option<i64>) -> Self {
        Self { files, last: after, expected_time, place: None }
    }

    pub fn last(&self) -> Zxid {
        self.last
    }

    pub fn has_work(&self, limit: Zxid) -> bool {
        self.last < limit || self.last == limit && self.expected_time.is_some()
    }

    /// For when the logs have been cut or replaced.
    pub fn forget_place(&mut self) {
        self.place = None;
    }

    /// Takes one step, which may give no record. All up to `limit` must be committed and logged. Nothing
    /// beyond it is kept for the next step, since a new leader may discard that.
    pub fn read(&mut self, limit: Zxid) -> Result<Vec<u8>, StreamFault> {
        let Some(mut place) = self.place.take() else {
            let logs = self.logs()?;
            let start = logs.iter().rfind(|log| log.zxid <= self.last).or(logs.first());
            return self.enter(start, limit).map(|()| Vec::new());
        };
        let part =
            read_records(&place.log.path, place.offset).map_err(|error| unreadable(&place.log, error))?;
        if leading_records(&part).next().is_none() {
            let next = self.logs()?.into_iter().find(|log| log.zxid > place.log.zxid);
            return self.enter(next.as_ref(), limit).map(|()| Vec::new());
        }
        let (start, mut records) = (place.offset, Vec::new());
        for record in leading_records(&part) {
            if record.zxid > self.last {
                if self.last >= limit && !records.is_empty() {
                    break;
                }
                match self.check_next(record.zxid, place.previous, limit) {
                    Ok(()) if record.zxid <= limit => records.extend(&part[record.offset..record.end()]),
                    // The next step meets the fault again.
                    Err(_) if !records.is_empty() => break,
                    Err(fault) => return Err(fault),
                    Ok(()) => {
                        self.last = limit;
                        break;
                    }
                }
                self.last = record.zxid;
            } else if record.zxid == self.last {
                if self.expected_time.is_some_and(|time| Some(time) != Txn::peek_time(record.txn)) {
                    return Err(self.diverged());
                }
                self.expected_time = None;
            }
            place.previous = place.previous.map(|_| record.zxid);
            place.offset = start + record.end() as u64;
        }
        self.place = Some(place);
        Ok(records)
    }

    fn check_next(&mut self, found: Zxid, previous: Option<Zxid>, limit: Zxid) -> Result<(), StreamFault> {
        if self.expected_time.is_some() && previous.is_some_and(|previous| previous < self.last) {
            return Err(self.diverged());
        }
        let is_next = found.0 - 1 == self.last.0 || previous.is_some_and(|previous| previous <= self.last);
        if !is_next && self.last < limit {
            return Err(self.gone(found));
        }
        self.expected_time = None;
        Ok(())
    }

    fn enter(&mut self, log: Option<&HistoryFile>, limit: Zxid) -> Result<(), StreamFault> {
        let Some(log) = log else {
            if self.last < limit {
                return Err(self.gone(Zxid(limit.0 + 1)));
            }
            self.expected_time = None;
            return Ok(());
        };
        let header = read_at(&log.path, 0, LOG_HEADER_LEN).map_err(|error| unreadable(log, error))?;
        let previous =
            LogReader::new(&log.path, &header).ok().and_then(|reader| reader.predecessor(log.zxid));
        self.place = Some(Place { log: log.clone(), offset: LOG_HEADER_LEN as u64, previous });
        Ok(())
    }

    fn logs(&self) -> Result<Vec<HistoryFile>, StreamFault> {
        self.files.logs().map_err(|error| StreamFault::new(FaultReason::Unreadable, error.to_string()))
    }

    fn gone(&self, next: Zxid) -> StreamFault {
        let error = format!(
            "the history after {} is gone from this server's logs, which go on at {next}: it was purged, came in \
             a snapshot, or is damaged. Another member may still have it",
            self.last
        );
        StreamFault::new(FaultReason::HistoryGone, error)
    }

    fn diverged(&self) -> StreamFault {
        let error = format!("this server has another ensemble's history, without the same txn {}", self.last);
        StreamFault::new(FaultReason::OtherHistory, error)
    }
}

fn unreadable(log: &HistoryFile, error: io::Error) -> StreamFault {
    StreamFault::new(FaultReason::Unreadable, format!("cannot read {:?}: {error}", log.path))
}

/// At least the whole of the first record. Nothing if the log has been purged.
fn read_records(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let part = read_at(path, offset, READ_BYTES)?;
    match claimed_record_len(&part) {
        Some(len) if len > part.len() => read_at(path, offset, len),
        _ => Ok(part),
    }
}

/// Reads past the page cache where possible. Cached pages would have to be dropped by each write of the log.
fn read_at(path: &Path, offset: u64, len: usize) -> io::Result<Vec<u8>> {
    let read = |flags| {
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        let len = len.min(file.metadata()?.len().saturating_sub(offset) as usize);
        let lead = offset as usize % BLOCK_BYTES;
        let size = (lead + len).next_multiple_of(BLOCK_BYTES);
        let mut memory = vec![0; size + BLOCK_BYTES];
        let start = memory.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        let count = file.read_at(&mut memory[start..start + size], offset - lead as u64)?;
        memory.truncate(start + count.max(lead));
        memory.drain(..start + lead);
        io::Result::Ok(memory)
    };
    match read(libc::O_DIRECT) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => read(0),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        result => result,
    }
}
