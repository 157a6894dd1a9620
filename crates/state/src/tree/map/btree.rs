//! Search, insertion and removal.

use std::ptr::NonNull;

use super::super::map_config::Arc;
use super::page::{CAPACITY, Page, Slot};
use super::prefetch::{USUAL_RECORD_LEN, prefetch};
use super::reclaim::{Garbage, GenerationGuard, Reclaimer};
use super::record::{Record, RecordRef};

/// The most keys that are warmed at once. Their pages and records fit the first-level cache.
pub const PREFETCH_MAX: usize = 16;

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

    /// `slot` is `root` or comes from a page above the leaves.
    fn page(&self, slot: Slot) -> &Page {
        // SAFETY: what a map can reach stays allocated and unchanged while that map is borrowed.
        unsafe { slot.cast().as_ref() }
    }

    /// `slot` comes from a leaf.
    fn entry(&self, slot: Slot) -> RecordRef<'_, H> {
        // SAFETY: as for pages.
        unsafe { RecordRef::new(slot.cast()) }
    }

    #[inline]
    pub fn get(&self, key: u64, name: &str) -> Option<RecordRef<'_, H>> {
        let mut page = self.page(self.root);
        while !page.is_leaf {
            let below = page.slots()[page.child_for(key)];
            prefetch(below, size_of::<Page>());
            page = self.page(below);
        }
        // SAFETY: the leaf is reachable from this map.
        unsafe { position::<H>(page, key, name) }.map(|index| self.entry(page.slots()[index]))
    }

    /// Starts to fetch what looking up these keys will touch. They descend together, a level at a
    /// time, so their cache misses overlap. Each gives the entry that it will probably find.
    #[inline]
    pub fn prefetch(&self, keys: &[u64]) -> [Option<RecordRef<'_, H>>; PREFETCH_MAX] {
        let mut slots = [self.root; PREFETCH_MAX];
        // All leaves are equally deep.
        while !keys.is_empty() && !self.page(slots[0]).is_leaf {
            for (slot, &key) in slots.iter_mut().zip(keys) {
                let page = self.page(*slot);
                *slot = page.slots()[page.child_for(key)];
                prefetch(*slot, size_of::<Page>());
            }
        }
        let mut hints = [None; PREFETCH_MAX];
        for ((&slot, &key), hint) in slots.iter().zip(keys).zip(&mut hints) {
            let leaf = self.page(slot);
            if let Some(&record) = leaf.slots().get(leaf.first_at_least(key)) {
                prefetch(record, USUAL_RECORD_LEN);
                *hint = Some(self.entry(record));
            }
        }
        hints
    }

    /// Entries with their keys, in key order, beginning with the first at or above `first`.
    pub fn iter_from(&self, first: u64) -> impl Iterator<Item = (u64, RecordRef<'_, H>)> {
        let mut next_leaf = Some(first);
        let leaves = std::iter::from_fn(move || {
            let from = next_leaf.take()?;
            let mut page = self.page(self.root);
            while !page.is_leaf {
                let index = page.child_for(from);
                next_leaf = page.keys().get(index + 1).copied().or(next_leaf);
                page = self.page(page.slots()[index]);
            }
            let start = page.first_at_least(from);
            Some(page.keys()[start..].iter().zip(&page.slots()[start..]))
        });
        leaves.flatten().map(|(&key, &slot)| (key, self.entry(slot)))
    }

    fn writer(&mut self) -> (&mut MapWriter<H>, &mut Slot) {
        match &mut self.mode {
            MapMode::Writer(writer) => (writer, &mut self.root),
            MapMode::Frozen { .. } => panic!("a frozen map cannot be changed"),
        }
    }

    /// Adds an entry, or replaces the one with this key and name.
    pub fn put(&mut self, key: u64, name: &str, head: H, body: Option<&[u8]>) {
        let (writer, root) = self.writer();
        let record = writer.reclaimer.record(head, name, body).cast();
        let added = writer.update(root, key, name, |writer, leaf, found| {
            match found {
                Some(index) => writer.retire_record(std::mem::replace(leaf.slot_mut(index), record)),
                None => leaf.insert(leaf.first_at_least(key), key, record),
            }
            found.is_none()
        });
        self.len += usize::from(added);
    }

    pub fn remove(&mut self, key: u64, name: &str) {
        let (writer, root) = self.writer();
        let removed = writer.update(root, key, name, |writer, leaf, found| {
            found.map(|index| writer.retire_record(leaf.remove(index)))
        });
        self.len -= usize::from(removed.is_some());
    }

    /// Replaces the head of an entry, if there is one, and keeps its body.
    pub fn set_head(&mut self, key: u64, name: &str, head: H) {
        let (writer, root) = self.writer();
        writer.update(root, key, name, |writer, leaf, found| {
            let Some(index) = found else { return };
            let slot = leaf.slot_mut(index);
            // SAFETY: the record is live, and is changed or retired only after the last use of `old`.
            let old = unsafe { RecordRef::<H>::new(slot.cast()) };
            if old.created_in() == writer.reclaimer.current {
                // SAFETY: no frozen copy sees a record of this generation, and the map is borrowed mutably.
                unsafe { slot.cast::<Record<H>>().as_mut().head = head };
            } else {
                let copy = writer.reclaimer.record(head, name, old.body());
                writer.retire_record(std::mem::replace(slot, copy.cast()));
            }
        });
    }

    /// A copy that later changes do not touch.
    pub fn freeze(&mut self) -> Self {
        let (writer, _) = self.writer();
        let guard = writer.reclaimer.freeze(std::mem::take(&mut writer.changed));
        Self { root: self.root, len: self.len, mode: MapMode::Frozen { _guard: guard } }
    }

    /// Frees up to `at_most` allocations that no copy sees. Returns whether there are more.
    pub fn reclaim(&mut self, at_most: usize) -> bool {
        let reclaimer = &mut self.writer().0.reclaimer;
        reclaimer.sweep();
        let more = reclaimer.free(at_most);
        if !more {
            reclaimer.shrink();
        }
        more
    }
}

