//! When an open loop means to send.

use std::time::{Duration, Instant};

/// One thread's share of an evenly spaced stream of requests. A delay does not shift later requests.
pub(super) struct SendSchedule {
    start: Instant,
    rate: u32,
    threads: u64,
    turn: u64,
}

impl SendSchedule {
    pub(super) fn new(start: Instant, rate: u32, thread: usize, threads: usize) -> Self {
        Self { start, rate, threads: threads as u64, turn: thread as u64 }
    }

    pub(super) fn due(&self) -> Instant {
        self.start + Duration::from_secs(self.turn) / self.rate
    }

    pub(super) fn advance(&mut self) {
        self.turn += self.threads;
    }
}
