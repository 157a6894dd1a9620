//! The writes in flight on all shards together. Reads never write to it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use shard::Load;

#[derive(Default)]
pub struct TotalLoad {
    writes: AtomicUsize,
    bytes: AtomicUsize,
    large_bytes: AtomicUsize,
}

/// One shard's part of the total.
pub struct LoadShare {
    total: Arc<TotalLoad>,
    counted: Load,
}

impl LoadShare {
    pub fn new(total: Arc<TotalLoad>) -> Self {
        Self { total, counted: Load::default() }
    }

    /// Returns the load of the other shards.
    #[inline]
    pub fn exchange(&mut self, ours: Load) -> Load {
        let before = std::mem::replace(&mut self.counted, ours);
        let others = |total: &AtomicUsize, before: usize, now: usize| match now.wrapping_sub(before) {
            0 => total.load(Relaxed) - before,
            change => total.fetch_add(change, Relaxed) - before,
        };
        Load {
            writes: others(&self.total.writes, before.writes, ours.writes),
            bytes: others(&self.total.bytes, before.bytes, ours.bytes),
            large_bytes: others(&self.total.large_bytes, before.large_bytes, ours.large_bytes),
        }
    }
}
