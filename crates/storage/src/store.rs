//! Turns commands into writes and jobs, and their results into completions. It does no I/O.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{io, mem};

use proto::Zxid;
use proto::time::{Millis, Moment};
use zab::storage_commands::{Command, Completion, LogRead};

use super::appender::{Appender, LogWrite};
use super::background::Cancel;
use super::disk::DiskFile;
use super::error::Result;
use super::files::{Files, HistoryFile};
use super::job::{Job, JobDone, Lane, Outcome, Reach, Work};
use super::log_format::record_len;
use super::recovery::Position;
use crate::replay::LoadTimes;
use crate::snapshot_policy::Schedule;

/// The progress record is at most this far behind, and the time of one write.
pub const PROGRESS_INTERVAL: Millis = Millis(200);

/// Counts are since the start.
#[derive(Clone, Debug, Default)]
pub struct StorageStats {
    /// The snapshot last loaded or written.
    pub last_snapshot: Option<HistoryFile>,
    /// At the start, on top of the snapshot.
    pub txns_replayed: u64,
    /// At the start.
    pub load_times: LoadTimes,
    pub snapshots_written: u64,
    /// Cancelled, or too large for the disk.
    pub snapshots_abandoned: u64,
    pub txns_appended: u64,
    pub log_writes: u64,
    pub log_bytes_written: u64,
    pub logs_started: u64,
    pub files_purged: u64,
}

enum Spare {
    /// One is made when the log in use calls for it.
    Absent,
    Ready(Arc<dyn DiskFile>),
    /// There was no room. It is tried again for the next log.
    Refused,
}

/// After any call that feeds it, drain [`Store::next_write`], [`Store::next_job`] and
/// [`Store::next_completion`]. After an error it must not be used again.
pub struct Store {
    files: Arc<Files>,
    /// Commands that cannot start yet.
    waiting: VecDeque<Command>,
    completions: VecDeque<Completion>,
    jobs: VecDeque<Job>,
    busy: [bool; Lane::ALL.len()],
    appender: Option<Appender>,
    spare: Spare,
    appended: Zxid,
    logged: Zxid,
    committed: Zxid,
    /// What the progress record was last given, and when it may next be.
    recorded: Reach,
    record_at: Moment,
    is_closing: bool,
    /// False from finding a loss until the history is replaced. The files are then left alone.
    is_whole: bool,
    /// The replica asks for at most one for each link.
    reads: VecDeque<LogRead>,
    /// The backlog, by stage.
    waiting_bytes: usize,
    buffered_bytes: usize,
    in_flight_bytes: usize,
    schedule: Schedule,
    purge_requested: bool,
    cancel_background: Cancel,
    stopping: Cancel,
    stats: StorageStats,
}

impl Store {
    pub(super) fn new(files: Files, position: Position, is_whole: bool) -> Self {
        let mut store = Self {
            schedule: Schedule::new(&files.settings),
            files: Arc::new(files),
            waiting: VecDeque::new(),
            completions: VecDeque::new(),
            jobs: VecDeque::new(),
            busy: Default::default(),
            appender: None,
            spare: Spare::Absent,
            appended: Zxid::ZERO,
            logged: Zxid::ZERO,
            committed: Zxid::ZERO,
            recorded: Reach::default(),
            record_at: Moment::ZERO,
            is_closing: false,
            is_whole,
            reads: VecDeque::new(),
            waiting_bytes: 0,
            buffered_bytes: 0,
            in_flight_bytes: 0,
            purge_requested: false,
            cancel_background: Cancel::default(),
            stopping: Cancel::default(),
            stats: StorageStats {
                txns_replayed: position.txns_since_snapshot,
                load_times: position.load_times,
                ..StorageStats::default()
            },
        };
        store.move_to(position);
        store
    }

    /// The driver bounds what waits here, by [`Store::backlog_bytes`].
    #[inline]
    pub fn submit(&mut self, command: Command) {
        match &command {
            Command::Append { txn, .. } => self.waiting_bytes += txn.len(),
            Command::ReadLog(read) => return self.reads.push_back(*read),
            _ => {}
        }
        if !self.waiting.is_empty() {
            self.waiting.push_back(command);
        } else if let Some(command) = self.try_start(command) {
            self.waiting.push_back(command);
        }
    }

    /// All that has been appended since the last write, unless one is still in flight.
    pub fn next_write(&mut self) -> Option<LogWrite> {
        let write = self.appender.as_mut()?.next_write(self.files.settings.force_sync)?;
        self.in_flight_bytes = mem::take(&mut self.buffered_bytes);
        self.stats.log_writes += 1;
        self.stats.log_bytes_written += write.bytes().len() as u64;
        self.advance();
        Some(write)
    }

