//! Times the stages of a write, a batch at a time, with up to three looks at the clock in a turn.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use measure::{Distribution, LogThrottle};
use proto::Zxid;
use proto::time::{Moment, Time};
use proto::txn::Txn;
use replica::Effects;
use replica::status::{ReplicaProgress, ZabState};
use state::messages::Submission;
use storage::{Lane, StorageStats};
use zab::storage_commands::Command;

use crate::host::clock;

/// With more batches than this waiting for a commit, further ones are not timed.
const MAX_OPEN: usize = 1024;

/// Since the start or the last reset.
#[derive(Clone, Debug, Default)]
pub struct Timings {
    pub queue_us: Distribution,
    pub prep_us: Distribution,
    pub log_us: Distribution,
    pub quorum_us: Distribution,
    pub apply_us: Distribution,
    pub txns_per_write: Distribution,
    pub bytes_per_write: Distribution,
    pub slow_flushes: u64,
    /// As `quorum_us`, while leading.
    pub quorum_ack_ms: Distribution,
    /// From the time in a txn, by the leader's clock, until it arrived here, or committed here.
    pub proposal_ms: Distribution,
    pub propagation_ms: Distribution,
    /// As `propagation_ms`, while not leading.
    pub commit_propagation_ms: Distribution,
    pub snapshot_ms: Distribution,
    pub election_ms: Distribution,
    pub sync_ms: Distribution,
    pub unavailable_ms: Distribution,
    pub leader_unavailable_ms: Distribution,
    /// The age of the log write in flight, if it is overdue.
    pub stalled_flush: Option<Duration>,
    pub cpu: Duration,
}

/// The last txn of a batch that has not committed.
struct UncommittedBatch {
    zxid: Zxid,
    proposed: Instant,
    wall_ms: i64,
}

pub(super) struct StageMetrics {
    timings: Timings,
    /// When the clock was last read.
    now: Instant,
    time: Time,
    /// When `time` was read.
    turn_began: Instant,
    is_member: bool,
    progress: ReplicaProgress,
    state_since: Instant,
    unavailable_since: Instant,
    open: VecDeque<UncommittedBatch>,
    writing_since: Option<Instant>,
    txns_written: u64,
    slow_flush: Duration,
    throttle: LogThrottle,
    background_since: Instant,
    snapshots_written: u64,
}

impl StageMetrics {
    pub fn new(slow_flush: Duration, is_member: bool) -> Self {
        let now = Instant::now();
        let state = if is_member { ZabState::Election } else { ZabState::Broadcast };
        Self {
            timings: Timings::default(),
            now,
            time: Time { now: Moment::ZERO, wall_ms: 0 },
            turn_began: now,
            is_member,
            progress: ReplicaProgress { state, is_leading: false, proposals: 0 },
            state_since: now,
            unavailable_since: now,
            open: VecDeque::new(),
            writing_since: None,
            txns_written: 0,
            slow_flush,
            throttle: LogThrottle::default(),
            background_since: now,
            snapshots_written: 0,
        }
    }

    pub fn read(&self) -> Timings {
        let age = self.writing_since.map(|since| self.now - since);
        let stalled_flush = age.filter(|&age| age > self.slow_flush);
        Timings { stalled_flush, cpu: clock::thread_time(), ..self.timings.clone() }
    }

    /// The last txn of the oldest batch that has not committed, and how long the batch has been here.
    pub fn oldest_uncommitted(&self) -> Option<(Zxid, Duration)> {
        self.open.front().map(|open| (open.zxid, self.now - open.proposed))
    }

    pub fn reset(&mut self) {
        self.timings = Timings::default();
    }

    /// When the clock was last read.
    pub fn now(&self) -> Instant {
        self.now
    }

    pub fn begin_turn(&mut self, time: Time) {
        self.now = Instant::now();
        self.time = time;
        self.turn_began = self.now;
    }

    fn lap(&mut self) -> Duration {
        let before = mem::replace(&mut self.now, Instant::now());
        self.now - before
    }

    pub fn on_taken(&mut self, submissions: &[Submission], sent: Instant) {
        if submissions.iter().any(|submission| matches!(submission, Submission::Request(_))) {
            self.timings.queue_us.record_micros(self.now - sent);
        }
    }

