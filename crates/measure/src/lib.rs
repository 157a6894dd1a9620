//! Counting that is cheap enough to be always on.

mod distribution;
mod log_throttle;

pub use distribution::{Distribution, NonZeroHistogram, Summary};
pub use log_throttle::LogThrottle;

/// Figures are kept for this many top-level znodes.
pub const MAX_NAMESPACES: usize = 1024;
