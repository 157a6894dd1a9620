//! Turns commands into writes and jobs, and their results into completions. It does no I/O.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{io, mem};

use proto::Zxid;
use proto::time::{Millis, Moment};
use zab::storage_commands::{Command, Completion, LogRead, Recovered};

use super::appender::{Appender, LogWrite};
use super::disk::{Disk, DiskFile};
use super::error::Result;
use super::files::{Files, HistoryFile};
use super::job::{Job, JobDone, JobKind, JobOutcome, Lane, ProgressUpdate};
use super::log_format::record_len;
use super::paced_writer::CancelFlag;
use super::purge::{HAS_LOST_DATA, ManualPurge};
use super::recovery::{RecoveredPosition, Recovery};
use super::replay::LoadTimes;
use super::settings::Settings;
use super::snapshot_policy::SnapshotPolicy;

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
    pub logs_started: u64,
    pub files_purged: u64,
}

/// How much of the logs others may read while the server runs.
#[derive(Clone, Copy, Debug)]
pub struct LogExtent {
    /// A commit is noted only after any truncation before it, so no record up to here is ever discarded.
    pub committed: Zxid,
    pub logged: Zxid,
    /// How often logs have been cut or replaced. An offset in a log holds only while this stays the same.
    pub rewrites: u64,
}

enum SpareLog {
    /// One is made when the log in use needs a successor.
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
    spare: SpareLog,
    appended: Zxid,
    logged: Zxid,
    committed: Zxid,
    rewrites: u64,
    /// What the progress record was last given, and when it may next be.
    recorded: ProgressUpdate,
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
    snapshot_policy: SnapshotPolicy,
    purge_requested: bool,
    snap_retain_count: usize,
    purges_when_short: bool,
    /// The files have grown since the free space was last looked at.
    is_room_check_due: bool,
    manual_purge: Option<ManualPurge>,
    cancel_background: CancelFlag,
    stopping: CancelFlag,
    stats: StorageStats,
}

/// Recovers a server's files, whose directories stay locked until the store and its jobs are dropped.
pub fn open(disk: Arc<dyn Disk>, settings: Settings) -> Result<(Store, Recovered)> {
    let files = Files::new(disk, settings);
    let Recovery { recovered, position } = files.recover_at_start()?;
    Ok((Store::new(files, position, recovered.loss.is_none()), recovered))
}

