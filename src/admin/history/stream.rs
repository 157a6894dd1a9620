//! One stream: where it begins, and its next lines. It blocks its thread while there is nothing to send.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use proto::Zxid;
use proto::time::Millis;
use proto::txn::Txn;
use state::tree::TreeView;
use storage::{Files, LogExtent, leading_records};
use tokio::sync::OwnedSemaphorePermit;

use super::changes::SubtreeChanges;
use super::leader_syncs::LeaderSyncs;
use super::lines::{FaultReason, HistoryName, Mark, StreamFault, StreamLine};
use super::log_cursor::LogCursor;
use crate::admin::monitor::{MAX_TXN_STREAMS, Monitor};
use crate::disk::RealDisk;
use crate::host::clock;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(40);
const TAIL_HEARTBEAT: Duration = Duration::from_secs(1);
/// A backup's heartbeats are also its clock.
const BACKUP_HEARTBEAT: Duration = Duration::from_millis(100);
/// For a reader that comes from a member which was a little further on.
pub(super) const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);
/// A stream outlasts an election, but not a long time without a quorum.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// Covers the gap between two heartbeats. After a longer silence, the others may be committing without this member.
const USUAL_SILENCE: Millis = Millis(300);

#[derive(Default)]
pub struct StreamRequest {
    /// Without it, the stream has the log's records as they are.
    pub path: Option<String>,
    /// Without it, the stream begins after the last committed txn.
    pub after: Option<Zxid>,
    /// The time of that txn, which tells apart histories that have no id.
    pub after_time: Option<i64>,
    pub through: Option<Zxid>,
    pub history: Option<HistoryName>,
}

pub struct TxnStream {
    monitor: Arc<Monitor>,
    cursor: LogCursor,
    changes: Option<SubtreeChanges>,
    through: Zxid,
    history: HistoryName,
    complete_until_ms: Option<i64>,
    leader_syncs: Option<LeaderSyncs>,
    rewrites: u64,
    served_at: Instant,
    next_step_at: Instant,
    unsent: Vec<u8>,
    has_ended: bool,
    _permit: Arc<OwnedSemaphorePermit>,
}

pub(super) fn files_of(monitor: &Monitor) -> Files {
    let settings = &monitor.settings;
    Files::new(Arc::new(RealDisk), storage::Settings::new(&settings.data_dir, &settings.log_dir))
}

/// The id is in the progress record before any txn of that history is in a log.
pub fn name_of(monitor: &Monitor) -> Result<HistoryName, StreamFault> {
    let unreadable = |error: String| StreamFault::new(FaultReason::Unreadable, error);
    let recorded = files_of(monitor).recorded_history().map_err(|error| unreadable(error.to_string()))?;
    Ok(recorded.ok_or_else(|| unreadable("cannot read ringkeeper.progress".into()))?.id.into())
}

fn not_serving() -> StreamFault {
    StreamFault::new(FaultReason::NotServing, "this server is not serving, or has no quorum")
}

/// A view that has every txn up to `after`.
fn view_from(monitor: &Monitor, after: Zxid) -> Result<TreeView, StreamFault> {
    let deadline = Instant::now() + CATCH_UP_TIMEOUT;
    loop {
        let epoch = monitor.sequencer.status().ok_or_else(not_serving)?.epoch;
        let view = monitor.shards.view().ok_or_else(not_serving)?;
        if after <= view.zxid().max(Zxid::new(epoch, 0)) {
            return Ok(view);
        }
        if Instant::now() > deadline {
            let error = format!(
                "this server has committed only up to {}, and not {after}: it lags, or that zxid is another ensemble's",
                view.zxid()
            );
            return Err(StreamFault::new(FaultReason::Ahead, error));
        }
        thread::sleep(POLL_INTERVAL);
    }
}

impl TxnStream {
    /// Reads as far as the first txn, so that a history which is gone is refused at once.
    pub fn open(monitor: &Arc<Monitor>, request: StreamRequest) -> Result<Self, StreamFault> {
        let permit = monitor.txn_streams.clone().try_acquire_owned().map(Arc::new).map_err(|_| {
            let error = format!("this server has {MAX_TXN_STREAMS} streams open already; use another member");
            StreamFault::new(FaultReason::TooManyStreams, error)
        })?;
        let (extent, _) = monitor.sequencer.log_extent().ok_or_else(not_serving)?;
        let history = name_of(monitor)?;
        if let Some(known) = request.history
            && !known.may_become(history, request.after.unwrap_or_default())
        {
            let error = format!(
                "this server has another ensemble's history, or a restored one: {history}, and not {known}"
            );
            return Err(StreamFault::new(FaultReason::OtherHistory, error));
        }
        let view = view_from(monitor, request.after.unwrap_or_default())?;
        let after = request.after.unwrap_or(view.zxid());
        let mut stream = Self {
            monitor: monitor.clone(),
            cursor: LogCursor::new(files_of(monitor), after, request.after_time.filter(|_| after.is_txn())),
            changes: request.path.map(|top| SubtreeChanges::new(&top, &view, after)),
            through: request.through.unwrap_or(Zxid::MAX),
            history,
            complete_until_ms: None,
            leader_syncs: None,
            rewrites: extent.rewrites,
            served_at: Instant::now(),
            next_step_at: Instant::now(),
            unsent: Vec::new(),
            has_ended: false,
            _permit: permit.clone(),
        };
        drop(view);
        stream.beat();
        while stream.cursor.last() == after && stream.step()? {}
        if stream.is_followed_by_backup() {
            stream.leader_syncs = Some(LeaderSyncs::start(monitor.clone(), permit).map_err(|error| {
                StreamFault::new(FaultReason::TooManyStreams, format!("cannot start a thread: {error}"))
            })?);
        }
        Ok(stream)
    }

