//! Time as the crates without a clock are told it.

use std::ops::{Add, Sub};

/// A reading of the monotonic clock, or a span of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Millis(pub u64);

impl Millis {
    pub const NEVER: Self = Self(u64::MAX);

    /// A timeout from the wire, where it is signed.
    pub fn of_timeout(timeout_ms: i32) -> Self {
        Self(timeout_ms.max(0) as u64)
    }
}

impl Add for Millis {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Millis {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}
