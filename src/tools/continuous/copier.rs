//! Copies the server's stream of txns into the backup's logs.

use std::io::Read;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use proto::Zxid;
use proto::txn::Txn;
use storage::{file_header, leading_records};

use super::catalog::{Catalog, StoredLog, StoredSnapshot};
use super::complaints::Complaints;
use super::lease::Lease;
use super::manifest::End;
use super::servers::Servers;
use super::snapshots::store_snapshot;
use crate::admin::history::{FaultReason, Mark, StreamLine};
use crate::host::clock;
use crate::terminal::text;
use crate::tools::admin_client::http::AdminClient;
use crate::tools::admin_client::txn_stream::{StreamQuery, StreamReader, reason_of};
use crate::tools::object_store::{ObjectStore, Unavailable};

/// The least time between two logs. With a heartbeat's delay and the write itself, this is the backup's lag.
const FLUSH_INTERVAL: Duration = Duration::from_millis(400);
const GAP: &str = "THE BACKUP HAS A GAP";
const MAX_PAUSE: Duration = Duration::from_secs(8);
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
const FLUSH_BYTES: usize = 8 << 20;
pub const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The last txn of a chain of logs, or the snapshot that begins one.
#[derive(Clone, Copy, PartialEq)]
pub struct Position {
    zxid: Zxid,
    txn_time_ms: Option<i64>,
}

pub struct Copier<'a> {
    lease: &'a Lease<'a>,
    stop: &'a AtomicBool,
    logs_written: &'a AtomicUsize,
    /// `None` while a snapshot is needed to begin from.
    stored: Option<Position>,
    /// Records that follow `stored`, and the stream's mark after them.
    unstored: Vec<u8>,
    mark: Option<Mark>,
    flushed_at: Instant,
    stream_complaints: Complaints,
    store_complaints: Complaints,
}

impl Position {
    /// Goes by what the store really has, so that logs which have gone from it are copied again.
    pub fn find(lease: &Lease<'_>) -> Result<Option<Self>> {
        let Some(end) = lease.stored_end() else { return Ok(None) };
        let catalog = Catalog::read(lease.store)?;
        let Some(start) = catalog.snapshots.iter().rfind(|snapshot| snapshot.zxid <= end.zxid) else {
            return Ok(None);
        };
        Self::end_of_chain(lease.store, &catalog, start)
    }

    /// `None` if the chain's last log is damaged.
    fn end_of_chain(store: &ObjectStore, catalog: &Catalog, start: &StoredSnapshot) -> Result<Option<Self>> {
        let zxid = catalog.reach_from(start.zxid);
        let last_log = catalog.logs.iter().find(|log| log.last == zxid);
        let records = match last_log.map(|log| log.require(store)).transpose() {
            Err(error) if !error.is::<Unavailable>() => {
                tracing::error!("{GAP}: {error:#}; going on from a later snapshot");
                return Ok(None);
            }
            records => records?,
        };
        let txn_time_ms = records.and_then(|records| Txn::peek_time(leading_records(&records).last()?.txn));
        Ok(Some(Self { zxid, txn_time_ms }))
    }
}

impl<'a> Copier<'a> {
    pub fn new(
        lease: &'a Lease<'a>,
        stored: Option<Position>,
        stop: &'a AtomicBool,
        logs_written: &'a AtomicUsize,
    ) -> Self {
        Self {
            lease,
            stop,
            logs_written,
            stored,
            unstored: Vec::new(),
            mark: None,
            flushed_at: Instant::now(),
            stream_complaints: Complaints::about("reading from the server"),
            store_complaints: Complaints::about("storing txns"),
        }
    }

    /// Until it is stopped, or the server turns out to be another ensemble's.
    pub fn run(&mut self, servers: &Servers<'_>) -> Result<()> {
        let mut pause = RETRY_INTERVAL;
        // Failures in a row since a server said that it lacks the next txn. Another may have it.
        let mut failures_since_gone = 0;
        while !self.stop.load(Relaxed) {
            let before = self.stored;
            let copied = servers.current().and_then(|admin| self.copy(&admin));
            self.flush()?;
            let Err(error) = copied else { break };
            let reason = reason_of(&error);
            if reason == Some(FaultReason::OtherHistory) {
                return Err(error);
            }
            if self.stored != before {
                failures_since_gone = 0;
            }
            if reason == Some(FaultReason::HistoryGone) && failures_since_gone + 1 >= servers.count {
                self.give_up_chain(&error);
                continue;
            }
            failures_since_gone +=
                usize::from(failures_since_gone > 0 || reason == Some(FaultReason::HistoryGone));
            self.stream_complaints.on_failure(&error);
            servers.move_on();
            // Each attempt at a snapshot may cost the server a whole one.
            pause = if self.stored.is_none() { MAX_PAUSE.min(pause * 2) } else { RETRY_INTERVAL };
            thread::sleep(pause);
        }
        Ok(())
    }