    /// Any other stream speaks only of what this member has committed, and needs no session.
    fn is_followed_by_backup(&self) -> bool {
        self.changes.is_none() && self.through == Zxid::MAX
    }

    fn mark(&self) -> Mark {
        Mark { zxid: self.cursor.last(), complete_until_ms: self.complete_until_ms, history: self.history }
    }

    fn beat(&mut self) {
        StreamLine::Heartbeat(self.mark()).write_to(&mut self.unsent);
    }

    /// False once all that is committed has been read. Asking again at once would keep the sequencer busy.
    fn step(&mut self) -> Result<bool, StreamFault> {
        // A purge, a sync or a new log may have changed the files half way through.
        self.try_step().or_else(|_| {
            thread::sleep(POLL_INTERVAL);
            self.cursor.forget_place();
            loop {
                let last = self.cursor.last();
                let has_more = self.try_step()?;
                if !has_more || self.cursor.last() > last {
                    return Ok(has_more);
                }
            }
        })
    }

    fn try_step(&mut self) -> Result<bool, StreamFault> {
        let (asked_at_ms, asked_at) = (clock::wall_ms(), clock::now());
        let synced_at_ms = match &self.leader_syncs {
            _ if !self.is_followed_by_backup() => asked_at_ms,
            syncs => syncs.as_ref().map_or(0, LeaderSyncs::synced_at_ms),
        };
        let Some((LogExtent { committed, logged, rewrites }, confirmed_at)) =
            self.monitor.sequencer.log_extent()
        else {
            return if self.served_at.elapsed() < ELECTION_TIMEOUT { Ok(false) } else { Err(not_serving()) };
        };
        self.served_at = Instant::now();
        if std::mem::replace(&mut self.rewrites, rewrites) != rewrites {
            self.cursor.forget_place();
        }
        let limit = committed.min(logged).min(self.through);
        let has_work = self.cursor.has_work(limit);
        if has_work && self.history.may_change() {
            let history = name_of(&self.monitor)?;
            if std::mem::replace(&mut self.history, history) != history {
                self.beat();
            }
        }
        let records = if has_work { self.cursor.read(limit)? } else { Vec::new() };
        if self.cursor.last() >= committed && !self.cursor.has_work(limit) {
            let unconfirmed = asked_at - confirmed_at - USUAL_SILENCE;
            self.complete_until_ms =
                Some(synced_at_ms.min(asked_at_ms - unconfirmed.0 as i64)).filter(|&time| time > 0);
        } else if let Some(time) = leading_records(&records).last().and_then(|last| Txn::peek_time(last.txn))
        {
            // The next txn may be of the same millisecond, and the leader's clock may be ahead of ours.
            self.complete_until_ms = self.complete_until_ms.max(Some(asked_at_ms.min(time - 1)));
        }
        self.send(&records);
        Ok(self.cursor.has_work(limit))
    }

    fn send(&mut self, records: &[u8]) {
        let Some(changes) = &mut self.changes else {
            if !records.is_empty() {
                let line =
                    StreamLine::Records { records: BASE64_STANDARD.encode(records), mark: self.mark() };
                line.write_to(&mut self.unsent);
            }
            return;
        };
        for record in leading_records(records) {
            match Txn::decode(record.txn) {
                Ok(txn) => changes
                    .of(&txn)
                    .into_iter()
                    .for_each(|txn| StreamLine::Txn(txn).write_to(&mut self.unsent)),
                Err(error) => {
                    let error = format!("cannot decode the txn {}: {error}", record.zxid);
                    return self.end(StreamFault::new(FaultReason::Unreadable, error));
                }
            }
        }
    }

    fn end(&mut self, fault: StreamFault) {
        StreamLine::Error(fault).write_to(&mut self.unsent);
        self.has_ended = true;
    }
}

impl Iterator for TxnStream {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        let beat_at = Instant::now() + if self.changes.is_some() { TAIL_HEARTBEAT } else { BACKUP_HEARTBEAT };
        while self.unsent.is_empty() {
            if self.has_ended {
                return None;
            }
            self.has_ended = self.cursor.last() >= self.through;
            if self.has_ended {
                self.beat();
                break;
            }
            thread::sleep(self.next_step_at.saturating_duration_since(Instant::now()));
            match self.step() {
                Err(fault) => self.end(fault),
                Ok(true) => {}
                Ok(false) => self.next_step_at = Instant::now() + POLL_INTERVAL,
            }
            if self.unsent.is_empty() && Instant::now() >= beat_at {
                self.beat();
            }
        }
        Some(std::mem::take(&mut self.unsent).into())
    }
}
