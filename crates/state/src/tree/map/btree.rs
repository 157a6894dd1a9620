//! Search, insertion and removal.

use std::mem;
use std::ptr::NonNull;

use super::super::map_config::{Arc, PAGE_CAPACITY};
use super::page::{Page, Slot};
use super::prefetch::{USUAL_RECORD_LEN, prefetch};
use super::reclaim::{GenerationGuard, Reclaimer};
use super::record::{Contents, DetachedRecord, Record, RecordRef};

/// The most keys that are prefetched at once. Their pages and records fit the first-level cache.
pub const PREFETCH_MAX: usize = 16;

/// Each entry has a key, a name, an optional head of type `H` and a body.
pub struct Map<H> {
    root: Slot,
    len: usize,
    mode: MapMode<H>,
}

enum MapMode<H> {
    Writer(Box<MapWriter<H>>),
    Frozen { _guard: Arc<GenerationGuard<H>> },
}

struct MapWriter<H> {
    reclaimer: Reclaimer<H>,
    /// Since the last freeze.
    changed: bool,
}

// SAFETY: heads are read from many threads and dropped on any. Only `&mut self` changes anything,
// and then only memory that no frozen copy can reach.
unsafe impl<H: Send + Sync> Send for Map<H> {}
// SAFETY: as above.
unsafe impl<H: Send + Sync> Sync for Map<H> {}

fn boxed(page: Page) -> Slot {
    NonNull::from(Box::leak(Box::new(page))).cast()
}

impl<H> Default for Map<H> {
    fn default() -> Self {
        let writer = MapWriter { reclaimer: Reclaimer::new(), changed: true };
        Self { root: boxed(Page::new(0, true)), len: 0, mode: MapMode::Writer(Box::new(writer)) }
    }
}