    fn give_up_chain(&mut self, cause: &anyhow::Error) {
        let zxid = self.stored.take().map_or(Zxid::ZERO, |stored| stored.zxid);
        let time = text::time(self.lease.manifest().end().map_or(0, |end| end.complete_until_ms));
        tracing::error!(
            "{GAP}: no moment from {zxid} ({time}) to the next snapshot can be restored: {cause:#}"
        );
        thread::sleep(RETRY_INTERVAL);
    }

    fn copy(&mut self, admin: &AdminClient) -> Result<()> {
        let start = match self.stored {
            Some(stored) => stored,
            None => self.begin_chain(admin)?,
        };
        let query = StreamQuery {
            from: Some(Zxid(start.zxid.0 + 1)),
            previous_time_ms: start.txn_time_ms,
            history: Some(self.lease.manifest().history),
            ..StreamQuery::default()
        };
        let mut stream = StreamReader::open(admin, &query)?;
        self.take(stream.next_line()?)?;
        self.stream_complaints.on_success();
        tracing::info!(after = %start.zxid, "following the server");
        while !self.stop.load(Relaxed) {
            self.take(stream.next_line()?)?;
            self.flush_if_due()?;
        }
        // What was committed before the stop belongs in the backup.
        let (stopped_at, stopped_at_ms) = (Instant::now(), clock::wall_ms());
        while stopped_at.elapsed() < STOP_TIMEOUT {
            if self.take(stream.next_line()?)?.complete_until_ms > Some(stopped_at_ms) {
                break;
            }
            self.flush_if_due()?;
        }
        Ok(())
    }

    fn flush_if_due(&mut self) -> Result<()> {
        let must_wait =
            (1..FLUSH_BYTES).contains(&self.unstored.len()) && self.flushed_at.elapsed() < FLUSH_INTERVAL;
        if must_wait { Ok(()) } else { self.flush() }
    }

    fn begin_chain(&mut self, admin: &AdminClient) -> Result<Position> {
        if let Some(position) = self.take_up_later_chain()? {
            return Ok(*self.stored.insert(position));
        }
        // The server catches up with the leader first, so the snapshot has all that is committed now.
        let asked_at_ms = clock::wall_ms();
        let snapshot = store_snapshot(admin, self.lease)?;
        let complete_until_ms = asked_at_ms.min(snapshot.time_ms);
        self.lease.manifest().ends.push(End { zxid: snapshot.zxid, complete_until_ms });
        Ok(*self.stored.insert(Position { zxid: snapshot.zxid, txn_time_ms: None }))
    }

    /// A snapshot beyond the manifest's end makes a shorter gap than a new one would. Housekeeping may have
    /// stored it, or a writer that died before its next renewal.
    fn take_up_later_chain(&self) -> Result<Option<Position>> {
        let Some(end) = self.lease.manifest().end() else { return Ok(None) };
        let catalog = Catalog::read(self.lease.store)?;
        for snapshot in catalog.snapshots.iter().filter(|snapshot| snapshot.zxid > end.zxid) {
            if let Some(position) = Position::end_of_chain(self.lease.store, &catalog, snapshot)? {
                self.lease.manifest().ends.push(End { zxid: position.zxid, ..end });
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    fn take(&mut self, line: StreamLine) -> Result<Mark> {
        let mark = match line {
            StreamLine::Heartbeat(mark) => mark,
            StreamLine::Records { records, mark } => {
                let records = BASE64_STANDARD.decode(records)?;
                let is_whole =
                    leading_records(&records).last().is_some_and(|last| last.end() == records.len());
                ensure!(is_whole, "the txns up to {} do not match their checksums", mark.zxid);
                self.unstored.extend(records);
                mark
            }
            _ => bail!("the server sent a line of the wrong kind"),
        };
        Ok(*self.mark.insert(mark))
    }

    /// Waits for a store that is down. Meanwhile the server's logs are the only buffer.
    fn flush(&mut self) -> Result<()> {
        let (Some(mark), Some(mut stored)) = (self.mark.take(), self.stored) else { return Ok(()) };
        let unstored = std::mem::take(&mut self.unstored);
        if let Some((first, last)) = leading_records(&unstored).next().zip(leading_records(&unstored).last())
        {
            let name = StoredLog { after: stored.zxid, first: first.zxid, last: last.zxid, bytes: 0 }.name();
            self.flushed_at = Instant::now();
            while let Err(error) = self.lease.store.put(&name, file_header(stored.zxid).chain(&unstored[..]))
            {
                if self.stop.load(Relaxed) {
                    return Err(error.context(format!("stopped without the txns after {}", stored.zxid)));
                }
                self.store_complaints.on_failure(&error);
                thread::sleep(RETRY_INTERVAL);
            }
            self.store_complaints.on_success();
            self.logs_written.fetch_add(1, Relaxed);
            stored = *self.stored.insert(Position { zxid: last.zxid, txn_time_ms: Txn::peek_time(last.txn) });
        }
        let mut manifest = self.lease.manifest();
        manifest.history = mark.history;
        if let Some(end) = manifest.ends.last_mut().filter(|end| end.zxid <= stored.zxid) {
            end.zxid = stored.zxid;
            end.complete_until_ms = end.complete_until_ms.max(mark.complete_until_ms.unwrap_or_default());
        }
        Ok(())
    }
}
