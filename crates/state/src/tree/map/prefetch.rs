//! Hints to the CPU cache.

use std::ptr::NonNull;

/// A znode with a short path and 100 bytes of data lies in three cache lines.
pub(super) const USUAL_RECORD_LEN: usize = 192;

/// Asks for all the cache lines at once. A search would otherwise wait for one after another.
#[inline]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) fn prefetch(start: NonNull<()>, len: usize) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..len).step_by(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 has SSE, and a prefetch is a hint that no address can make fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(start.as_ptr().cast::<i8>().wrapping_add(offset)) };
    }
}