impl<H> Map<H> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The number of levels of pages.
    #[cfg(test)]
    pub fn height(&self) -> usize {
        // SAFETY: the slot is in a page of this map, above the leaves.
        let first_child = |page: &&Page| (!page.is_leaf).then(|| unsafe { self.page(page.slots()[0]) });
        std::iter::successors(Some(self.root_page()), first_child).count()
    }

    #[inline]
    fn root_page(&self) -> &Page {
        // SAFETY: it is this map's root.
        unsafe { self.page(self.root) }
    }

    /// # Safety
    /// `slot` is this map's root, or comes from one of its pages above the leaves.
    unsafe fn page(&self, slot: Slot) -> &Page {
        // SAFETY: what a map can reach stays allocated and unchanged while that map is borrowed.
        unsafe { slot.cast().as_ref() }
    }

    /// # Safety
    /// `slot` comes from one of this map's leaves.
    unsafe fn record(&self, slot: Slot) -> RecordRef<'_, H> {
        // SAFETY: as for pages.
        unsafe { RecordRef::new(slot.cast()) }
    }

    #[inline]
    pub fn get(&self, key: u64, name: &str) -> Option<RecordRef<'_, H>> {
        let mut page = self.root_page();
        while !page.is_leaf {
            let below = page.slots()[page.child_for(key)];
            prefetch(below, size_of::<Page>());
            // SAFETY: `page` is not a leaf.
            page = unsafe { self.page(below) };
        }
        // SAFETY: `page` is a leaf of this map.
        unsafe { position::<H>(page, key, name).map(|index| self.record(page.slots()[index])) }
    }

    /// Starts to fetch what looking up these keys will touch. The keys descend together, a level at a
    /// time, so their cache misses overlap. Returns the entry that each lookup will probably find.
    #[inline]
    pub fn prefetch(&self, keys: &[u64]) -> [Option<RecordRef<'_, H>>; PREFETCH_MAX] {
        let mut slots = [self.root; PREFETCH_MAX];
        // SAFETY: all leaves are equally deep, so the slots that have a key all point to pages of one level.
        let page_in = |slot: Slot| unsafe { self.page(slot) };
        while !keys.is_empty() && !page_in(slots[0]).is_leaf {
            for (slot, &key) in slots.iter_mut().zip(keys) {
                let page = page_in(*slot);
                *slot = page.slots()[page.child_for(key)];
                prefetch(*slot, size_of::<Page>());
            }
        }
        let mut hints = [None; PREFETCH_MAX];
        for ((&slot, &key), hint) in slots.iter().zip(keys).zip(&mut hints) {
            let leaf = page_in(slot);
            if let Some(&record) = leaf.slots().get(leaf.first_at_least(key)) {
                prefetch(record, USUAL_RECORD_LEN);
                // SAFETY: the descent has ended at the leaves.
                *hint = Some(unsafe { self.record(record) });
            }
        }
        hints
    }

    /// Entries with their keys, in key order, beginning with the first at or above `first`.
    pub fn iter_from(&self, first: u64) -> impl Iterator<Item = (u64, RecordRef<'_, H>)> {
        let mut next_leaf = Some(first);
        let leaves = std::iter::from_fn(move || {
            let from = next_leaf.take()?;
            let mut page = self.root_page();
            while !page.is_leaf {
                let index = page.child_for(from);
                next_leaf = page.keys().get(index + 1).copied().or(next_leaf);
                // SAFETY: `page` is not a leaf.
                page = unsafe { self.page(page.slots()[index]) };
            }
            if from != first {
                // A walk that has left its first leaf is likely to go on.
                page.slots().iter().for_each(|&record| prefetch(record, USUAL_RECORD_LEN / 2));
            }
            let start = page.first_at_least(from);
            Some(page.keys()[start..].iter().zip(&page.slots()[start..]))
        });
        // SAFETY: the slots are those of leaves.
        leaves.flatten().map(|(&key, &slot)| (key, unsafe { self.record(slot) }))
    }

    /// Adds an entry, or replaces the one with this key and name.
    pub fn put(&mut self, key: u64, name: &str, contents: Contents<'_, H>) {
        let record = self.mode.writer().reclaimer.record(name, contents);
        // SAFETY: the record was just made.
        unsafe { self.link(key, record) };
    }

    /// As `put`. Returns the name if that replaced an entry.
    pub fn put_detached(&mut self, key: u64, record: DetachedRecord<H>) -> Option<&str> {
        let record = record.into_raw();
        // SAFETY: its owner has given the record up. It is then live for as long as the map is borrowed.
        unsafe { (!self.link(key, record)).then(|| RecordRef::new(record).name()) }
    }

    /// Returns whether the entry is new.
    ///
    /// # Safety
    /// The caller owns `record`, which is of no later generation than the current one, and gives it up.
    #[inline]
    unsafe fn link(&mut self, key: u64, record: NonNull<Record<H>>) -> bool {
        // SAFETY: nothing changes or frees the record during this call.
        let name = unsafe { RecordRef::new(record) }.name();
        let record = record.cast();
        let added = self.update(key, name, |reclaimer, leaf, found| {
            match found {
                // SAFETY: the old record is unlinked here.
                Some(index) => unsafe {
                    reclaimer.retire_record(mem::replace(leaf.slot_mut(index), record).cast())
                },
                None => leaf.insert(leaf.first_at_least(key), key, record),
            }
            found.is_none()
        });
        self.len += usize::from(added);
        added
    }

    pub fn remove(&mut self, key: u64, name: &str) {
        let removed = self.update(key, name, |reclaimer, leaf, found| {
            // SAFETY: the record is unlinked here.
            found.map(|index| unsafe { reclaimer.retire_record(leaf.remove(index).cast()) })
        });
        self.len -= usize::from(removed.is_some());
    }

    /// If the entry is there, gives it the contents that `change` makes of it.
    #[inline]
    pub fn replace<'a, R>(
        &mut self,
        key: u64,
        name: &str,
        change: impl FnOnce(RecordRef<'_, H>) -> (Contents<'a, H>, R),
    ) -> Option<R> {
        let writer = self.mode.writer();
        writer.changed = true;
        // SAFETY: it is the live root page.
        let mut page = unsafe { writer.make_writable(&mut self.root) };
        while !page.is_leaf {
            let index = page.child_for(key);
            // SAFETY: `page` is live, writable and not a leaf.
            page = unsafe { writer.make_writable(page.slot_mut(index)) };
        }
        // SAFETY: the leaf is live.
        let index = unsafe { position::<H>(page, key, name) }?;
        let slot = page.slot_mut(index);
        // SAFETY: the record is live, and is changed or retired only after the last use of `old`.
        let old = unsafe { RecordRef::<H>::new(slot.cast()) };
        let (reclaimer, (contents, result)) = (&mut writer.reclaimer, change(old));
        let (record, generation) = (slot.cast::<Record<H>>(), reclaimer.current());
        if old.created_in() != generation {
            *slot = reclaimer.record(name, contents).cast();
            // SAFETY: the old record was just unlinked.
            unsafe { reclaimer.retire_record(record) };
        } else {
            // SAFETY: no frozen copy sees a record of this generation, the map is borrowed mutably, and the
            // contents outlive `old`. So neither the name nor the body lies in the record, which is unlinked here.
            *slot = unsafe { Record::allocate(Some(record), generation, name, contents) }.cast();
        }
        Some(result)
    }

    /// A copy that later changes do not touch.
    pub fn freeze(&mut self) -> Self {
        let writer = self.mode.writer();
        let guard = writer.reclaimer.freeze(mem::take(&mut writer.changed));
        Self { root: self.root, len: self.len, mode: MapMode::Frozen { _guard: guard } }
    }

    /// Frees up to `at_most` allocations that no copy sees. Returns whether there are more.
    pub fn reclaim(&mut self, at_most: usize) -> bool {
        let reclaimer = &mut self.mode.writer().reclaimer;
        reclaimer.sweep();
        let more = reclaimer.free(at_most);
        if !more {
            reclaimer.shrink();
        }
        more
    }

    /// Lets `edit` add, replace or remove one record in the leaf for `key`, given the index of the
    /// record with that name, and then restores the tree's shape.
    fn update<R>(
        &mut self,
        key: u64,
        name: &str,
        edit: impl FnOnce(&mut Reclaimer<H>, &mut Page, Option<usize>) -> R,
    ) -> R {
        let root = &mut self.root;
        let writer = self.mode.writer();
        writer.changed = true;
        // SAFETY: `root` is the live root page.
        let result = unsafe { writer.update_below(root, key, name, edit) };
        loop {
            // SAFETY: as above.
            let page = unsafe { writer.make_writable(root) };
            if page.len() == PAGE_CAPACITY {
                let upper = page.split();
                let mut above = Page::new(page.created_in, false);
                above.insert(0, 0, *root);
                above.insert(1, upper.keys()[0], boxed(upper));
                *root = boxed(above);
            } else if !page.is_leaf && page.len() == 1 {
                let only_child = page.slots()[0];
                // SAFETY: the old root page is unlinked here.
                unsafe { writer.reclaimer.retire_page(mem::replace(root, only_child).cast()) };
            } else {
                return result;
            }
        }
    }
}

