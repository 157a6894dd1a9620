//! Which connections have something to be done. A connection is due a flush, or a turn, at most once.

use std::collections::VecDeque;
use std::mem;

use state::messages::ConnId;

/// A connection's part in [`RunQueues`].
#[derive(Default)]
pub struct QueueMarks {
    is_dirty: bool,
    is_runnable: bool,
    is_backlogged: bool,
    wants_room: bool,
}

/// Entries of connections that have gone are left for the taker to pass over.
#[derive(Default)]
pub struct RunQueues {
    /// For the driver to flush.
    dirty: VecDeque<ConnId>,
    runnable: VecDeque<ConnId>,
    /// Those with reads to answer when this segment of the commit stream ends.
    unblocked: Vec<ConnId>,
    /// Those that wait for capacity which others must free, oldest first.
    waiting: Vec<ConnId>,
    /// Those that wait for room for a long reply, oldest first.
    wanting_room: VecDeque<ConnId>,
    /// Those that a flush has left with unsent output, since the last activity report.
    backlogged: Vec<ConnId>,
}

impl QueueMarks {
    /// Call this with each connection from [`RunQueues::next_dirty`].
    pub fn on_flush(&mut self) {
        self.is_dirty = false;
    }

    /// Call this with each connection from [`RunQueues::next_runnable`].
    pub fn on_turn(&mut self) {
        self.is_runnable = false;
    }

    /// Call this with each connection from [`RunQueues::next_wanting_room`].
    pub fn on_room(&mut self) {
        self.wants_room = false;
    }

    /// Call this with each connection from [`RunQueues::take_backlogged`].
    pub fn on_retry(&mut self) {
        self.is_backlogged = false;
    }
}

impl RunQueues {
    #[inline]
    pub fn add_dirty(&mut self, id: ConnId, marks: &mut QueueMarks) {
        if !mem::replace(&mut marks.is_dirty, true) {
            self.dirty.push_back(id);
        }
    }

    #[inline]
    pub fn next_dirty(&mut self) -> Option<ConnId> {
        self.dirty.pop_front()
    }

    pub fn add_runnable(&mut self, id: ConnId, marks: &mut QueueMarks) {
        if !mem::replace(&mut marks.is_runnable, true) {
            self.runnable.push_back(id);
        }
    }

    pub fn runnable_count(&self) -> usize {
        self.runnable.len()
    }

    pub fn next_runnable(&mut self) -> Option<ConnId> {
        self.runnable.pop_front()
    }

    pub fn add_unblocked(&mut self, id: ConnId) {
        self.unblocked.push(id);
    }

    pub fn has_unblocked(&self) -> bool {
        !self.unblocked.is_empty()
    }

    pub fn next_unblocked(&mut self) -> Option<ConnId> {
        self.unblocked.pop()
    }

    pub fn add_waiting(&mut self, id: ConnId) {
        self.waiting.push(id);
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn take_waiting(&mut self) -> Vec<ConnId> {
        mem::take(&mut self.waiting)
    }

    pub fn add_wanting_room(&mut self, id: ConnId, marks: &mut QueueMarks) {
        if !mem::replace(&mut marks.wants_room, true) {
            self.wanting_room.push_back(id);
        }
    }

    #[inline]
    pub fn is_room_wanted(&self) -> bool {
        !self.wanting_room.is_empty()
    }

    pub fn next_wanting_room(&mut self) -> Option<ConnId> {
        self.wanting_room.pop_front()
    }

    pub fn add_backlogged(&mut self, id: ConnId, marks: &mut QueueMarks) {
        if !mem::replace(&mut marks.is_backlogged, true) {
            self.backlogged.push(id);
        }
    }

    pub fn take_backlogged(&mut self) -> Vec<ConnId> {
        mem::take(&mut self.backlogged)
    }
}
