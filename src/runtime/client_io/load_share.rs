//! What shards tell each other of their load. Each writes only to a cache line of its own.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use shard::{Load, Shard};

#[derive(Default)]
struct SharedLoad {
    writes: AtomicUsize,
    bytes: AtomicUsize,
    large_bytes: AtomicUsize,
}

struct Loads {
    by_shard: Box<[CachePadded<SharedLoad>]>,
    /// Written only when a shard's room for events fills, or no longer is full.
    shards_lacking_event_room: CachePadded<AtomicUsize>,
}

/// One shard's part.
pub struct LoadShare {
    all: Arc<Loads>,
    index: usize,
    told: Load,
    has_event_room: bool,
}

impl LoadShare {
    pub fn for_each_of(shards: usize) -> impl Iterator<Item = Self> {
        let all = Arc::new(Loads {
            by_shard: (0..shards).map(|_| CachePadded::default()).collect(),
            shards_lacking_event_room: CachePadded::default(),
        });
        (0..shards).map(move |index| Self {
            all: all.clone(),
            index,
            told: Load::default(),
            has_event_room: true,
        })
    }

    #[inline]
    pub fn exchange(&mut self, shard: &mut Shard) {
        let here = shard.load();
        if mem::replace(&mut self.told, here) != here {
            self.all.by_shard[self.index].set(here);
        }
        let total = || self.all.by_shard.iter().fold(Load::default(), |sum, load| sum + load.get());
        shard.set_load_elsewhere(if shard.heeds_load_elsewhere() { total() - here } else { Load::default() });

        let lacking = &self.all.shards_lacking_event_room;
        match (mem::replace(&mut self.has_event_room, shard.has_event_room()), self.has_event_room) {
            (true, false) => drop(lacking.fetch_add(1, Relaxed)),
            (false, true) => drop(lacking.fetch_sub(1, Relaxed)),
            _ => {}
        }
        shard.set_event_room_lacking(lacking.load(Relaxed) > 0);
    }
}

impl SharedLoad {
    fn set(&self, load: Load) {
        self.writes.store(load.writes, Relaxed);
        self.bytes.store(load.bytes, Relaxed);
        self.large_bytes.store(load.large_bytes, Relaxed);
    }

    fn get(&self) -> Load {
        Load {
            writes: self.writes.load(Relaxed),
            bytes: self.bytes.load(Relaxed),
            large_bytes: self.large_bytes.load(Relaxed),
        }
    }
}
