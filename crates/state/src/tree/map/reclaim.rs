//! Frees what a map has replaced, once no frozen copy can see it.
//!
//! A page or record that was created in generation c and replaced in generation r is visible to the copies frozen
//! in c..r. It is listed under the newest of those generations. When that generation's copies are dropped, it moves
//! to the next older generation still in use if that one can see it too, and is freed if not. So a slow reader keeps
//! only its own view allocated, and nothing is counted per record.

use std::mem;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::OnceLock;

use super::super::map_config::Arc;
use super::page::Page;
use super::prefetch::{USUAL_RECORD_LEN, prefetch};
use super::record::{Contents, Record, RecordRef};

/// Owns a page, without its slots, or a record, and frees it when dropped. Only the `unsafe` methods of
/// [`Reclaimer`] make one.
enum Garbage<H> {
    Page(NonNull<Page>),
    Record(NonNull<Record<H>>),
}

impl<H> Garbage<H> {
    /// Fetches what freeing or reuse will touch.
    fn prefetch(&self) {
        match self {
            Self::Page(page) => prefetch(page.cast(), size_of::<Page>()),
            Self::Record(record) => prefetch(record.cast(), USUAL_RECORD_LEN),
        }
    }
}

impl<H> Drop for Garbage<H> {
    fn drop(&mut self) {
        // SAFETY: a `Garbage` is made once for each allocation, when the writer unlinks it, and
        // `Reclaimer` drops it only after every copy that could reach it is gone.
        unsafe {
            match *self {
                Self::Page(page) => drop(Box::from_raw(page.as_ptr())),
                Self::Record(record) => Record::free(record),
            }
        }
    }
}

// SAFETY: it is the sole owner of plain data and at most one `H`, and gives access to neither.
unsafe impl<H: Send> Send for Garbage<H> {}
// SAFETY: a shared reference to it allows nothing.
unsafe impl<H: Send> Sync for Garbage<H> {}

struct Replaced<H> {
    created_in: u64,
    garbage: Garbage<H>,
}

/// Keeps one generation readable.
pub(super) struct GenerationGuard<H> {
    /// Receives all the map's memory if the writer is dropped before its readers.
    _orphaned: Arc<OnceLock<Vec<Garbage<H>>>>,
}

struct Generation<H> {
    number: u64,
    guard: Arc<GenerationGuard<H>>,

    replaced: Vec<Replaced<H>>,
}

pub(super) struct Reclaimer<H> {
    /// What is created in this generation is seen by the writer alone.
    current: u64,
    /// Oldest first. The last is kept even without readers, to list what is replaced.
    frozen: Vec<Generation<H>>,
    sweep_at: usize,
    /// Freed a little at a time, so that the end of a long snapshot causes no pause.
    unreachable: Vec<Garbage<H>>,
    spare_pages: Vec<Garbage<H>>,
    spare_lists: Vec<Vec<Replaced<H>>>,
    orphaned: Arc<OnceLock<Vec<Garbage<H>>>>,
}

/// How far ahead of being freed or reused garbage is fetched.
const FETCH_AHEAD: usize = 2;
/// Pages, and records, that are kept for reuse. Unlike the allocator's free blocks, they can be
/// fetched before they are needed.
const SPARES: usize = 1024;
const SPARE_LISTS: usize = 1024;
const SPARE_LIST_CAPACITY: usize = 256;

impl<H> Reclaimer<H> {
    pub fn new() -> Self {
        Self {
            current: 0,
            frozen: Vec::new(),
            sweep_at: 0,
            unreachable: Vec::new(),
            spare_pages: Vec::new(),
            spare_lists: Vec::new(),
            orphaned: Arc::default(),
        }
    }

    #[inline]
    pub fn current(&self) -> u64 {
        self.current
    }

    /// # Safety
    /// The page was live until now, and is retired once. The caller does not use it again.
    #[inline]
    pub unsafe fn retire_page(&mut self, page: NonNull<Page>) {
        // SAFETY: the page is still allocated.
        let created_in = unsafe { page.as_ref() }.created_in;
        self.retire(created_in, Garbage::Page(page));
    }

    /// # Safety
    /// As for [`Self::retire_page`].
    #[inline]
    pub unsafe fn retire_record(&mut self, record: NonNull<Record<H>>) {
        // SAFETY: the record is still allocated.
        let created_in = unsafe { RecordRef::new(record) }.created_in();
        self.retire(created_in, Garbage::Record(record));
    }

    /// What no frozen copy has seen is freed at once.
    fn retire(&mut self, created_in: u64, garbage: Garbage<H>) {
        if created_in < self.current {
            let newest = self.frozen.last_mut().expect("an earlier generation was frozen");
            newest.replaced.push(Replaced { created_in, garbage });
            // Freeing two for each one retired makes a backlog shrink.
            if self.unreachable.len() > SPARES {
                self.free(2);
                self.unreachable.iter().rev().skip(FETCH_AHEAD).take(2).for_each(Garbage::prefetch);
            }
        }
    }

