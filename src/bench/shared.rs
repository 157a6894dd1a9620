//! What the threads of one run share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use super::keyspace::Keyspace;
use super::plan::BenchPlan;

pub(super) struct BenchRun<'a> {
    pub plan: &'a BenchPlan,
    pub keyspace: &'a Keyspace,
    pub stop: &'a AtomicBool,
    /// Operations so far, for the progress bar.
    pub progress: AtomicU64,
    pub start: Instant,
}

impl BenchRun<'_> {
    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    pub fn measure_from(&self) -> Instant {
        self.start + self.plan.warm_up
    }

    pub fn end(&self) -> Instant {
        self.measure_from() + self.plan.duration
    }
}
