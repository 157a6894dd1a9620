//! A rate that threads share without a lock.

use std::num::NonZeroU64;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use proto::time::Moment;

const NANOS_PER_MILLI: u64 = 1_000_000;
const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// A quiet subject saves up the allowance of this much time.
const BURST_NS: u64 = NANOS_PER_SECOND;

/// Each use books a stretch of time after those booked before it, so users take turns in the order of asking.
pub struct Rate {
    per_second: NonZeroU64,
    booked_until_ns: AtomicU64,
}

impl Rate {
    /// Nothing is saved up yet, so a flood slows at once.
    pub fn new(per_second: NonZeroU64, now: Moment) -> Self {
        Self { per_second, booked_until_ns: (now.0 * NANOS_PER_MILLI).into() }
    }

    /// Returns when the amount may be used.
    pub fn book(&self, amount: u64, now: Moment) -> Moment {
        let earliest_ns = (now.0 * NANOS_PER_MILLI).saturating_sub(BURST_NS);
        let after = |booked_ns: u64| booked_ns.max(earliest_ns).saturating_add(self.time_ns(amount));
        Moment(after(self.booked_until_ns.update(Relaxed, Relaxed, after)).div_ceil(NANOS_PER_MILLI))
    }

    /// When all that is booked may be used.
    pub fn booked_until(&self) -> Moment {
        Moment(self.booked_until_ns.load(Relaxed).div_ceil(NANOS_PER_MILLI))
    }

    /// For an amount that was booked and will not be used.
    pub fn cancel(&self, amount: u64) {
        self.booked_until_ns
            .update(Relaxed, Relaxed, |booked_ns| booked_ns.saturating_sub(self.time_ns(amount)));
    }

    fn time_ns(&self, amount: u64) -> u64 {
        amount.saturating_mul(NANOS_PER_SECOND).div_ceil(self.per_second.get())
    }
}