/// # Safety
/// The records of `leaf` are alive.
#[inline]
unsafe fn position<H>(leaf: &Page, key: u64, name: &str) -> Option<usize> {
    (leaf.first_at_least(key)..leaf.len())
        .take_while(|&index| leaf.keys()[index] == key)
        .inspect(|&index| prefetch(leaf.slots()[index], USUAL_RECORD_LEN))
        // SAFETY: by the caller's promise.
        .find(|&index| unsafe { RecordRef::<H>::new(leaf.slots()[index].cast()) }.name() == name)
}

impl<H> MapWriter<H> {
    /// Lets `edit` add, replace or remove one record in the leaf for `key`, given the index of the
    /// one with that name, and then restores the tree's shape.
    fn update<R>(
        &mut self,
        root: &mut Slot,
        key: u64,
        name: &str,
        edit: impl FnOnce(&mut Self, &mut Page, Option<usize>) -> R,
    ) -> R {
        self.changed = true;
        let result = self.update_below(root, key, name, edit);
        loop {
            let page = self.make_writable(root);
            if page.len() == CAPACITY {
                let upper = page.split();
                let mut above = Page::new(page.created_in, false);
                above.insert(0, 0, *root);
                above.insert(1, upper.keys()[0], boxed(upper));
                *root = boxed(above);
            } else if !page.is_leaf && page.len() == 1 {
                let only_child = page.slots()[0];
                self.retire_page(std::mem::replace(root, only_child));
            } else {
                return result;
            }
        }
    }

    fn update_below<R>(
        &mut self,
        slot: &mut Slot,
        key: u64,
        name: &str,
        edit: impl FnOnce(&mut Self, &mut Page, Option<usize>) -> R,
    ) -> R {
        let page = self.make_writable(slot);
        if page.is_leaf {
            // SAFETY: the leaf is part of the live tree.
            let found = unsafe { position::<H>(page, key, name) };
            return edit(self, page, found);
        }
        let index = page.child_for(key);
        let result = self.update_below(page.slot_mut(index), key, name, edit);
        let child = self.make_writable(page.slot_mut(index));
        match child.len() {
            CAPACITY => {
                let upper = child.split();
                page.insert(index + 1, upper.keys()[0], boxed(upper));
            }
            0 => self.retire_page(page.remove(index)),
            len if len < CAPACITY / 4 && page.len() > 1 => self.merge(page, index.max(1)),
            _ => {}
        }
        result
    }

    /// Joins child `upper` to the one before it, if they fit a page with room to spare.
    fn merge(&mut self, parent: &mut Page, upper: usize) {
        // SAFETY: both are live pages, and neither is being changed.
        let [first, second] =
            [upper - 1, upper].map(|index| unsafe { parent.slots()[index].cast::<Page>().as_ref() });
        if first.len() + second.len() < CAPACITY - 3 {
            let least = parent.keys()[upper];
            self.make_writable(parent.slot_mut(upper - 1)).merge_next(second, least);
            self.retire_page(parent.remove(upper));
        }
    }

    /// The live page in `slot`, copied first if a frozen copy may see it.
    #[inline]
    fn make_writable<'a>(&mut self, slot: &'a mut Slot) -> &'a mut Page {
        // SAFETY: the page is live, and readers only read it.
        let page = unsafe { slot.cast::<Page>().as_ref() };
        if page.created_in != self.reclaimer.current {
            let copy = self.reclaimer.copy(page).cast();
            self.retire_page(std::mem::replace(slot, copy));
        }
        // SAFETY: a page of this generation is reached only through `slot`, which is borrowed.
        unsafe { slot.cast().as_mut() }
    }

    /// `slot` has just been unlinked from the live tree.
    fn retire_page(&mut self, slot: Slot) {
        // SAFETY: it was live until now.
        let created_in = unsafe { slot.cast::<Page>().as_ref() }.created_in;
        self.reclaimer.retire(created_in, Garbage::Page(slot.cast()));
    }

    /// `slot` has just been unlinked from the live tree.
    fn retire_record(&mut self, slot: Slot) {
        // SAFETY: it was live until now.
        let created_in = unsafe { RecordRef::<H>::new(slot.cast()) }.created_in();
        self.reclaimer.retire(created_in, Garbage::Record(slot.cast()));
    }
}

impl<H> Drop for Map<H> {
    fn drop(&mut self) {
        if matches!(self.mode, MapMode::Frozen { .. }) {
            return;
        }
        let (mut live, mut unvisited) = (Vec::new(), vec![self.root]);
        while let Some(slot) = unvisited.pop() {
            let page = self.page(slot);
            if page.is_leaf {
                live.extend(page.slots().iter().map(|record| Garbage::Record(record.cast())));
            } else {
                unvisited.extend(page.slots());
            }
            live.push(Garbage::Page(slot.cast()));
        }
        self.writer().0.reclaimer.hand_to_readers(live);
    }
}
