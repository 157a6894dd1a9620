//! Which sessions have been heard from since the last report to the replica. A report never claims
//! a time through which a ping may lie unread.

use std::mem;

use proto::SessionId;
use proto::time::{Millis, Moment};
use state::messages::{ConnId, Submission};

/// A connection's part in [`Activity`].
#[derive(Default)]
pub struct LastHeard {
    at: Moment,
    is_listed: bool,
}

pub struct Activity {
    interval: Millis,
    listed: Vec<ConnId>,
    /// What the next report holds so far: the sessions whose connections have closed.
    last_heard: Vec<(SessionId, Moment)>,
    reported_at: Moment,
    due_at: Moment,
    /// The oldest report since which the sequencer has not been seen to run.
    unanswered_since: Option<Moment>,
}

impl Activity {
    pub fn new(interval: Millis, now: Moment) -> Self {
        Self {
            interval,
            listed: Vec::new(),
            last_heard: Vec::new(),
            reported_at: now,
            due_at: now.next_multiple(interval),
            unanswered_since: None,
        }
    }

    /// For a connection that has a session.
    #[inline]
    pub fn record_activity(&mut self, id: ConnId, heard: &mut LastHeard, now: Moment) {
        heard.at = now;
        if !mem::replace(&mut heard.is_listed, true) {
            self.listed.push(id);
        }
    }

    /// Puts the session in the next report, if it has been heard from. Returns whether it has.
    pub fn collect(&mut self, session: SessionId, heard: &mut LastHeard) -> bool {
        let was_listed = mem::take(&mut heard.is_listed);
        if was_listed {
            self.last_heard.push((session, heard.at));
        }
        was_listed
    }

    /// As `collect`, for a client that is silent only because it waits for the server. It stays listed.
    pub fn collect_waiting(&mut self, id: ConnId, session: SessionId, heard: &mut LastHeard, now: Moment) {
        heard.at = now;
        if self.collect(session, heard) {
            self.record_activity(id, heard, now);
        }
    }

    #[inline]
    pub fn is_due(&self, now: Moment) -> bool {
        now >= self.due_at
    }

    /// Begins a report. Collect each of these that is still open.
    pub fn take_listed(&mut self) -> Vec<ConnId> {
        mem::take(&mut self.listed)
    }

    pub fn finish_report(&mut self, shard: u16, now: Moment) -> Submission {
        // If this thread has stood still, pings may lie unread. They get a whole interval to be found.
        let through = now.min(self.reported_at + self.interval + self.interval);
        let not_before = if through < now { now + self.interval - Millis(1) } else { now };
        self.due_at = not_before.next_multiple(self.interval);
        self.reported_at = now;
        Submission::Activity { shard, through, last_heard: mem::take(&mut self.last_heard) }
    }

    /// Each report wakes the sequencer, so only the time from a report that it has not answered counts.
    pub fn sequencer_silence(&mut self, alive_at: Moment, now: Moment) -> Millis {
        let since = self.unanswered_since.filter(|&since| alive_at < since).unwrap_or(now);
        self.unanswered_since = Some(since);
        now - since
    }
}
