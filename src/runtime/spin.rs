//! Staying awake while single requests follow one another closely. Sleeping and waking is most of a read's
//! time, and on a quick disk, a quarter of a write's.
//!
//! Scattered requests are not worth it: on a virtual machine, a thread that spins for each loses its
//! processor now and then for milliseconds.

use std::thread;
use std::time::{Duration, Instant};

/// More requests at once wait for one another longer than for a wake-up.
const FEW_REQUESTS: usize = 8;
/// Spinning starts after this many closely spaced requests, which suggests that more will follow.
const RUN: u32 = 16;
/// If another thread takes the core during a spin, there is no spin for this many times as long.
const BACK_OFF: u32 = 10;

pub struct RunSpin {
    length: Duration,
    last_request: Instant,
    run: u32,
    until: Option<Instant>,
    not_before: Instant,
}

impl RunSpin {
    pub fn new(length: Duration) -> Self {
        let now = Instant::now();
        Self { length, last_request: now, run: 0, until: None, not_before: now }
    }

    /// The thread has just dealt with this many requests together.
    pub fn on_requests(&mut self, count: usize, now: Instant) {
        if count > 0 && !self.length.is_zero() {
            let is_close = count <= FEW_REQUESTS && now - self.last_request <= 2 * self.length;
            self.last_request = now;
            self.run = if is_close { RUN.min(self.run + 1) } else { 0 };
            self.until = (self.run == RUN && now >= self.not_before).then(|| now + self.length);
        }
    }

    pub fn is_active(&self) -> bool {
        self.until.is_some()
    }

    /// Whether an idle thread should look for work again. If so, other threads have first had the core.
    pub fn should_spin(&mut self) -> bool {
        let Some(until) = self.until else { return false };
        let before = Instant::now();
        if before >= until {
            self.until = None;
            return false;
        }
        thread::yield_now();
        let lost = before.elapsed();
        if lost > self.length {
            self.not_before = before + (lost * BACK_OFF).min(Duration::from_secs(1));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the thread spins after each of these: microseconds since the last, and how many requests.
    fn kept(length_us: u64, requests: impl IntoIterator<Item = (u64, usize)>) -> Vec<bool> {
        let mut spin = RunSpin::new(Duration::from_micros(length_us));
        let mut now = spin.last_request;
        let after_each = |(gap_us, count)| {
            now += Duration::from_micros(gap_us);
            spin.on_requests(count, now);
            spin.is_active()
        };
        requests.into_iter().map(after_each).collect()
    }

    #[test]
    fn only_a_run_of_few_requests_is_waited_for() {
        let run = [(1000, 8); 16];
        assert_eq!(kept(500, run), [[false; 15].as_slice(), &[true]].concat());
        for ending in [(1001, 1), (10, 9)] {
            assert_eq!(kept(500, run.into_iter().chain([ending, (10, 1)]))[15..], [true, false, false]);
        }
        assert_eq!(kept(0, [(0, 1); 20]), [false; 20]);
        assert_eq!(kept(500, [(10, 0); 20]), [false; 20]);
    }
}
