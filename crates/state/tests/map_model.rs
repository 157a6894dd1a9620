//! A model check of the tree's map, built here on loom's `Arc`: in no interleaving is a record
//! changed or freed without its readers being ordered before that.

#[allow(dead_code, unused_imports)]
#[path = "../src/tree/map/mod.rs"]
mod map;
mod map_config {
    pub use loom::sync::Arc;
}

use loom::cell::UnsafeCell;
use loom::thread::{self, JoinHandle};
use map::Map;

/// loom sees each read of it, and its end as a write. It also reports one that leaks.
struct CheckedHead {
    value: UnsafeCell<u32>,
    _tracked: loom::alloc::Track<()>,
}

// SAFETY: the value is written only through `&mut self`.
unsafe impl Sync for CheckedHead {}

impl Drop for CheckedHead {
    fn drop(&mut self) {
        self.value.with_mut(|_| ());
    }
}

fn head(value: u32) -> CheckedHead {
    CheckedHead { value: UnsafeCell::new(value), _tracked: loom::alloc::Track::new(()) }
}

fn read_elsewhere(copy: Map<CheckedHead>, expected: &'static [u32]) -> JoinHandle<()> {
    thread::spawn(move || {
        // SAFETY: the pointer is to a live value, and loom checks that nothing races with the read.
        let values = copy.iter_from(0).map(|(_, entry)| entry.head().value.with(|value| unsafe { *value }));
        assert_eq!(values.collect::<Vec<_>>(), expected);
    })
}

fn main() {
    loom::model(|| {
        let mut map = Map::default();
        map.put(1, "", head(10), None);
        map.put(2, "", head(20), None);
        let older = read_elsewhere(map.freeze(), &[10, 20]);
        map.set_head(1, "", head(11));
        let newer = read_elsewhere(map.freeze(), &[11, 20]);
        map.remove(2, "");
        map.put(1, "", head(12), None);
        drop(map.freeze());
        map.reclaim(usize::MAX);
        drop(map);
        older.join().unwrap();
        newer.join().unwrap();
    });
    println!("the map's model check passed");
}
