//! What a shard does as time passes: activity reports, deadlines, and keeping within its budget.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::mem;

use proto::SessionId;
use proto::time::{Millis, Moment};
use state::messages::{ConnId, Submission};
use state::session::lease_of;

use crate::shard::connection::{Conn, ConnPhase, Pause};
use crate::shard::disconnect_reason::DisconnectReason;
use crate::shard::limits;
use crate::shard::shard::{Shard, find};

/// How often to try again with submissions that the sequencer has not taken.
const RETRY: Millis = Millis(5);
/// Once connections have been shed, buffers must grow by this before all are looked at again.
const SHED_STEP: usize = 1 << 20;

/// Which sessions have been heard from since the last report.
pub struct Activity {
    heard: Vec<ConnId>,
    /// The same, for connections that have closed since.
    departed: Vec<(SessionId, Moment)>,
    reported_at: Moment,
    due: Moment,
    /// The oldest report since which the sequencer has not been seen to run.
    unanswered_since: Option<Moment>,
}

impl Activity {
    pub fn new(interval: Millis, now: Moment) -> Self {
        Self {
            heard: Vec::new(),
            departed: Vec::new(),
            reported_at: now,
            due: now.next_multiple(interval),
            unanswered_since: None,
        }
    }

    #[inline]
    pub(crate) fn hear(&mut self, conn: &mut Conn, now: Moment) {
        conn.heard_at = now;
        if !conn.listed.heard && conn.has_session() {
            conn.listed.heard = true;
            self.heard.push(conn.id);
        }
    }

    pub(crate) fn depart(&mut self, conn: &mut Conn) {
        if mem::take(&mut conn.listed.heard) {
            self.departed.push((conn.session, conn.heard_at));
        }
    }
}

impl Shard {
    /// Call this after reading the sockets that are ready, so that a report leaves nobody out.
    pub fn tick(&mut self, now: Moment) {
        self.state.now = now;
        while let Some(&(at, id)) = self.state.deadlines.first()
            && at <= now
        {
            self.on_deadline(id);
        }
        if now >= self.state.review_at && self.needs_review() {
            self.review();
        }
        if now >= self.state.activity.due && !self.state.is_congested {
            self.report_activity();
            self.state.log.report_left_out(now);
            self.state.shed_above = 2 * self.state.budget;
        }
    }

    #[inline]
    pub fn is_report_due(&self, now: Moment) -> bool {
        now >= self.state.activity.due
    }

    /// The sequencer ends the leases of a member that is cut off, and this does so if the sequencer is stuck.
    /// Each report wakes it, so only the time from a report that it has not answered counts.
    pub fn watch_sequencer(&mut self, alive_at: Moment, now: Moment) {
        let activity = &mut self.state.activity;
        let since = activity.unanswered_since.filter(|&since| alive_at < since).unwrap_or(now);
        activity.unanswered_since = Some(since);
        if now - since < lease_of(self.state.config.settings.min_session_timeout_ms) {
            return;
        }
        for (_, conn) in &mut self.conns {
            if conn.has_session() && !conn.is_closed() && lease_of(conn.timeout_ms) <= now - since {
                self.state.close(conn, DisconnectReason::SequencerStuck);
            }
        }
    }

    /// When `tick` is next needed, if that is before the next multiple of the activity interval.
    pub fn next_deadline(&self) -> Option<Moment> {
        let state = &self.state;
        let deadlines = [
            state.deadlines.first().map(|&(at, _)| at),
            self.needs_review().then_some(state.review_at),
            state.is_congested.then(|| state.now + RETRY),
        ];
        let first = deadlines.into_iter().flatten().min()?;
        (first < state.now.next_multiple(state.config.settings.activity_interval)).then_some(first)
    }

