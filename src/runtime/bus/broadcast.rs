//! A queue with one writer, whose every reader is shown every value. Each side stores only to a counter of
//! its own, and a value costs the writer the same however many readers there are.
//!
//! The values lie in a chain of nodes, which ends in an empty node. The writer fills that one, counts it as
//! released, and frees a node once every reader has counted it as taken. After a change, run `scripts/check-unsafe`.

use std::mem;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::sync::{AtomicU64, UnsafeCell};

/// A value, and the next node.
struct Node<T>(UnsafeCell<Option<(T, NonNull<Self>)>>);

struct Shared<T> {
    released: CachePadded<AtomicU64>,
    taken: Box<[CachePadded<AtomicU64>]>,
    /// Owns the chain. Only the writer uses it, until the last side goes.
    oldest: CachePadded<UnsafeCell<NonNull<Node<T>>>>,
}

pub struct Writer<T> {
    shared: Arc<Shared<T>>,
    /// Dangles while no value is kept.
    newest: NonNull<Node<T>>,
    empty: NonNull<Node<T>>,
    released: u64,
    freed: u64,
    /// The reader that was furthest behind at the last look, and how many it had taken.
    slowest: (usize, u64),
}

pub struct Reader<T> {
    shared: Arc<Shared<T>>,
    index: usize,
    next: NonNull<Node<T>>,
    taken: u64,
}

// SAFETY: values are read on several threads and dropped on any. The counters order all use of the nodes.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: as above, and only the one writer touches `oldest` through a shared reference.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}
// SAFETY: its pointers lead into the chain, which it keeps alive.
unsafe impl<T: Send + Sync> Send for Writer<T> {}
// SAFETY: as for the writer.
unsafe impl<T: Send + Sync> Send for Reader<T> {}

pub fn broadcast<T>(readers: usize) -> (Writer<T>, Vec<Reader<T>>) {
    let empty = Node::empty();
    let shared = Arc::new(Shared {
        released: AtomicU64::new(0).into(),
        taken: (0..readers).map(|_| AtomicU64::new(0).into()).collect(),
        oldest: UnsafeCell::new(empty).into(),
    });
    let readers =
        (0..readers).map(|index| Reader { shared: shared.clone(), index, next: empty, taken: 0 }).collect();
    (Writer { shared, newest: empty, empty, released: 0, freed: 0, slowest: (0, 0) }, readers)
}

impl<T> Node<T> {
    fn empty() -> NonNull<Self> {
        Box::leak(Box::new(Self(UnsafeCell::new(None)))).into()
    }
}

impl<T> Shared<T> {
    /// Frees the oldest node, and returns its value unless it was the empty one.
    ///
    /// # Safety
    /// The caller is the writer or the last owner, there is a node left, and no reader will use that node.
    unsafe fn pop(&self) -> Option<T> {
        // SAFETY: by this function's contract. Each node came from a box.
        self.oldest.with_mut(|oldest| unsafe {
            let (value, next) = Box::from_raw((*oldest).as_ptr()).0.with_mut(|filled| (*filled).take())?;
            *oldest = next;
            Some(value)
        })
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: every side has gone, and the loop ends with the empty node.
        while unsafe { self.pop() }.is_some() {}
    }
}

impl<T> Writer<T> {
    /// All readers can take the value from the same instant on.
    pub fn release(&mut self, value: T) {
        let next = Node::empty();
        self.newest = mem::replace(&mut self.empty, next);
        // SAFETY: no reader looks into a node that is not released.
        unsafe { self.newest.as_ref().0.with_mut(|empty| *empty = Some((value, next))) };
        self.released += 1;
        self.shared.released.store(self.released, Release);
    }

    /// The last value, unless it has been removed.
    pub fn newest(&self) -> Option<&T> {
        // SAFETY: a released node is only read, and is not freed while the writer is borrowed.
        let filled = (self.kept() > 0).then(|| unsafe { self.newest.as_ref().0.with(|filled| &*filled) })?;
        filled.as_ref().map(|(value, _)| value)
    }

    /// Removes the oldest value, if every reader has taken it.
    pub fn pop_taken(&mut self) -> Option<T> {
        let (reader, taken) = self.slowest;
        if taken == self.freed && self.shared.taken[reader].load(Relaxed) > taken {
            let counts = self.shared.taken.iter().map(|taken| taken.load(Acquire)).enumerate();
            self.slowest = counts.min_by_key(|&(_, taken)| taken).expect("there is a reader");
        }
        if self.slowest.1 == self.freed {
            return None;
        }
        self.freed += 1;
        // SAFETY: every reader has gone past the oldest node, so that node is not the last.
        unsafe { self.shared.pop() }
    }

    /// How many values have not been removed.
    pub fn kept(&self) -> u64 {
        self.released - self.freed
    }

    /// How many values a reader has yet to take.
    pub fn lag_of(&self, reader: usize) -> u64 {
        self.released - self.shared.taken[reader].load(Relaxed)
    }
}

impl<T> Reader<T> {
    pub fn is_behind(&self) -> bool {
        self.shared.released.load(Relaxed) > self.taken
    }

    /// Shows the values that were released since the last call, if there are any, and returns whether there were.
    /// They all last until `show` returns.
    #[inline]
    pub fn take(&mut self, show: impl FnOnce(Released<'_, T>)) -> bool {
        let released = self.shared.released.load(Acquire);
        if released == self.taken {
            return false;
        }
        show(Released { reader: self, released });
        self.shared.taken[self.index].store(self.taken, Release);
        true
    }
}

/// The values that one reader has yet to take.
pub struct Released<'a, T> {
    reader: &'a mut Reader<T>,
    released: u64,
}

impl<'a, T> Iterator for Released<'a, T> {
    type Item = &'a T;

    #[inline]
    fn next(&mut self) -> Option<&'a T> {
        if self.reader.taken == self.released {
            return None;
        }
        // SAFETY: the node is released, and stays as it is until `take` tells the writer, which is after `'a`.
        let filled = unsafe { self.reader.next.as_ref().0.with(|filled| &*filled) };
        let (value, next) = filled.as_ref().expect("a released node is filled");
        self.reader.next = *next;
        self.reader.taken += 1;
        Some(value)
    }
}
