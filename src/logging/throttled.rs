//! Rate-limited warnings, for failures that any remote caller can cause. Usable from any thread.

use std::fmt::Arguments;
use std::sync::Mutex;

use measure::LogThrottle;
use proto::time::Millis;

use crate::host::clock;

static THROTTLE: Mutex<LogThrottle> = Mutex::new(LogThrottle::new(10, Millis(1000)));

/// Logs why a connection failed, up to ten times a second.
pub fn warn_throttled(reason: Arguments<'_>) {
    if THROTTLE.lock().expect("a panic ends the process").allows(clock::now()) {
        tracing::warn!("{reason}");
    }
}
