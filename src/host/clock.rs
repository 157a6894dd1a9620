//! The two clocks. The modules without I/O are told the time instead.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use proto::time::Moment;
use rustix::time::{ClockId, clock_gettime};
use shard::PreciseMoment;

/// Monotonic, and the same on every thread.
#[inline]
pub fn now() -> Moment {
    let time = clock_gettime(ClockId::Monotonic);
    Moment(time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000)
}

/// The same clock as [`now`].
#[inline]
pub fn precise() -> PreciseMoment {
    let time = clock_gettime(ClockId::Monotonic);
    let micros = time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000;
    PreciseMoment { moment: Moment(micros / 1000), micros }
}

pub fn wall_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

pub fn process_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// The processor time that the calling thread has used.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