    pub fn on_applied(&mut self, effects: &Effects) {
        if !effects.batches.is_empty() {
            let spent = self.lap();
            self.timings.apply_us.record_micros(spent);
        }
    }

    pub fn on_polled(&mut self, progress: ReplicaProgress, effects: &Effects) {
        let before = mem::replace(&mut self.progress, progress);
        if progress.state != before.state {
            self.on_state(before.state);
        }
        if progress.proposals != before.proposals {
            let spent = self.lap();
            self.timings.prep_us.record_micros(spent);
        } else {
            self.on_applied(effects);
        }
        if progress.state == ZabState::Broadcast {
            self.follow_commits(&effects.storage);
        }
    }

    fn follow_commits(&mut self, commands: &[Command]) {
        let last_txn = commands.iter().rev().find_map(|command| match command {
            Command::Append { zxid, txn } => Some((*zxid, Txn::peek_time(txn)?)),
            _ => None,
        });
        // A large txn is slow to apply.
        let wall_now_ms = self.time.wall_ms + (self.now - self.turn_began).as_millis() as i64;
        let age_ms = |wall_ms: i64| wall_now_ms.saturating_sub(wall_ms).max(0) as u64;
        if let Some((zxid, wall_ms)) = last_txn.filter(|_| self.open.len() < MAX_OPEN) {
            self.open.push_back(UncommittedBatch { zxid, proposed: self.now, wall_ms });
            if !self.progress.is_leading {
                self.timings.proposal_ms.record(age_ms(wall_ms));
            }
        }
        let Some(Command::Committed(view)) = commands.last() else { return };
        while let Some(open) = self.open.pop_front_if(|open| open.zxid <= view.zxid()) {
            self.timings.propagation_ms.record(age_ms(open.wall_ms));
            let waited = self.now - open.proposed;
            if self.is_member {
                self.timings.quorum_us.record_micros(waited);
            }
            if self.is_member && self.progress.is_leading {
                self.timings.quorum_ack_ms.record(waited.as_millis() as u64);
            } else if self.is_member {
                self.timings.commit_propagation_ms.record(age_ms(open.wall_ms));
            }
        }
    }

    #[cold]
    fn on_state(&mut self, before: ZabState) {
        let ReplicaProgress { state, is_leading, .. } = self.progress;
        let timings = &mut self.timings;
        let spent = (self.now - mem::replace(&mut self.state_since, self.now)).as_millis() as u64;
        match before {
            ZabState::Election => timings.election_ms.record(spent),
            ZabState::Synchronization if state == ZabState::Broadcast && !is_leading => {
                timings.sync_ms.record(spent)
            }
            ZabState::Broadcast => self.unavailable_since = self.now,
            ZabState::Discovery | ZabState::Synchronization => {}
        }
        if state == ZabState::Broadcast {
            let away = (self.now - self.unavailable_since).as_millis() as u64;
            timings.unavailable_ms.record(away);
            if is_leading {
                timings.leader_unavailable_ms.record(away);
            }
        }
        self.open.clear();
    }

    /// `appended` counts every txn since the start, up to the end of this write.
    pub fn on_writing(&mut self, appended: u64) {
        self.writing_since = Some(self.now);
        self.timings.txns_per_write.record(appended - mem::replace(&mut self.txns_written, appended));
    }

    pub fn on_written(&mut self, bytes: usize) {
        let Some(since) = self.writing_since.take() else { return };
        let spent = self.now - since;
        self.timings.log_us.record_micros(spent);
        self.timings.bytes_per_write.record(bytes as u64);
        if spent > self.slow_flush {
            self.timings.slow_flushes += 1;
            if self.throttle.allows(self.time.now) {
                tracing::warn!(
                    "slow flush: writing {bytes} bytes of log took {spent:.1?}, over fsync.warningthresholdms ({} so far). \
                     Writes wait for it: see what else uses the device of dataLogDir",
                    self.timings.slow_flushes
                );
            }
        }
    }

    pub fn on_job(&mut self, lane: Lane) {
        if lane == Lane::Background {
            self.background_since = self.now;
        }
    }

    pub fn on_job_done(&mut self, stats: &StorageStats) {
        if mem::replace(&mut self.snapshots_written, stats.snapshots_written) != stats.snapshots_written {
            self.timings.snapshot_ms.record(self.background_since.elapsed().as_millis() as u64);
        }
    }
}
