//! Gives freed memory back to the system. That can take many milliseconds, so it has a thread of its own.

use std::time::{Duration, Instant};
use std::{io, thread};

use proto::time::{Millis, Moment};

use super::{allocator, clock};

const GAP: Millis = Millis(1000);
/// A process that has used less processor time in a gap will not soon need its freed memory again.
const QUIET_TIME: Duration = Duration::from_millis(100);
/// A busy process gives memory back after this many gaps.
const BUSY_GAPS: u32 = 4;

/// No other thread may run yet.
pub fn start() -> io::Result<()> {
    allocator::keep_free_memory();
    let run = || {
        let mut used = clock::process_time();
        for gaps in (1..=BUSY_GAPS).cycle() {
            thread::sleep(Duration::from_millis(GAP.0));
            let before = std::mem::replace(&mut used, clock::process_time());
            if gaps == BUSY_GAPS || used - before < QUIET_TIME {
                allocator::give_back_free_memory();
            }
        }
    };
    thread::Builder::new().name("memory-release".into()).spawn(run).map(drop)
}

/// mimalloc notices what other threads have freed of a thread's memory only in the course of that thread's
/// allocations. So a thread that has gone quiet would keep all that it used in a burst.
#[derive(Default)]
pub struct PageCollector {
    due_at: Moment,
}

impl PageCollector {
    /// A collection looks at all of the thread's pages. This keeps it to a small share of the time.
    const GAP_PER_COST: u32 = 2000;
    const GAP_MAX: Millis = Millis(10_000);

    /// For the calling thread's memory.
    #[inline]
    pub fn run_if_due(&mut self, now: Moment) {
        if now >= self.due_at {
            let began = Instant::now();
            allocator::collect_own_pages();
            let gap = Millis((began.elapsed() * Self::GAP_PER_COST).as_millis() as u64);
            self.due_at = now + gap.clamp(GAP, Self::GAP_MAX);
        }
    }
}