    /// A record that belongs to the current generation.
    #[inline]
    pub fn record(&mut self, name: &str, contents: Contents<'_, H>) -> NonNull<Record<H>> {
        let spare = self.unreachable.pop().and_then(|garbage| match garbage {
            Garbage::Record(record) => {
                mem::forget(garbage);
                Some(record)
            }
            Garbage::Page(_) => None,
        });
        self.unreachable.iter().nth_back(FETCH_AHEAD).inspect(|later| later.prefetch());
        // SAFETY: nothing reaches or owns the spare any more.
        unsafe { Record::allocate(spare, self.current, name, contents) }
    }

    /// A copy that belongs to the current generation.
    #[inline]
    pub fn copy(&mut self, page: &Page) -> NonNull<Page> {
        let mut copy = match *ManuallyDrop::new(self.spare_pages.pop()) {
            Some(Garbage::Page(spare)) => spare,
            _ => NonNull::from(Box::leak(Box::<Page>::new_uninit())).cast(),
        };
        self.spare_pages.iter().nth_back(FETCH_AHEAD).inspect(|later| later.prefetch());
        // SAFETY: the memory is new, or a page that nothing reaches or owns any more. A page is plain
        // data, and is copied whole here because a move would go by way of the stack.
        unsafe {
            copy.copy_from_nonoverlapping(NonNull::from(page), 1);
            copy.as_mut().created_in = self.current;
        }
        copy
    }

    /// Ends the current generation, unless nothing has changed in it.
    pub fn freeze(&mut self, changed: bool) -> Arc<GenerationGuard<H>> {
        if changed || self.frozen.is_empty() {
            let guard = Arc::new(GenerationGuard { _orphaned: self.orphaned.clone() });
            let replaced = self.spare_lists.pop().unwrap_or_default();
            self.frozen.push(Generation { number: self.current, guard, replaced });
            self.current += 1;
            if self.frozen.len() >= self.sweep_at {
                self.sweep();
            }
        }
        self.frozen.last().expect("one was just pushed").guard.clone()
    }

    pub fn sweep(&mut self) {
        let mut kept = 0;
        for index in 0..self.frozen.len() {
            let is_last = index + 1 == self.frozen.len();
            let guard = &mut self.frozen[index].guard;
            // `get_mut` also orders the readers' last accesses before what follows.
            if is_last || Arc::strong_count(guard) > 1 || Arc::get_mut(guard).is_none() {
                self.frozen.swap(kept, index);
                kept += 1;
                continue;
            }
            let mut replaced = mem::take(&mut self.frozen[index].replaced);
            for Replaced { created_in, garbage } in replaced.drain(..) {
                match self.frozen[..kept].last_mut() {
                    Some(older) if created_in <= older.number => {
                        older.replaced.push(Replaced { created_in, garbage })
                    }
                    _ if matches!(garbage, Garbage::Page(_)) && self.spare_pages.len() < SPARES => {
                        self.spare_pages.push(garbage);
                    }
                    _ => self.unreachable.push(garbage),
                }
            }
            if self.spare_lists.len() < SPARE_LISTS && replaced.capacity() <= SPARE_LIST_CAPACITY {
                self.spare_lists.push(replaced);
            }
        }
        self.frozen.truncate(kept);
        self.sweep_at = kept + kept / 4 + 2;
    }

    /// Returns whether more is waiting to be freed.
    pub fn free(&mut self, at_most: usize) -> bool {
        self.unreachable.truncate(self.unreachable.len().saturating_sub(at_most));
        !self.unreachable.is_empty()
    }

    pub fn shrink(&mut self) {
        self.unreachable.shrink_to(SPARE_LIST_CAPACITY);
    }

    /// Leaves all the map's memory to be freed with the last frozen copy, or with `self` if there is none.
    ///
    /// # Safety
    /// These are the live pages, each once, and the writer does not use them again.
    pub unsafe fn hand_to_readers(&mut self, pages: Vec<NonNull<Page>>) {
        let replaced = self.frozen.drain(..).flat_map(|generation| generation.replaced);
        let mut all = Vec::from_iter(replaced.map(|replaced| replaced.garbage));
        for pointer in pages {
            // SAFETY: the page is live.
            let page = unsafe { pointer.as_ref() };
            if page.is_leaf {
                all.extend(page.slots().iter().map(|record| Garbage::Record(record.cast())));
            }
            all.push(Garbage::Page(pointer));
        }
        self.orphaned.get_or_init(|| all);
    }
}
