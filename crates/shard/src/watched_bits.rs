//! A shard's own copy of its watch filter, and what of that the sequencer has yet to be told.

use ahash::AHashMap;
use state::watch_filter::{FILTER_WORDS, WatchBit, place_of};

pub struct WatchedBits {
    /// How many watched paths have each bit.
    counts: AHashMap<WatchBit, u32>,
    words: Box<[u64; FILTER_WORDS]>,
    /// A bit for each word.
    changed: [u64; FILTER_WORDS / 64],
}

impl Default for WatchedBits {
    fn default() -> Self {
        Self { counts: AHashMap::new(), words: Box::new([0; _]), changed: [0; _] }
    }
}

impl WatchedBits {
    pub fn add(&mut self, bit: WatchBit) {
        let count = self.counts.entry(bit).or_default();
        *count += 1;
        if *count == 1 {
            self.flip(bit);
        }
    }

    pub fn remove(&mut self, bit: WatchBit) {
        let count = self.counts.get_mut(&bit).expect("it was added");
        *count -= 1;
        if *count == 0 {
            self.counts.remove(&bit);
            self.flip(bit);
        }
    }

    fn flip(&mut self, bit: WatchBit) {
        let (index, mask) = place_of(bit);
        self.words[index] ^= mask;
        self.changed[index / 64] |= 1 << (index % 64);
    }

    /// Gives the index and the value of each word that has changed since the last call.
    pub fn report_changes(&mut self, mut report: impl FnMut(usize, u64)) {
        for (group, changed) in self.changed.iter_mut().enumerate() {
            while *changed != 0 {
                let index = 64 * group + changed.trailing_zeros() as usize;
                *changed &= *changed - 1;
                report(index, self.words[index]);
            }
        }
    }
}
