//! What a shard does as time passes: activity reports and deadlines.

use proto::time::{Millis, Moment};
use state::messages::ConnId;
use state::session::lease_of;

use crate::connection::{ConnPhase, Pause};
use crate::disconnect_reason::DisconnectReason;
use crate::limits;
use crate::shard::{Shard, find};

/// How often to try again with submissions that the sequencer has not taken.
const RETRY: Millis = Millis(5);

impl Shard {
    /// Call this after reading the sockets that are ready, so that a report leaves nobody out.
    pub fn tick(&mut self, now: Moment) {
        self.state.now = now;
        while let Some(id) = self.state.deadlines.overdue(now) {
            self.on_deadline(id);
        }
        self.wake_slowed();
        if now >= self.state.review_at && self.state.run_queues.has_waiting() {
            self.review();
        }
        if self.state.activity.is_due(now) && !self.state.outbox.is_congested() {
            self.report_activity();
            self.state.log.report_left_out(now);
            self.state.shared.scans.prune();
            self.state.memory.hasten_event_review();
            self.state.age_samples();
            self.close_stalled_if_short();
            self.retry_backlogged();
        }
    }

    #[inline]
    pub fn is_report_due(&self, now: Moment) -> bool {
        self.state.activity.is_due(now)
    }

    /// The sequencer ends the leases of a member that is cut off, and this does so if the sequencer is stuck.
    pub fn watch_sequencer(&mut self, alive_at: Moment, now: Moment) {
        let silence = self.state.activity.sequencer_silence(alive_at, now);
        if silence < lease_of(self.state.shortest_timeout_ms) {
            return;
        }
        for (_, conn) in &mut self.conns {
            if conn.has_session() && !conn.is_closed() && lease_of(conn.timeout_ms) <= silence {
                self.state.close(conn, DisconnectReason::SequencerStuck);
            }
        }
    }

    /// When `tick` is next needed, if that is before the next multiple of the activity interval.
    pub fn next_deadline(&self) -> Option<Moment> {
        let state = &self.state;
        let deadlines = [
            state.deadlines.earliest(),
            state.slowed.earliest(),
            self.state.run_queues.has_waiting().then_some(state.review_at),
            state.outbox.is_congested().then(|| state.now + RETRY),
        ];
        let first = deadlines.into_iter().flatten().min()?;
        (first < state.now.next_multiple(state.config.settings.activity_interval)).then_some(first)
    }

    fn on_deadline(&mut self, id: ConnId) {
        let state = &mut self.state;
        let conn = find(&mut self.conns, id).expect("a deadline goes with its connection");
        match conn.phase {
            // The shard itself still owes it a reply.
            ConnPhase::Closing
                if conn.output.len() == 0 && matches!(conn.pause, Some(Pause::Room | Pause::Turn)) =>
            {
                state.set_deadline(conn, Some(state.now + limits::LINGER))
            }
            ConnPhase::Closing => state.abort(conn, DisconnectReason::Finished),
            // A long listing keeps its caller waiting, which is no fault of the caller's.
            ConnPhase::Word if conn.output.len() == 0 => {
                state.set_deadline(conn, Some(state.now + state.config.settings.sessionless_timeout))
            }
            ConnPhase::Word => state.abort(conn, DisconnectReason::WordUnread),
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
        for id in state.activity.take_listed() {
            let Some(conn) = find(&mut self.conns, id) else { continue };
            if state.is_suspended() || conn.waits_for_server() {
                state.activity.collect_waiting(id, conn.session, &mut conn.heard, state.now);
            } else {
                state.activity.collect(conn.session, &mut conn.heard);
                conn.queue.free_if_empty();
            }
        }
        state.outbox.submit(state.activity.finish_report(state.index, state.now));
    }
}