impl Store {
    fn new(files: Files, position: RecoveredPosition, is_whole: bool) -> Self {
        let mut store = Self {
            snapshot_policy: SnapshotPolicy::new(&files.settings),
            snap_retain_count: files.settings.snap_retain_count,
            purges_when_short: files.settings.purges_when_short,
            is_room_check_due: true,
            files: Arc::new(files),
            waiting: VecDeque::new(),
            completions: VecDeque::new(),
            jobs: VecDeque::new(),
            busy: Default::default(),
            appender: None,
            spare: SpareLog::Absent,
            appended: Zxid::ZERO,
            logged: Zxid::ZERO,
            committed: Zxid::ZERO,
            rewrites: 0,
            recorded: ProgressUpdate::default(),
            record_at: Moment::ZERO,
            is_closing: false,
            is_whole,
            reads: VecDeque::new(),
            waiting_bytes: 0,
            buffered_bytes: 0,
            in_flight_bytes: 0,
            purge_requested: false,
            manual_purge: None,
            cancel_background: CancelFlag::default(),
            stopping: CancelFlag::default(),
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
                self.start(JobKind::Read(read));
            }
        }
        self.jobs.pop_front()
    }

    /// Brings the progress record up to date, if that is due. Returns when to call it again, unless
    /// something else happens first.
    #[inline]
    pub fn record_progress(&mut self, now: Moment) -> Moment {
        let progress = self.progress();
        if progress == self.recorded
            || !self.is_whole
            || self.is_busy(Lane::Progress)
            || self.is_busy(Lane::Ordered)
        {
            return Moment::NEVER;
        }
        if now < self.record_at && !progress.is_final {
            return self.record_at;
        }
        self.recorded = progress;
        self.record_at = now + PROGRESS_INTERVAL;
        self.start(JobKind::Record(progress));
        Moment::NEVER
    }

    fn progress(&self) -> ProgressUpdate {
        let is_final = self.is_closing && self.waiting.is_empty() && self.is_drained();
        ProgressUpdate { durable: self.logged, committed: self.committed, is_final }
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
            JobOutcome::LogStarted(log) => {
                self.appender = Some(Appender::new(log));
                self.stats.logs_started += 1;
                self.is_room_check_due = true;
            }
            JobOutcome::Completed(completion) => self.completions.push_back(completion),
            JobOutcome::Recorded => {}
            JobOutcome::Truncated(keep) => {
                self.appended = self.appended.min(keep);
                self.logged = self.appended;
                self.rewrites += 1;
                self.stats.last_snapshot.take_if(|snapshot| snapshot.zxid > keep);
                self.completions.push_back(Completion::Done);
            }
            JobOutcome::Replaced(snapshot) => {
                self.is_whole = true;
                self.move_to(RecoveredPosition {
                    last_zxid: snapshot.zxid,
                    snapshot: Some(snapshot),
                    ..RecoveredPosition::default()
                });
                self.completions.push_back(Completion::Done);
            }
            JobOutcome::Reloaded(reloaded) => {
                let Recovery { recovered, position } = *reloaded;
                self.is_whole = recovered.loss.is_none();
                self.move_to(position);
                self.completions.push_back(Completion::Reloaded(Box::new(recovered)));
            }
            JobOutcome::Snapshot(None) => self.stats.snapshots_abandoned += 1,
            JobOutcome::Snapshot(written) => {
                self.stats.snapshots_written += 1;
                self.is_room_check_due = true;
                self.stats.last_snapshot = written;
            }
            JobOutcome::Purged(count) => self.stats.files_purged += count as u64,
            JobOutcome::RoomMade(made) => {
                self.stats.files_purged += made.files_purged as u64;
                // Without newer txns, another snapshot would supersede nothing.
                let is_covered =
                    self.stats.last_snapshot.as_ref().is_some_and(|last| last.zxid >= self.committed);
                if made.needs_snapshot && !is_covered {
                    self.snapshot_policy.request();
                }
            }
            JobOutcome::ManualPurge(outcome) => {
                if let ManualPurge::Done(removed) = &outcome {
                    self.stats.files_purged += removed.len() as u64;
                }
                self.manual_purge = Some(outcome);
            }
            JobOutcome::Spare(file) => self.spare = file.map_or(SpareLog::Refused, SpareLog::Ready),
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

    pub fn set_purging(&mut self, snap_retain_count: usize, when_short: bool) {
        self.snap_retain_count = snap_retain_count;
        self.purges_when_short = when_short;
    }

    /// A purge that keeps `keep` snapshots, whatever the settings say. See [`Store::manual_purge`].
    pub fn request_manual_purge(&mut self, keep: usize) -> std::result::Result<(), &'static str> {
        if matches!(self.manual_purge, Some(ManualPurge::Waiting { .. } | ManualPurge::Running)) {
            return Err("another purge is under way");
        }
        self.manual_purge = Some(ManualPurge::Waiting { keep });
        Ok(())
    }

    pub fn manual_purge(&self) -> Option<&ManualPurge> {
        self.manual_purge.as_ref()
    }

    /// Of the newest committed view, or of the next if there is none.
    pub fn request_snapshot(&mut self) {
        self.snapshot_policy.request();
    }

    /// For a shutdown: snapshots, purges and spares give up, and no more begin. Commands go on.
    pub fn cancel_background(&mut self) {
        self.stopping.set();
        self.cancel_background.set();
    }

    pub fn stats(&self) -> &StorageStats {
        &self.stats
    }

    pub fn log_extent(&self) -> LogExtent {
        LogExtent { committed: self.committed, logged: self.logged, rewrites: self.rewrites }
    }

    fn move_to(&mut self, position: RecoveredPosition) {
        self.rewrites += 1;
        self.appended = position.last_zxid;
        self.logged = position.last_zxid;
        self.snapshot_policy.restart(position.txns_since_snapshot, position.bytes_since_snapshot);
        self.stats.last_snapshot = position.snapshot;
        self.committed = Zxid::ZERO;
        self.recorded = ProgressUpdate { durable: position.last_zxid, ..ProgressUpdate::default() };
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
        let kind = match command {
            Command::Append { zxid, ref txn } => return (!self.append(zxid, txn)).then_some(command),
            Command::Committed(view) => {
                self.committed = view.zxid();
                self.snapshot_policy.on_committed(view);
                return None;
            }
            _ if !self.is_drained() => return Some(command),
            Command::ReadLog(_) => unreachable!("reads do not queue"),
            Command::SetAcceptedEpoch(epoch) => JobKind::AcceptEpoch(epoch),
            Command::SetCurrentEpoch(epoch, history) => {
                JobKind::EnterEpoch { epoch, history, durable: self.logged }
            }
            Command::SavePasswords(saved) => JobKind::SavePasswords(saved.0),
            Command::SaveWayBack(way_back) => JobKind::SaveWayBack(way_back),
            Command::MarkLoss => JobKind::MarkLoss,
            _ if !self.release_history() => return Some(command),
            Command::Refilled => JobKind::Refilled,
            Command::Truncate { keep } => JobKind::Truncate { keep },
            Command::InstallSnapshot(view) => JobKind::InstallSnapshot(view),
            Command::ReplaceHistory(view) => JobKind::ReplaceHistory(view),
            Command::Patch { after, txns } => JobKind::Patch { after, txns },
            Command::Reload => JobKind::Reload,
        };
        self.start(kind);
        None
    }

    /// Lets go of the log, and stops all work on the old history. False until that has stopped.
    fn release_history(&mut self) -> bool {
        self.appender = None;
        self.snapshot_policy.forget_views();
        self.cancel_background.set();
        !self.is_busy(Lane::Background) && !self.is_busy(Lane::Progress)
    }

    /// False if the txn, or some of it, has to wait.
    #[inline]
    fn append(&mut self, zxid: Zxid, txn: &[u8]) -> bool {
        assert!(zxid > self.appended, "txn {zxid} would be logged after {}", self.appended);
        let len = record_len(txn) as u64;
        let capacity = self.files.settings.log_capacity();
        let has_spare = matches!(self.spare, SpareLog::Ready(_));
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
        self.snapshot_policy.on_appended(len);
        self.stats.txns_appended += 1;
        true
    }

    fn roll(&mut self, first: Zxid) {
        assert!(self.is_whole, "txn {first} would be logged after a loss");
        if self.is_drained() {
            self.appender = None;
            let spare = match mem::replace(&mut self.spare, SpareLog::Absent) {
                SpareLog::Ready(file) => Some(file),
                SpareLog::Absent | SpareLog::Refused => None,
            };
            self.start(JobKind::StartLog { first, previous: self.appended, spare });
        }
    }

    /// An idle server never needs a second zero-filled log, so none is made until the first is a quarter full.
    fn plan_spare(&mut self) {
        let needs_spare =
            |log: &Appender| !log.is_zero_filled() || log.len() >= self.files.settings.log_capacity() / 4;
        if matches!(self.spare, SpareLog::Absent)
            && !self.is_busy(Lane::Spare)
            && self.appender.as_ref().is_some_and(needs_spare)
        {
            self.start(JobKind::FillSpare(self.stopping.clone()));
        }
    }

    fn plan_background(&mut self) {
        if !self.is_whole && matches!(self.manual_purge, Some(ManualPurge::Waiting { .. })) {
            self.manual_purge = Some(ManualPurge::Failed(HAS_LOST_DATA.into()));
        }
        if self.is_busy(Lane::Background) || self.is_busy(Lane::Ordered) || !self.is_whole {
            return;
        }
        if self.cancel_background.is_set() {
            self.cancel_background = CancelFlag::default();
        }
        if let Some(ManualPurge::Waiting { keep }) = self.manual_purge {
            self.manual_purge = Some(ManualPurge::Running);
            self.start(JobKind::ManualPurge { keep, cancel: self.cancel_background.clone() });
        } else if mem::take(&mut self.purge_requested) {
            self.start(JobKind::Purge {
                keep: self.snap_retain_count,
                cancel: self.cancel_background.clone(),
            });
        } else if mem::take(&mut self.is_room_check_due) && self.purges_when_short {
            self.start(JobKind::MakeRoom(self.cancel_background.clone()));
        } else if let Some(view) = self.snapshot_policy.take_due(self.logged) {
            self.start(JobKind::Snapshot(view, self.cancel_background.clone()));
        }
    }

    fn start(&mut self, kind: JobKind) {
        assert!(!mem::replace(&mut self.busy[kind.lane() as usize], true), "a lane takes one job at a time");
        self.jobs.push_back(Job { files: self.files.clone(), kind });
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
