//! Time, for the crates that read no clock. Sums and differences saturate.

use std::ops::{Add, Sub};

/// A reading of the monotonic clock, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(pub u64);

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Millis(pub u64);

/// Both clocks, read together.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    pub now: Moment,
    /// Since 1970.
    pub wall_ms: i64,
}

impl Moment {
    /// No reading is earlier.
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    /// The first multiple of `interval` that is later than this.
    pub fn next_multiple(self, interval: Millis) -> Self {
        Self((self.0 / interval.0 + 1) * interval.0)
    }
}

impl Millis {
    pub const ZERO: Self = Self(0);
    pub const FOREVER: Self = Self(u64::MAX);

    /// A timeout from the wire, where it is signed.
    pub fn of_timeout(timeout_ms: i32) -> Self {
        Self(timeout_ms.max(0) as u64)
    }
}

impl Add<Millis> for Moment {
    type Output = Moment;

    #[inline]
    fn add(self, other: Millis) -> Moment {
        Moment(self.0.saturating_add(other.0))
    }
}

impl Sub<Millis> for Moment {
    type Output = Moment;

    #[inline]
    fn sub(self, other: Millis) -> Moment {
        Moment(self.0.saturating_sub(other.0))
    }
}

impl Sub<Moment> for Moment {
    type Output = Millis;

    #[inline]
    fn sub(self, other: Moment) -> Millis {
        Millis(self.0.saturating_sub(other.0))
    }
}

impl Add<Millis> for Millis {
    type Output = Millis;

    #[inline]
    fn add(self, other: Millis) -> Millis {
        Millis(self.0.saturating_add(other.0))
    }
}

impl Sub<Millis> for Millis {
    type Output = Millis;

    #[inline]
    fn sub(self, other: Millis) -> Millis {
        Millis(self.0.saturating_sub(other.0))
    }
}
