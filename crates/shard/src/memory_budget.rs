//! How much a shard's connections have buffered, against how much they may. The totals are always
//! the sum of the connections' charges and of the bytes that they share.
//!
//! Input and output each have half of the budget. Only output holds up long replies. A few replies
//! may exceed it, so the connections that wait for room move on even if the budget never empties.

use std::ops::{Add, Sub};
use std::rc::Rc;

use crate::limits;
use crate::shared::ByteTotal;

#[derive(Clone, Copy, Default)]
pub struct BufferedBytes {
    /// Unanswered requests, and output that cannot be sent before their replies.
    pub input: usize,
    /// Ready to be sent, and not shared.
    pub output: usize,
    /// What places in shared bytes take. Only events can make this large.
    pub positions: usize,
}

impl Add for BufferedBytes {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            input: self.input + other.input,
            output: self.output + other.output,
            positions: self.positions + other.positions,
        }
    }
}

impl Sub for BufferedBytes {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self {
            input: self.input - other.input,
            output: self.output - other.output,
            positions: self.positions - other.positions,
        }
    }
}

/// What a [`MemoryBudget`] counts for one connection.
#[derive(Default)]
pub struct Charge(BufferedBytes);

/// Leave for one reply beyond the budget. Dropping it frees the place.
pub struct OverBudgetPermit {
    _counted: Rc<()>,
}

pub struct MemoryBudget {
    half: usize,
    /// For one watcher's unread events. When all watchers' together take more, writes are slowed.
    events_limit: usize,
    /// The length of all unread events at which they are next reviewed.
    review_events_at: usize,
    buffered: BufferedBytes,
    shared_output: ByteTotal,
    events: ByteTotal,
    /// Granted to large frames, from their first bytes until they are answered.
    reserved: usize,
    /// Each [`OverBudgetPermit`] has a reference.
    permits: Rc<()>,
}

impl MemoryBudget {
    pub fn new(server_budget: usize, shards: usize) -> Self {
        let share = (server_budget / shards).max(limits::SHARD_BUDGET_MIN);
        let events_limit = share.max(server_budget.min(limits::EVENT_BACKLOG_MIN));
        Self {
            half: share / 2,
            events_limit,
            review_events_at: events_limit,
            buffered: BufferedBytes::default(),
            shared_output: ByteTotal::default(),
            events: ByteTotal::default(),
            reserved: 0,
            permits: Rc::new(()),
        }
    }

    pub fn shared_output_total(&self) -> ByteTotal {
        self.shared_output.clone()
    }

    pub fn events_total(&self) -> ByteTotal {
        self.events.clone()
    }

    #[inline]
    pub fn update(&mut self, charge: &mut Charge, bytes: BufferedBytes) {
        self.buffered = self.buffered - std::mem::replace(&mut charge.0, bytes) + bytes;
    }

    pub fn total_len(&self) -> usize {
        self.buffered.input + self.output_len() + self.events_len()
    }

    #[inline]
    pub fn output_len(&self) -> usize {
        self.buffered.output + self.shared_output.get()
    }

    fn events_len(&self) -> usize {
        self.events.get() + self.buffered.positions
    }

    #[inline]
    pub fn has_input_room(&self) -> bool {
        self.buffered.input < self.half
    }

    #[inline]
    pub fn has_output_room(&self) -> bool {
        self.output_len() < self.half
    }

    pub fn has_permit_left(&self) -> bool {
        Rc::strong_count(&self.permits) <= limits::OVER_BUDGET_REPLIES
    }

    pub fn take_permit(&self) -> OverBudgetPermit {
        OverBudgetPermit { _counted: self.permits.clone() }
    }

    pub fn events_limit(&self) -> usize {
        self.events_limit
    }

    #[inline]
    pub fn has_event_room(&self) -> bool {
        self.events_len() <= self.events_limit
    }

    #[inline]
    pub fn is_event_review_due(&self) -> bool {
        self.events_len() > self.review_events_at
    }

    /// A review looks at every unread event, so the next waits for an eighth more of them.
    pub fn plan_event_review(&mut self) {
        self.review_events_at = self.events_limit.max(self.events_len() / 8 * 9);
    }

    /// Follows a backlog down.
    pub fn hasten_event_review(&mut self) {
        let planned = self.review_events_at;
        self.plan_event_review();
        self.review_events_at = self.review_events_at.min(planned);
    }

    pub fn is_short(&self) -> bool {
        !(self.has_output_room() && self.has_input_room() && self.can_reserve() && self.has_event_room())
    }

    /// A connection with so many bytes of unsent replies is not served further.
    #[inline]
    pub fn output_pause(&self) -> usize {
        if self.has_output_room() { limits::OUTPUT_PAUSE } else { limits::SHORT_OUTPUT_PAUSE }
    }

    #[cfg(test)]
    pub fn reserved(&self) -> usize {
        self.reserved
    }

    pub fn can_reserve(&self) -> bool {
        self.reserved < self.half
    }

    /// For a frame that may go on to wait for an operator's limit, and so must leave room for others.
    pub fn can_reserve_for_long(&self) -> bool {
        self.reserved < self.half / 2
    }

    pub fn reserve(&mut self, len: usize) {
        self.reserved += len;
    }

    pub fn release(&mut self, len: usize) {
        self.reserved -= len;
    }
}
