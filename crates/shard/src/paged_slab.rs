//! A slab in pages. One large slab would be copied whole each time that it doubles.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use slab::Slab;

const PAGE_LEN: usize = 4096;

pub struct PagedSlab<T> {
    pages: Vec<Slab<T>>,
    /// The pages that are not full. The lowest is filled first, so that the highest can empty.
    with_room: BTreeSet<usize>,
}

impl<T> Default for PagedSlab<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), with_room: BTreeSet::new() }
    }
}

impl<T> PagedSlab<T> {
    /// Returns the value's slot.
    pub fn insert(&mut self, value: T) -> usize {
        let page = self.with_room.first().copied().unwrap_or_else(|| {
            self.with_room.insert(self.pages.len());
            self.pages.push(Slab::new());
            self.pages.len() - 1
        });
        let key = self.pages[page].insert(value);
        if self.pages[page].len() == PAGE_LEN {
            self.with_room.remove(&page);
        }
        page * PAGE_LEN + key
    }

    pub fn remove(&mut self, slot: usize) -> T {
        let (number, page) = (slot / PAGE_LEN, &mut self.pages[slot / PAGE_LEN]);
        if page.len() == PAGE_LEN {
            self.with_room.insert(number);
        }
        let value = page.remove(slot % PAGE_LEN);
        // The first page is kept, as it may fill and empty with every write.
        if page.is_empty() && number > 0 {
            *page = Slab::new();
        }
        value
    }

    pub fn get(&self, slot: usize) -> Option<&T> {
        self.pages.get(slot / PAGE_LEN)?.get(slot % PAGE_LEN)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.pages.iter().flatten().map(|(_, value)| value)
    }

    /// Every value has a slot below this.
    pub fn slots(&self) -> usize {
        let last = self.pages.iter().rposition(|page| !page.is_empty());
        last.map_or(0, |last| last * PAGE_LEN + self.pages[last].capacity())
    }
}

impl<T> Index<usize> for PagedSlab<T> {
    type Output = T;

    fn index(&self, slot: usize) -> &T {
        &self.pages[slot / PAGE_LEN][slot % PAGE_LEN]
    }
}

impl<T> IndexMut<usize> for PagedSlab<T> {
    fn index_mut(&mut self, slot: usize) -> &mut T {
        &mut self.pages[slot / PAGE_LEN][slot % PAGE_LEN]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn values_keep_their_slots_while_pages_fill_and_empty() {
        let (mut slab, mut model) = (PagedSlab::default(), BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for len in [3 * PAGE_LEN + 1, PAGE_LEN / 2, 4 * PAGE_LEN, 1, 0] {
            let mut taken = Vec::from_iter(model.keys().copied());
            random.shuffle(&mut taken);
            for slot in taken.into_iter().skip(len) {
                assert_eq!(Some(slab.remove(slot)), model.remove(&slot));
            }
            while model.len() < len {
                let value = random.u64(..);
                assert_eq!(model.insert(slab.insert(value), value), None);
            }
            let found = (0..slab.slots()).filter_map(|slot| Some((slot, *slab.get(slot)?)));
            assert_eq!(BTreeMap::from_iter(found), model);
            assert!(slab.values().eq(model.values()));
            assert!(slab.pages.iter().all(|page| page.capacity() <= PAGE_LEN));
        }
        assert_eq!(slab.pages.len(), 4);
        assert!(slab.pages[1..].iter().all(|page| page.capacity() == 0));
    }
}