    pub fn on_written(&mut self, write: LogWrite, result: io::Result<usize>) -> Result<()> {
        let appender = self.appender.as_mut().expect("a log stays open while it is being written");
        if let Some(zxid) = appender.on_written(write, result)? {
            self.logged = zxid;
            self.completions.push_back(Completion::Logged(zxid));
        }
        self.in_flight_bytes = 0;
        self.advance();
        Ok(())
    }

    pub fn next_job(&mut self) -> Option<Job> {
        if !self.stopping.is_set() {
            self.plan_spare();
            self.plan_background();
            if let Some(read) = self.reads.pop_front_if(|_| !self.busy[Lane::Read as usize]) {
                self.start(Work::Read(read));
            }
        }
        self.jobs.pop_front()
    }

    /// Brings the progress record up to date, if that is due. Returns when to call it again, unless
    /// something else happens first.
    #[inline]
    pub fn record_progress(&mut self, now: Moment) -> Moment {
        let reach = self.reach();
        if reach == self.recorded
            || !self.is_whole
            || self.is_busy(Lane::Progress)
            || self.is_busy(Lane::Ordered)
        {
            return Moment::NEVER;
        }
        if now < self.record_at && !reach.is_final {
            return self.record_at;
        }
        (self.recorded, self.record_at) = (reach, now + PROGRESS_INTERVAL);
        self.start(Work::Record(reach));
        Moment::NEVER
    }

    fn reach(&self) -> Reach {
        let is_final = self.is_closing && self.waiting.is_empty() && self.is_drained();
        Reach { durable: self.logged, committed: self.committed, is_final }
    }

    /// For a clean stop, once no more commands will come. Returns whether the record says so yet.
    pub fn close(&mut self) -> bool {
        self.is_closing = true;
        !self.is_whole || self.recorded.is_final && !self.is_busy(Lane::Progress)
    }

    pub fn on_job_done(&mut self, JobDone { lane, outcome }: JobDone) -> Result<()> {
        let outcome = outcome?;
        self.busy[lane as usize] = false;
        match outcome {
            Outcome::LogStarted(log) => {
                self.appender = Some(Appender::new(log));
                self.stats.logs_started += 1;
            }
            Outcome::Completed(completion) => self.completions.push_back(completion),
            Outcome::Recorded => {}
            Outcome::Truncated(keep) => {
                self.appended = self.appended.min(keep);
                self.logged = self.appended;
                self.stats.last_snapshot.take_if(|snapshot| snapshot.zxid > keep);
                self.completions.push_back(Completion::Done);
            }
            Outcome::Replaced(snapshot) => {
                self.is_whole = true;
                self.move_to(Position {
                    last_zxid: snapshot.zxid,
                    snapshot: Some(snapshot),
                    ..Position::default()
                });
                self.completions.push_back(Completion::Done);
            }
            Outcome::Reloaded(reloaded) => {
                let (recovered, position) = *reloaded;
                self.is_whole = recovered.loss.is_none();
                self.move_to(position);
                self.completions.push_back(Completion::Reloaded(Box::new(recovered)));
            }
            Outcome::Snapshot(None) => self.stats.snapshots_abandoned += 1,
            Outcome::Snapshot(written) => {
                self.stats.snapshots_written += 1;
                self.stats.last_snapshot = written;
            }
            Outcome::Purged(count) => self.stats.files_purged += count as u64,
            Outcome::Spare(file) => self.spare = file.map_or(Spare::Refused, Spare::Ready),
        }
        self.advance();
        Ok(())
    }

    pub fn next_completion(&mut self) -> Option<Completion> {
        self.completions.pop_front()
    }

    /// The bytes of the txns that have been submitted and are not durable yet.
    pub fn backlog_bytes(&self) -> usize {
        self.waiting_bytes + self.buffered_bytes + self.in_flight_bytes
    }

    pub fn request_purge(&mut self) {
        self.purge_requested = true;
    }

    /// Of the newest committed root, or of the next if there is none.
    pub fn request_snapshot(&mut self) {
        self.schedule.request();
    }

    /// For a shutdown: snapshots, purges and spares give up, and no more begin. Commands go on.
    pub fn cancel_background(&mut self) {
        self.stopping.set();
        self.cancel_background.set();
    }

    pub fn stats(&self) -> &StorageStats {
        &self.stats
    }

    fn move_to(&mut self, position: Position) {
        (self.appended, self.logged) = (position.last_zxid, position.last_zxid);
        self.schedule.restart(position.txns_since_snapshot, position.bytes_since_snapshot);
        self.stats.last_snapshot = position.snapshot;
        self.committed = Zxid::ZERO;
        self.recorded = Reach { durable: position.last_zxid, ..Reach::default() };
    }

