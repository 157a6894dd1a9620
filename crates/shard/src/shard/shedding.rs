//! Keeping within the memory budget, by closing the connections that use it and make no progress.

use std::cmp::Reverse;

use proto::time::{Millis, Moment};

use super::{Shard, find};
use crate::connection::{Conn, Pause};
use crate::disconnect_reason::DisconnectReason;
use crate::limits;

impl Shard {
    pub(super) fn needs_review(&self) -> bool {
        self.state.run_queues.has_waiting() || self.state.memory.is_exceeded()
    }

    /// Drops stalled connections whose buffers others need, and lets those that wait try again.
    pub(super) fn review(&mut self) {
        let state = &mut self.state;
        let now = state.now;
        if state.run_queues.has_waiting() && !state.memory.can_reserve() {
            for (_, conn) in &mut self.conns {
                if is_stalled(conn, now) && conn.has_reservation() {
                    state.abort(conn, DisconnectReason::BufferLimit(conn.charge.bytes().total()));
                }
            }
        }
        for id in state.run_queues.take_waiting() {
            if let Some(conn) = find(&mut self.conns, id).filter(|conn| conn.pause == Some(Pause::Capacity)) {
                state.resume(conn);
            }
        }
        if state.memory.is_exceeded() {
            let stalled_bytes =
                |conn: &Conn| if is_stalled(conn, now) { conn.charge.bytes().total() } else { 0 };
            self.shed(self.state.memory.buffered().total(), self.state.memory.limit(), stalled_bytes);
        }
        self.state.review_at = now + self.state.config.settings.throttle.stall_time.max(Millis(1));
    }

    #[inline]
    pub(super) fn shed_if_urgent(&mut self) {
        let memory = &self.state.memory;
        if memory.must_shed() {
            self.shed(memory.buffered().own, memory.hard_limit(), |conn| conn.charge.bytes().own);
            self.state.memory.on_shed();
        }
    }

    /// Drops the largest until the rest are within `limit`. The largest that remains is not
    /// counted, so that one reply may be larger than a shard's budget.
    #[cold]
    fn shed(&mut self, mut buffered: usize, limit: usize, bytes_of: impl Fn(&Conn) -> usize) {
        let mut largest: Vec<_> = self
            .conns
            .iter()
            .map(|(slot, conn)| (bytes_of(conn), slot))
            .filter(|&(bytes, _)| bytes > 0)
            .collect();
        largest.sort_unstable_by_key(|&(bytes, slot)| (Reverse(bytes), self.conns[slot].progress_at));
        for (bytes, slot) in largest {
            buffered -= bytes;
            if buffered <= limit {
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
