//! mimalloc, asked for an alignment only where one is needed. Its aligned calls, which the
//! `mimalloc` crate always makes, add to the size: 32 bytes for a usual znode.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::{self, NonNull};

use libmimalloc_sys::{
    mi_arenas_purge, mi_collect, mi_free, mi_heap_get_theap, mi_heap_main, mi_heap_malloc_aligned,
    mi_heap_new_in_arena, mi_heap_t, mi_malloc, mi_malloc_aligned, mi_option_allow_thp,
    mi_option_purge_delay, mi_option_set, mi_realloc, mi_realloc_aligned, mi_reserve_os_memory_ex,
    mi_theap_set_default,
};

/// Every block has this alignment.
const WORD: usize = size_of::<usize>();

pub struct Allocator;

/// Lets mimalloc give back less than a whole huge page. Otherwise one live block keeps 2 MiB resident.
pub fn release_in_small_pieces() {
    const ALLOWED_AND_SPLIT: std::ffi::c_long = 1;
    // SAFETY: the option exists, and takes this value. No other thread runs yet.
    unsafe { mi_option_set(mi_option_allow_thp, ALLOWED_AND_SPLIT) };
}

/// A range of addresses that only the threads which ask for it allocate from. It lasts as long as the process.
pub struct SeparateHeap(NonNull<mi_heap_t>);

// SAFETY: any number of threads may use one of mimalloc's heaps, each through a part of its own.
unsafe impl Send for SeparateHeap {}
// SAFETY: as above.
unsafe impl Sync for SeparateHeap {}

impl SeparateHeap {
    /// Takes addresses, and no memory yet. What does not fit comes from the main heap.
    ///
    /// Without `commit`, each new piece is made writable by a system call, which waits for other threads' work on memory.
    pub fn reserve(bytes: usize, commit: bool) -> Option<Self> {
        let mut arena = ptr::null_mut();
        // SAFETY: the pointer is to a live variable, and the arena is used only if it was made.
        unsafe {
            let (allow_large, exclusive) = (false, true);
            if mi_reserve_os_memory_ex(bytes, commit, allow_large, exclusive, &raw mut arena) != 0 {
                return None;
            }
            NonNull::new(mi_heap_new_in_arena(arena)).map(Self)
        }
    }

    pub fn use_on_this_thread(&self) {
        // SAFETY: the heap is never deleted, and the part of it that is given belongs to this thread.
        unsafe { mi_theap_set_default(mi_heap_get_theap(self.0.as_ptr())) };
    }
}

/// From now on, freed memory stays with the process until [`give_back_free_memory`], unless it is a block of
/// 32 MiB or more. Otherwise any thread that allocates may have to give back all that the others have freed.
pub fn keep_free_memory() {
    const A_WEEK_MS: std::ffi::c_long = 7 * 24 * 3600 * 1000;
    // SAFETY: the option exists, and takes this value. No other thread runs yet.
    unsafe { mi_option_set(mi_option_purge_delay, A_WEEK_MS) };
}

/// Of all heaps.
pub fn give_back_free_memory() {
    // SAFETY: any thread may call this at any time, and it touches no block that is in use.
    unsafe { mi_arenas_purge() };
}

/// Hands the calling thread's empty pages to their heap.
pub fn collect_own_pages() {
    // SAFETY: any thread may call this at any time, and it frees no block that is in use.
    unsafe { mi_collect(false) };
}

impl Allocator {
    /// For what a [`SeparateHeap`] cannot hold: a block of gigabytes, or anything once it is full.
    #[cold]
    fn alloc_in_main_heap(layout: Layout) -> *mut u8 {
        // SAFETY: the main heap lasts as long as the process.
        unsafe { mi_heap_malloc_aligned(mi_heap_main(), layout.size(), layout.align()).cast() }
    }

    /// mimalloc refuses to reallocate a block that is not from the calling thread's heap.
    ///
    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[cold]
    unsafe fn realloc_by_copying(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and the size, and the copy fits both blocks.
        unsafe {
            let made = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !made.is_null() {
                ptr::copy_nonoverlapping(block, made, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            made
        }
    }
}

// SAFETY: mimalloc serves any size and any power of two as alignment, from any thread, and each
// block that comes back here was made by it. A failed reallocation leaves the block as it was.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        let made = unsafe {
            match layout.align() {
                ..=WORD => mi_malloc(layout.size()),
                align => mi_malloc_aligned(layout.size(), align),
            }
        };
        if made.is_null() { Self::alloc_in_main_heap(layout) } else { made.cast() }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            let made = match layout.align() {
                ..=WORD => mi_realloc(block.cast(), size),
                align => mi_realloc_aligned(block.cast(), size, align),
            };
            if made.is_null() { self.realloc_by_copying(block, layout, size) } else { made.cast() }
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
    use libmimalloc_sys::mi_heap_contains;

    use super::*;

    unsafe extern "C" {
        safe fn mi_good_size(size: usize) -> usize;
    }

    #[test]
    fn only_the_threads_that_ask_allocate_from_a_separate_heap() {
        let heap = SeparateHeap::reserve(64 << 30, false).unwrap();
        let are_inside = |asks: bool| {
            asks.then(|| heap.use_on_this_thread());
            // SAFETY: each block is freed once, after its last use.
            [8, 100_000, 100 << 20].map(|len| unsafe {
                let block = mi_malloc(len);
                let is_inside = mi_heap_contains(heap.0.as_ptr(), block);
                mi_free(block);
                is_inside
            })
        };
        for asks in [true, false, true] {
            assert_eq!(
                std::thread::scope(|scope| scope.spawn(|| are_inside(asks)).join().unwrap()),
                [asks; 3]
            );
        }
    }

    #[test]
    fn a_block_grows_from_one_heap_into_another() {
        let heap = SeparateHeap::reserve(64 << 20, true).unwrap();
        // SAFETY: each block is checked before its use, and freed once.
        let grow = || unsafe {
            let mut layout = Layout::new::<u64>();
            let mut block = Allocator.alloc(layout);
            block.write(7);
            heap.use_on_this_thread();
            for (size, is_inside) in [(1000, true), (256 << 20, false), (100, true)] {
                block = Allocator.realloc(block, layout, size);
                layout = Layout::from_size_align(size, layout.align()).unwrap();
                assert!(!block.is_null());
                assert_eq!((block.read(), mi_heap_contains(heap.0.as_ptr(), block.cast())), (7, is_inside));
            }
            Allocator.dealloc(block, layout);
        };
        std::thread::scope(|scope| scope.spawn(grow).join().unwrap());
    }

    /// mimalloc's "large pages" must stay off. They give each thread 4 MiB for each size of buffer from
    /// 84 to 512 KiB. In transparent huge pages all of that is resident: some 50 MiB on a busy server.
    #[test]
    fn a_large_buffer_has_no_size_class() {
        assert_eq!(mi_good_size((320 << 10) + 1), (320 << 10) + rustix::param::page_size());
    }
}