    fn advance(&mut self) {
        while let Some(command) = self.waiting.pop_front() {
            if let Some(command) = self.try_start(command) {
                return self.waiting.push_front(command);
            }
        }
    }

    /// Gives the command back if it has to wait.
    #[inline]
    fn try_start(&mut self, command: Command) -> Option<Command> {
        if self.is_busy(Lane::Ordered) {
            return Some(command);
        }
        let work = match command {
            Command::Append { zxid, ref txn } => return (!self.append(zxid, txn)).then_some(command),
            Command::Committed(root) => {
                self.committed = root.zxid();
                self.schedule.on_committed(root);
                return None;
            }
            _ if !self.is_drained() => return Some(command),
            Command::ReadLog(_) => unreachable!("reads do not queue"),
            Command::SetAcceptedEpoch(epoch) => Work::AcceptEpoch(epoch),
            Command::SetCurrentEpoch(epoch, history) => {
                Work::EnterEpoch { epoch, history, durable: self.logged }
            }
            Command::SavePasswords(saved) => Work::SavePasswords(saved.0),
            Command::MarkLoss => Work::MarkLoss,
            _ if !self.release_history() => return Some(command),
            Command::Refilled => Work::Refilled,
            Command::Truncate { keep } => Work::Truncate { keep },
            Command::InstallSnapshot(root) => Work::InstallSnapshot(root),
            Command::ReplaceHistory(root) => Work::ReplaceHistory(root),
            Command::Patch { after, txns } => Work::Patch { after, txns },
            Command::Reload => Work::Reload,
        };
        self.start(work);
        None
    }

    /// Lets go of the log, and stops all work on the old history. False until that has stopped.
    fn release_history(&mut self) -> bool {
        self.appender = None;
        self.schedule.forget_roots();
        self.cancel_background.set();
        !self.is_busy(Lane::Background) && !self.is_busy(Lane::Progress)
    }

    /// False if the txn, or some of it, has to wait.
    #[inline]
    fn append(&mut self, zxid: Zxid, txn: &[u8]) -> bool {
        assert!(zxid > self.appended, "txn {zxid} would be logged after {}", self.appended);
        let len = record_len(txn) as u64;
        let capacity = self.files.settings.log_capacity();
        let has_spare = matches!(self.spare, Spare::Ready(_));
        let is_finished = |log: &Appender| {
            log.may_end_here() && (log.len() + len > capacity || (has_spare && !log.is_zero_filled()))
        };
        let Some(appender) = self.appender.as_mut().filter(|log| !is_finished(log)) else {
            self.roll(zxid);
            return false;
        };
        if !appender.append(zxid, txn) {
            return false;
        }
        self.appended = zxid;
        self.waiting_bytes -= txn.len();
        self.buffered_bytes += txn.len();
        self.schedule.on_appended(len);
        self.stats.txns_appended += 1;
        true
    }

    fn roll(&mut self, first: Zxid) {
        assert!(self.is_whole, "txn {first} would be logged after a loss");
        if self.is_drained() {
            self.appender = None;
            let spare = match mem::replace(&mut self.spare, Spare::Absent) {
                Spare::Ready(file) => Some(file),
                Spare::Absent | Spare::Refused => None,
            };
            self.start(Work::StartLog { first, previous: self.appended, spare });
        }
    }

    /// A quiet server never needs a second file of zeros, so that waits until the first is in use.
    fn plan_spare(&mut self) {
        let calls_for_one =
            |log: &Appender| !log.is_zero_filled() || log.len() >= self.files.settings.log_capacity() / 4;
        if matches!(self.spare, Spare::Absent)
            && !self.is_busy(Lane::Spare)
            && self.appender.as_ref().is_some_and(calls_for_one)
        {
            self.start(Work::FillSpare(self.stopping.clone()));
        }
    }

    fn plan_background(&mut self) {
        if self.is_busy(Lane::Background) || self.is_busy(Lane::Ordered) || !self.is_whole {
            return;
        }
        if self.cancel_background.is_set() {
            self.cancel_background = Cancel::default();
        }
        if mem::take(&mut self.purge_requested) {
            self.start(Work::Purge(self.cancel_background.clone()));
        } else if let Some(root) = self.schedule.take_due(self.logged) {
            self.start(Work::Snapshot(root, self.cancel_background.clone()));
        }
    }

    fn start(&mut self, work: Work) {
        assert!(!mem::replace(&mut self.busy[work.lane() as usize], true), "a lane takes one job at a time");
        self.jobs.push_back(Job { files: self.files.clone(), work });
    }

    fn is_busy(&self, lane: Lane) -> bool {
        self.busy[lane as usize]
    }

    fn is_drained(&self) -> bool {
        self.appender.as_ref().is_none_or(Appender::is_drained)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.cancel_background();
    }
}
