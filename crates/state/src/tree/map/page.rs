//! A page of the B+tree. It only moves pointers about, and never follows one.

use std::ptr::NonNull;

use super::super::map_config::PAGE_CAPACITY;

/// A search first picks a group of this many keys.
const GROUP: usize = 4;
const _: () =
    assert!(PAGE_CAPACITY % GROUP == GROUP - 1, "`rank` never reads the last key of the last group");
/// Fills the keys past the end, so that a search need not know the length.
const UNUSED: u64 = u64::MAX;

/// A record in a leaf; a page anywhere else.
pub(super) type Slot = NonNull<()>;

/// In a leaf, `keys[i]` is the key of record i, and equal keys are never spread over two leaves.
/// Above, it is the least key that belongs to child i; the first child also takes all lesser ones.
#[repr(C, align(64))]
pub(super) struct Page {
    pub created_in: u64,
    len: u32,
    pub is_leaf: bool,
    keys: [u64; PAGE_CAPACITY],
    slots: [Slot; PAGE_CAPACITY],
}

impl Page {
    pub fn new(created_in: u64, is_leaf: bool) -> Self {
        Self {
            created_in,
            len: 0,
            is_leaf,
            keys: [UNUSED; PAGE_CAPACITY],
            slots: [NonNull::dangling(); PAGE_CAPACITY],
        }
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn keys(&self) -> &[u64] {
        &self.keys[..self.len()]
    }

    pub fn slots(&self) -> &[Slot] {
        &self.slots[..self.len()]
    }

    pub fn slot_mut(&mut self, index: usize) -> &mut Slot {
        &mut self.slots[..self.len as usize][index]
    }

    #[inline]
    pub fn child_for(&self, key: u64) -> usize {
        rank(|at| (at == 0) | (self.keys[at] <= key)).min(self.len()) - 1
    }

    #[inline]
    pub fn first_at_least(&self, key: u64) -> usize {
        rank(|at| self.keys[at] < key)
    }

    pub fn insert(&mut self, index: usize, key: u64, slot: Slot) {
        let len = self.len();
        self.keys.copy_within(index..len, index + 1);
        self.slots.copy_within(index..len, index + 1);
        self.keys[index] = key;
        self.slots[index] = slot;
        self.len += 1;
    }

    pub fn remove(&mut self, index: usize) -> Slot {
        let (len, slot) = (self.len(), self.slots()[index]);
        self.keys.copy_within(index + 1..len, index);
        self.slots.copy_within(index + 1..len, index);
        self.truncate(len - 1);
        slot
    }

    /// Moves the upper part to a new page.
    pub fn split(&mut self) -> Self {
        let keys = self.keys();
        let at = (1..keys.len())
            .filter(|&at| !self.is_leaf || keys[at - 1] != keys[at])
            .min_by_key(|at| at.abs_diff(keys.len() / 2))
            .expect("a keyed 64-bit hash does not collide often enough to fill a page");
        let mut upper = Self::new(self.created_in, self.is_leaf);
        upper.append(&keys[at..], &self.slots()[at..]);
        self.truncate(at);
        upper
    }

    /// Appends the entries of the next page, whose key in the parent is `least`.
    pub fn merge_next(&mut self, next: &Self, least: u64) {
        let first = self.len();
        self.append(next.keys(), next.slots());
        if !self.is_leaf {
            self.keys[first] = least;
        }
    }

    fn truncate(&mut self, len: usize) {
        self.keys[len..self.len as usize].fill(UNUSED);
        self.len = len as u32;
    }

    fn append(&mut self, keys: &[u64], slots: &[Slot]) {
        let range = self.len()..self.len() + keys.len();
        self.keys[range.clone()].copy_from_slice(keys);
        self.slots[range].copy_from_slice(slots);
        self.len += keys.len() as u32;
    }
}

/// How many places of a page are before the one sought. It takes two rounds of loads that overlap,
/// where a binary search takes five that wait for one another.
#[inline]
fn rank(is_before: impl Fn(usize) -> bool) -> usize {
    let group_ends = (0..PAGE_CAPACITY / GROUP).map(|group| group * GROUP + GROUP - 1);
    let first = GROUP * group_ends.filter(|&at| is_before(at)).count();
    first + (0..GROUP - 1).filter(|offset| is_before(first + offset)).count()
}
