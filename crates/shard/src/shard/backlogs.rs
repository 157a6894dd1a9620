//! Connections that are behind, or that wait for memory which others have.
//!
//! A client that makes progress is slowed, not closed. Only its own unread events have a limit,
//! as other clients' writes make them.

use proto::time::Millis;
use state::tree::LookupHint;

use super::{Shard, find};
use crate::connection::Pause;
use crate::disconnect_reason::DisconnectReason;

/// The rest wait until these have been flushed.
const ROOM_OFFERS_PER_ROUND: usize = 16;

impl Shard {
    pub(super) fn can_offer_room(&self) -> bool {
        let memory = &self.state.memory;
        self.state.run_queues.is_room_wanted() && (memory.has_output_room() || memory.has_permit_left())
    }

    /// Oldest first.
    pub(super) fn offer_room(&mut self) {
        if !self.state.run_queues.is_room_wanted() {
            return;
        }
        self.state.shared.scans.release_latest();
        for _ in 0..ROOM_OFFERS_PER_ROUND {
            if !self.can_offer_room() {
                break;
            }
            let state = &mut self.state;
            let id = state.run_queues.next_wanting_room().expect("room is wanted");
            let Some(conn) = find(&mut self.conns, id) else { continue };
            conn.marks.on_room();
            if !state.memory.has_output_room() {
                conn.over_budget = Some(state.memory.take_permit());
            }
            state.room_offered_to = Some(id);
            state.serve(conn, &[], LookupHint::default());
        }
        self.state.room_offered_to = None;
    }

    /// Lets the connections that wait for capacity try again.
    pub(super) fn review(&mut self) {
        let state = &mut self.state;
        for id in state.run_queues.take_waiting() {
            if let Some(conn) = find(&mut self.conns, id).filter(|conn| conn.pause == Some(Pause::Capacity)) {
                state.resume(conn);
            }
        }
        state.review_at = state.now + state.config.settings.throttle.stall_time.max(Millis(1));
    }

    /// The kernel reports room only once much of a socket's buffer is free, which a slow client may take
    /// longer than its timeout to do. A send shows any progress at all.
    pub(super) fn retry_backlogged(&mut self) {
        let state = &mut self.state;
        for id in state.run_queues.take_backlogged() {
            let Some(conn) = find(&mut self.conns, id) else { continue };
            conn.marks.on_retry();
            // Its deferred reads keep old views alive.
            if !conn.deferred.is_empty() && conn.is_stalled(state.now) {
                state.abort(conn, DisconnectReason::Stalled);
            }
            state.mark_dirty(conn);
        }
    }

    /// A stalled client that still pings is left alone while there is memory enough.
    pub(super) fn close_stalled_if_short(&mut self) {
        let state = &mut self.state;
        if !state.memory.is_short() {
            return;
        }
        for (_, conn) in &mut self.conns {
            if conn.is_stalled(state.now) {
                state.abort(conn, DisconnectReason::Stalled);
            }
        }
    }

    /// A watcher is judged by its own unread events, whatever other watchers have yet to read.
    #[cold]
    pub(super) fn review_events(&mut self) {
        let limit = self.state.memory.events_limit();
        for (_, conn) in self.conns.iter_mut().filter(|(_, conn)| conn.event_backlog() > limit) {
            self.state.abort(conn, DisconnectReason::EventLimit(limit));
        }
        self.compact_events();
        self.state.memory.plan_event_review();
    }

    fn compact_events(&mut self) {
        let conns = self.conns.iter_mut().map(|(_, conn)| conn);
        let unread = conns.flat_map(|conn| conn.output.log_positions().chain(conn.deferred.log_positions()));
        self.state.event_log.compact(unread.collect());
        for (_, conn) in &mut self.conns {
            conn.output.join_positions();
            conn.deferred.join_positions();
            self.state.update_accounting(conn);
        }
    }
}
