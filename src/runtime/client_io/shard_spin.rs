//! Whether an idle shard runs another round in place of sleeping.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::host::clock;
use crate::runtime::spin::RunSpin;

/// A round that finds nothing to do takes a few microseconds. In a longer one, another thread has had the core.
const EMPTY_ROUND_MAX: Duration = Duration::from_micros(20);

thread_local! {
    /// What this thread has spent on rounds that found nothing to do.
    static SPUN: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The processor time that the calling shard has used, without its spinning.
pub fn working_time() -> Duration {
    clock::thread_time().saturating_sub(SPUN.get())
}

/// How long a shard stays awake.
#[derive(Clone, Copy, Default)]
pub struct SpinLengths {
    pub after_any_work: Duration,
    /// In a run of single writes.
    pub for_commit: Duration,
    /// In a run of single requests.
    pub for_request: Duration,
}

pub struct ShardSpin {
    after_any_work: Duration,
    for_commit: RunSpin,
    for_request: RunSpin,
    worked_at: Instant,
    /// When this round began, if it is a spin and has found no work so far.
    spinning_since: Option<Instant>,
}

impl ShardSpin {
    pub fn new(lengths: SpinLengths) -> Self {
        Self {
            after_any_work: lengths.after_any_work,
            for_commit: RunSpin::new(lengths.for_commit),
            for_request: RunSpin::new(lengths.for_request),
            worked_at: Instant::now(),
            spinning_since: None,
        }
    }

    pub fn on_served(&mut self, sockets: usize) {
        self.on_work();
        self.for_request.on_requests(sockets, self.worked_at);
    }

    /// `writes` counts all of the shard's that await their commit.
    pub fn on_submitted(&mut self, writes: usize) {
        self.on_work();
        self.for_commit.on_requests(writes, self.worked_at);
    }

    pub fn on_work(&mut self) {
        self.worked_at = Instant::now();
        self.spinning_since = None;
    }

    /// For a shard that has nothing to do.
    pub fn should_spin(&mut self) -> bool {
        let now = Instant::now();
        if let Some(since) = self.spinning_since.take() {
            SPUN.set(SPUN.get() + (now - since).min(EMPTY_ROUND_MAX));
        }
        let should_spin = now - self.worked_at < self.after_any_work
            || self.for_commit.should_spin()
            || self.for_request.should_spin();
        // Not `now`: other threads may have had the core since.
        self.spinning_since = should_spin.then(Instant::now);
        should_spin
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_round_that_finds_no_work_counts_as_spinning() {
        assert!(!ShardSpin::new(SpinLengths::default()).should_spin());
        let mut spin =
            ShardSpin::new(SpinLengths { after_any_work: Duration::MAX, ..SpinLengths::default() });
        let mut is_counted = |finds_work: bool| {
            assert!(spin.should_spin());
            let (began, before) = (Instant::now(), SPUN.get());
            while began.elapsed().is_zero() {}
            finds_work.then(|| spin.on_served(1));
            assert!(spin.should_spin());
            SPUN.get() > before
        };
        assert_eq!([true, false, true].map(&mut is_counted), [false, true, false]);
    }

    #[test]
    fn time_without_the_core_does_not_count_as_spinning() {
        let mut spin = ShardSpin::new(SpinLengths::default());
        let before = SPUN.get();
        spin.spinning_since = Some(Instant::now() - Duration::from_millis(4));
        spin.should_spin();
        assert_eq!(SPUN.get() - before, EMPTY_ROUND_MAX);
    }
}
