//! mimalloc, asked for an alignment only where one is needed. Its aligned calls, which the
//! `mimalloc` crate always makes, add to the size: 32 bytes for a usual znode.

use std::alloc::{GlobalAlloc, Layout};

use libmimalloc_sys::{mi_free, mi_malloc, mi_malloc_aligned, mi_realloc, mi_realloc_aligned};

/// Every block has this alignment.
const WORD: usize = size_of::<usize>();

pub struct Allocator;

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
