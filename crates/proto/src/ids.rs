//! The numbers that name things, kept apart by type.

use std::fmt;

/// The period of one leader. Each new leader takes a higher epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch(pub u32);

/// A position in the history: the epoch in the high half, a counter in the low.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Zxid(pub i64);

impl Zxid {
    pub const ZERO: Self = Self(0);
    /// As an upper limit, excludes nothing.
    pub const MAX: Self = Self(i64::MAX);
    /// On the wire, "no zxid".
    pub const NONE: Self = Self(-1);

    pub fn new(epoch: Epoch, counter: u32) -> Self {
        Self(i64::from(epoch.0) << 32 | i64::from(counter))
    }

    /// The zxid of an epoch's first txn. `initial_counter` is 0, except in tests of counter rollover.
    pub fn first_of(epoch: Epoch, initial_counter: u32) -> Self {
        Self::new(epoch, initial_counter.saturating_add(1))
    }

    pub fn epoch(self) -> Epoch {
        Epoch((self.0 >> 32) as u32)
    }

    pub fn counter(self) -> u32 {
        self.0 as u32
    }

    /// A counter of 0 names no txn, but the history that an epoch began with.
    pub fn is_txn(self) -> bool {
        self.counter() != 0
    }

    /// From the bare digits in a file's name or a membership's version.
    pub fn from_hex(digits: &str) -> Option<Self> {
        i64::from_str_radix(digits, 16).ok().filter(|zxid| *zxid >= 0).map(Self)
    }

    /// Whether a history may go straight from `previous` to this. A new epoch may start anywhere.
    pub fn follows(self, previous: Self) -> bool {
        self > previous && (self.0 - 1 == previous.0 || self.epoch() > previous.epoch())
    }

    /// As [`Self::follows`], or else this is the first txn after a snapshot named for its epoch's start.
    pub fn continues(self, previous: Self, initial_counter: u32) -> bool {
        self.follows(previous)
            || previous.counter() == 0 && self == Self::first_of(previous.epoch(), initial_counter)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub i64);

impl SessionId {
    /// Asks for a new session in a handshake, and marks txns that no client made.
    pub const NONE: Self = Self(0);
}

/// The number in `myid`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerId(pub i64);

macro_rules! shown_in_hex {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    )*};
}
shown_in_hex!(Zxid, SessionId);

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
