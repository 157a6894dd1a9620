//! Model checks of the tree's map, which is built here on loom's `Arc` and with small pages. In no
//! interleaving does a frozen copy change, and no record is changed or freed before its readers have finished.

#[allow(dead_code, unused_imports)]
#[path = "../src/tree/map/mod.rs"]
mod map;

mod map_config {
    pub use loom::sync::Arc;

    /// The least with which pages merge.
    pub const PAGE_CAPACITY: usize = 11;
}

use std::alloc::{GlobalAlloc, Layout, System};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use loom::cell::UnsafeCell;
use loom::thread;
use loom::thread::JoinHandle;
use map::{Contents, DetachedRecord, Map};
use map_config::PAGE_CAPACITY;

/// loom does not see pages. So this counts them, and zeroes each freed one and never reuses it: a reader that
/// still follows such a page panics.
struct PageChecker;

#[global_allocator]
static ALLOCATOR: PageChecker = PageChecker;
static PAGES: AtomicUsize = AtomicUsize::new(0);

fn is_page(layout: Layout) -> bool {
    layout.align() == 64 && layout.size() == 16 + 16 * PAGE_CAPACITY
}

// SAFETY: the system allocator does the work, and is merely not given pages back.
unsafe impl GlobalAlloc for PageChecker {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PAGES.fetch_add(is_page(layout).into(), Ordering::Relaxed);
        // SAFETY: the contract is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        PAGES.fetch_sub(is_page(layout).into(), Ordering::Relaxed);
        // SAFETY: the caller gives up this memory, which has this layout.
        unsafe {
            if is_page(layout) {
                memory.write_bytes(0, layout.size())
            } else {
                System.dealloc(memory, layout)
            }
        }
    }
}

/// loom sees each read of it, and sees its drop as a write. loom also reports one that leaks.
struct CheckedHead {
    value: UnsafeCell<u64>,
    _tracked: loom::alloc::Track<()>,
}

// SAFETY: the value is written only through `&mut self`.
unsafe impl Sync for CheckedHead {}

impl Drop for CheckedHead {
    fn drop(&mut self) {
        self.value.with_mut(|_| ());
    }
}

fn head(value: u64) -> Contents<'static, CheckedHead> {
    CheckedHead { value: UnsafeCell::new(value), _tracked: loom::alloc::Track::new(()) }.into()
}

/// Makes loom try the threads' `pass` calls in every order. It is relaxed, so it hides no race.
#[derive(Clone, Default)]
struct Checkpoint(std::sync::Arc<loom::sync::atomic::AtomicUsize>);

impl Checkpoint {
    fn pass(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// The reader pauses in its first leaf, so that the writer may run while the reader points into a page.
fn read_elsewhere(copy: Map<CheckedHead>, expected: Vec<u64>, checkpoint: &Checkpoint) -> JoinHandle<()> {
    let checkpoint = checkpoint.clone();
    thread::spawn(move || {
        // SAFETY: the pointer is to a live value, and loom checks that nothing races with the read.
        let mut values =
            copy.iter_from(0).map(|(_, entry)| entry.head().value.with(|value| unsafe { *value }));
        let first = values.next();
        checkpoint.pass();
        assert_eq!(Vec::from_iter(first.into_iter().chain(values)), expected);
    })
}

/// Each key is its own value.
fn map_of(keys: Range<u64>) -> Map<CheckedHead> {
    let mut map = Map::default();
    keys.for_each(|key| map.put(key, "", head(key)));
    assert!(PAGES.load(Ordering::Relaxed) > 0, "`is_page` must match the layout of a page");
    map
}

/// Frees all that it may, and drops the writer while the readers may still be running.
fn finish(mut map: Map<CheckedHead>, readers: [JoinHandle<()>; 2]) {
    drop(map.freeze());
    map.reclaim(usize::MAX);
    drop(map);
    readers.into_iter().for_each(|reader| reader.join().unwrap());
    assert_eq!(PAGES.load(Ordering::Relaxed), 0, "pages have leaked");
}

const FULL: u64 = PAGE_CAPACITY as u64;

fn records_are_replaced() {
    let (mut map, checkpoint) = (map_of(1..3), Checkpoint::default());
    let older = read_elsewhere(map.freeze(), vec![1, 2], &checkpoint);
    map.replace(1, "", |_| (head(11), ()));
    let newer = read_elsewhere(map.freeze(), vec![11, 2], &checkpoint);
    checkpoint.pass();
    map.remove(2, "");
    map.put(1, "", head(12));
    finish(map, [older, newer]);
}

fn a_record_from_another_thread_joins_a_later_generation() {
    let (mut map, checkpoint) = (map_of(1..3), Checkpoint::default());
    let detached = thread::spawn(|| DetachedRecord::new("", head(3))).join().unwrap();
    let before = read_elsewhere(map.freeze(), vec![1, 2], &checkpoint);
    map.put_detached(3, detached);
    let after = read_elsewhere(map.freeze(), vec![1, 2, 3], &checkpoint);
    checkpoint.pass();
    map.replace(3, "", |_| (head(13), ()));
    finish(map, [before, after]);
}

fn a_page_splits() {
    let (mut map, checkpoint) = (map_of(1..FULL), Checkpoint::default());
    let before = read_elsewhere(map.freeze(), Vec::from_iter(1..FULL), &checkpoint);
    checkpoint.pass();
    assert_eq!(map.height(), 1);
    map.put(0, "", head(0));
    assert_eq!(map.height(), 2);
    let after = read_elsewhere(map.freeze(), Vec::from_iter(0..FULL), &checkpoint);
    // One record in each half.
    map.replace(0, "", |_| (head(100), ()));
    map.remove(FULL - 1, "");
    finish(map, [before, after]);
}

/// The leaves hold 0..5 and 5..11. One shrinks to a single record, and the other is untouched until the merge.
fn pages_merge(removed: Range<u64>) {
    let (mut map, checkpoint) = (map_of(0..FULL), Checkpoint::default());
    let before = read_elsewhere(map.freeze(), Vec::from_iter(0..FULL), &checkpoint);
    checkpoint.pass();
    for key in removed.clone() {
        assert_eq!(map.height(), 2);
        map.remove(key, "");
    }
    assert_eq!(map.height(), 1);
    let left = Vec::from_iter((0..FULL).filter(|key| !removed.contains(key)));
    let after = read_elsewhere(map.freeze(), left, &checkpoint);
    map.remove(0, "");
    map.replace(FULL - 1, "", |_| (head(100), ()));
    finish(map, [before, after]);
}

fn main() {
    let checks: [(&str, fn()); 5] = [
        (
            "a_record_from_another_thread_joins_a_later_generation",
            a_record_from_another_thread_joins_a_later_generation,
        ),
        ("records_are_replaced", records_are_replaced),
        ("a_page_splits", a_page_splits),
        ("the_lower_page_shrinks_and_merges", || pages_merge(1..5)),
        ("the_upper_page_shrinks_and_merges", || pages_merge(5..10)),
    ];
    let mut model = loom::model::Builder::new();
    // A bound keeps the run short. LOOM_MAX_PREEMPTIONS raises it.
    model.preemption_bound.get_or_insert(3);
    // As with the usual harness, arguments choose tests by name.
    let filters = Vec::from_iter(std::env::args().skip(1).filter(|arg| !arg.starts_with('-')));
    for (name, check) in checks {
        if filters.is_empty() || filters.iter().any(|filter| name.contains(filter)) {
            // A failure usually aborts, so the name goes first.
            println!("checking {name}");
            model.check(check);
        }
    }
}
