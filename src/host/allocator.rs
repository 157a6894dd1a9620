//! mimalloc, asked for an alignment only where one is needed. Its aligned calls, which the
//! `mimalloc` crate always makes, add to the size: 32 bytes for a usual znode.

use std::alloc::{GlobalAlloc, Layout};
use std::time::{Duration, Instant};

use libmimalloc_sys::{
    mi_collect, mi_free, mi_malloc, mi_malloc_aligned, mi_option_allow_thp, mi_option_set, mi_realloc,
    mi_realloc_aligned,
};
use proto::time::{Millis, Moment};

use super::clock;

/// Every block has this alignment.
const WORD: usize = size_of::<usize>();

pub struct Allocator;

/// Lets mimalloc give back less than a whole huge page. Otherwise one live block keeps 2 MiB resident.
pub fn release_in_small_pieces() {
    const ALLOWED_AND_SPLIT: std::ffi::c_long = 1;
    // SAFETY: the option exists, and takes this value. No other thread runs yet.
    unsafe { mi_option_set(mi_option_allow_thp, ALLOWED_AND_SPLIT) };
}

/// Gives freed memory back to the system. mimalloc does that only in the course of later allocations,
/// so a thread that has gone quiet would keep all that it used in a burst.
#[derive(Default)]
pub struct MemoryRelease {
    due_at: Moment,
    /// The processor time that the process had used at the last release.
    process_time: Duration,
}

impl MemoryRelease {
    const GAP: Millis = Millis(1000);
    /// A release looks at all of the thread's pages. This keeps it to a small share of the time.
    const GAP_PER_COST: u32 = 2000;
    const GAP_MAX: Millis = Millis(10_000);
    /// A process that has used less between two releases will not soon need its freed memory again.
    const QUIET_TIME: Duration = Duration::from_millis(100);

    /// For the calling thread's memory.
    #[inline]
    pub fn run_if_due(&mut self, now: Moment) {
        if now >= self.due_at {
            let before = std::mem::replace(&mut self.process_time, clock::process_time());
            let is_quiet = self.process_time - before < Self::QUIET_TIME;
            let began = Instant::now();
            // SAFETY: any thread may call this at any time, and it frees no block that is in use.
            unsafe { mi_collect(is_quiet) };
            let gap = Millis((began.elapsed() * Self::GAP_PER_COST).as_millis() as u64);
            self.due_at = now + gap.clamp(Self::GAP, Self::GAP_MAX);
        }
    }
}

// SAFETY: mimalloc serves any size and any power of two as alignment, from any thread, and each
// block that comes back here was made by it.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            match layout.align() {
                ..=WORD => mi_malloc(layout.size()).cast(),
                align => mi_malloc_aligned(layout.size(), align).cast(),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            match layout.align() {
                ..=WORD => mi_realloc(block.cast(), size).cast(),
                align => mi_realloc_aligned(block.cast(), size, align).cast(),
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: as above.
        unsafe { mi_free(block.cast()) }
    }
}

#[cfg(test)]
mod tests {
    unsafe extern "C" {
        safe fn mi_good_size(size: usize) -> usize;
    }

    /// mimalloc's "large pages" must stay off. They give each thread 4 MiB for each size of buffer from
    /// 84 to 512 KiB. In transparent huge pages all of that is resident: some 50 MiB on a busy server.
    #[test]
    fn a_large_buffer_has_no_size_class() {
        assert_eq!(mi_good_size((320 << 10) + 1), (320 << 10) + rustix::param::page_size());
    }
}