    fn on_deadline(&mut self, id: ConnId) {
        let state = &mut self.state;
        let conn = find(&mut self.conns, id).expect("a deadline goes with its connection");
        match conn.phase {
            ConnPhase::Closing => state.abort(conn, DisconnectReason::Finished),
            // A long listing keeps its caller waiting, which is no fault of the caller's.
            ConnPhase::Word(_) if conn.output.len() == 0 => {
                state.set_deadline(conn, Some(state.now + state.config.settings.sessionless_timeout))
            }
            ConnPhase::Word(_) => state.abort(conn, DisconnectReason::WordUnread),
            _ if state.is_suspended() && conn.timeout_ms > 0 => {
                state.close(conn, DisconnectReason::SuspendedTooLong)
            }
            _ => {
                state.counters.sessionless_expired += 1;
                state.abort(conn, DisconnectReason::Sessionless);
            }
        }
    }

    fn report_activity(&mut self) {
        let state = &mut self.state;
        let (now, interval, is_suspended) =
            (state.now, state.config.settings.activity_interval, state.is_suspended());
        let activity = &mut state.activity;
        let mut last_heard = mem::take(&mut activity.departed);
        activity.heard.retain(|&id| {
            let Some(conn) = find(&mut self.conns, id).filter(|conn| conn.listed.heard) else { return false };
            let waits = is_suspended || conn.waits_for_server();
            if waits {
                conn.heard_at = now;
            } else if conn.queue.is_empty() {
                conn.queue = VecDeque::new();
            }
            last_heard.push((conn.session, conn.heard_at));
            conn.listed.heard = waits;
            waits
        });
        // If this thread has stood still, pings may lie unread. They get a whole interval to be found.
        let through = now.min(activity.reported_at + interval + interval);
        activity.due = (if through < now { now + interval - Millis(1) } else { now }).next_multiple(interval);
        activity.reported_at = now;
        state.submissions.push(Submission::Activity { shard: state.index, through, last_heard });
    }

    fn needs_review(&self) -> bool {
        !self.state.waiting.is_empty() || self.state.held.total() > self.state.budget
    }

    /// Drops connections that sit on buffers others need, and lets those in line try again.
    fn review(&mut self) {
        let state = &mut self.state;
        if !state.waiting.is_empty() && state.reserved >= state.budget / 2 {
            for (_, conn) in &mut self.conns {
                if is_stalled(conn, state.now) && conn.has_room() {
                    state.abort(conn, DisconnectReason::BufferLimit(conn.charged.total()));
                }
            }
        }
        for id in mem::take(&mut state.waiting) {
            if let Some(conn) = find(&mut self.conns, id).filter(|conn| conn.pause == Some(Pause::Capacity)) {
                state.resume(conn);
            }
        }
        if state.held.total() > state.budget {
            let (now, held, budget) = (state.now, state.held.total(), state.budget);
            self.shed(held, budget, |conn| if is_stalled(conn, now) { conn.charged.total() } else { 0 });
        }
        self.state.review_at = self.state.now + self.state.config.settings.throttle.stall_time.max(Millis(1));
    }

    #[inline]
    pub(crate) fn shed_if_urgent(&mut self) {
        if self.state.held.own > self.state.shed_above {
            let limit = 2 * self.state.budget;
            self.shed(self.state.held.own, limit, |conn| conn.charged.own);
            self.state.shed_above = limit.max(self.state.held.own + SHED_STEP);
        }
    }

    /// Drops the worst offenders until the rest are within `limit`. The worst that remains is not
    /// counted, so that one reply may be larger than a shard's budget.
    #[cold]
    fn shed(&mut self, mut held: usize, limit: usize, excess: impl Fn(&Conn) -> usize) {
        let mut largest: Vec<_> = self
            .conns
            .iter()
            .map(|(slot, conn)| (excess(conn), slot))
            .filter(|&(bytes, _)| bytes > 0)
            .collect();
        largest.sort_unstable_by_key(|&(bytes, slot)| (Reverse(bytes), self.conns[slot].progress_at));
        for (bytes, slot) in largest {
            held -= bytes;
            if held <= limit {
                break;
            }
            self.state.abort(&mut self.conns[slot], DisconnectReason::BufferLimit(bytes));
        }
    }
}

/// Whether the client is why the connection's buffers have stood still.
fn is_stalled(conn: &Conn, now: Moment) -> bool {
    let waits_for_client = conn.output.len() > 0 || conn.pause.is_none() && !conn.input.is_empty();
    waits_for_client && now - conn.progress_at >= limits::STALL
}