/// # Safety
/// `leaf` is a leaf, and its records are allocated.
#[inline]
unsafe fn position<H>(leaf: &Page, key: u64, name: &str) -> Option<usize> {
    (leaf.first_at_least(key)..leaf.len())
        .take_while(|&index| leaf.keys()[index] == key)
        .inspect(|&index| prefetch(leaf.slots()[index], USUAL_RECORD_LEN))
        // SAFETY: by this function's contract.
        .find(|&index| unsafe { RecordRef::<H>::new(leaf.slots()[index].cast()) }.name() == name)
}

impl<H> MapMode<H> {
    fn writer(&mut self) -> &mut MapWriter<H> {
        match self {
            Self::Writer(writer) => writer,
            Self::Frozen { .. } => panic!("a frozen map cannot be changed"),
        }
    }
}

impl<H> MapWriter<H> {
    /// # Safety
    /// As for [`Self::make_writable`].
    unsafe fn update_below<R>(
        &mut self,
        slot: &mut Slot,
        key: u64,
        name: &str,
        edit: impl FnOnce(&mut Reclaimer<H>, &mut Page, Option<usize>) -> R,
    ) -> R {
        // SAFETY: by this function's contract.
        let page = unsafe { self.make_writable(slot) };
        if page.is_leaf {
            // SAFETY: the leaf is live.
            let found = unsafe { position::<H>(page, key, name) };
            return edit(&mut self.reclaimer, page, found);
        }
        let index = page.child_for(key);
        // SAFETY: `page` is live, writable and not a leaf, so each of its slots meets the contract.
        let result = unsafe { self.update_below(page.slot_mut(index), key, name, edit) };
        // SAFETY: as above.
        let child = unsafe { self.make_writable(page.slot_mut(index)) };
        match child.len() {
            PAGE_CAPACITY => {
                let upper = child.split();
                page.insert(index + 1, upper.keys()[0], boxed(upper));
            }
            // SAFETY: the empty child is unlinked here.
            0 => unsafe { self.reclaimer.retire_page(page.remove(index).cast()) },
            // SAFETY: `page` is live, writable and not a leaf.
            len if len < PAGE_CAPACITY / 4 && page.len() > 1 => unsafe { self.merge(page, index.max(1)) },
            _ => {}
        }
        result
    }

