//! The state and the counters of the `snapshot` and `restore` commands.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

#[derive(Default)]
pub struct SnapshotLimiter {
    /// When the last snapshot began. Locked while a snapshot is being written.
    pub began: Mutex<Option<Instant>>,
    pub errors: AtomicU64,
    pub rate_limited: AtomicU64,
    pub restores_refused: AtomicU64,
}