    /// Joins child `upper` to the one before it, if they fit a page with room to spare.
    ///
    /// # Safety
    /// `parent` is live, belongs to the current generation, and is not a leaf.
    unsafe fn merge(&mut self, parent: &mut Page, upper: usize) {
        // SAFETY: both children are live pages, and neither is being changed.
        let child = |index: usize| unsafe { parent.slots()[index].cast::<Page>().as_ref() };
        let (first, second) = (child(upper - 1), child(upper));
        if first.len() + second.len() < PAGE_CAPACITY - 3 {
            let least = parent.keys()[upper];
            // SAFETY: the slot is in `parent`, and `first` is not used again.
            unsafe { self.make_writable(parent.slot_mut(upper - 1)) }.merge_next(second, least);
            // SAFETY: `second` is unlinked here, and not used again.
            unsafe { self.reclaimer.retire_page(parent.remove(upper).cast()) };
        }
    }

    /// The page in `slot`, copied first if a frozen copy may see it.
    ///
    /// # Safety
    /// `slot` points to a live page. It is the writer's root, or lies in a page of the current generation.
    #[inline]
    unsafe fn make_writable<'a>(&mut self, slot: &'a mut Slot) -> &'a mut Page {
        // SAFETY: the page is live, and readers only read it.
        let page = unsafe { slot.cast::<Page>().as_ref() };
        if page.created_in != self.reclaimer.current() {
            let copy = self.reclaimer.copy(page).cast();
            // SAFETY: the old page is unlinked here.
            unsafe { self.reclaimer.retire_page(mem::replace(slot, copy).cast()) };
        }
        // SAFETY: a page of this generation is reached only through `slot`, which is borrowed.
        unsafe { slot.cast().as_mut() }
    }
}

impl<H> Drop for Map<H> {
    fn drop(&mut self) {
        if matches!(self.mode, MapMode::Frozen { .. }) {
            return;
        }
        let (mut pages, mut unvisited) = (Vec::new(), vec![self.root]);
        while let Some(slot) = unvisited.pop() {
            // SAFETY: the slot is the root, or from a page above the leaves.
            let page = unsafe { self.page(slot) };
            if !page.is_leaf {
                unvisited.extend(page.slots());
            }
            pages.push(slot.cast());
        }
        // SAFETY: the walk has found each live page once, and the writer ends here.
        unsafe { self.mode.writer().reclaimer.hand_to_readers(pages) };
    }
}
