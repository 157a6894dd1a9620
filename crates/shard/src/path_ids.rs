//! The ids of watched paths. They lie in many small tables, as one large table would take long to grow.

use std::rc::Rc;

use ahash::RandomState;
use hashbrown::HashTable;

const TABLES: usize = 256;

pub type PathId = u32;

struct Entry {
    path: Rc<str>,
    id: PathId,
    /// Kept, so that a table grows without a cache miss for each path.
    hash: u32,
}

pub struct PathIds {
    tables: Box<[HashTable<Entry>; TABLES]>,
    hasher: RandomState,
}

impl Default for PathIds {
    fn default() -> Self {
        Self { tables: Box::new([const { HashTable::new() }; TABLES]), hasher: RandomState::default() }
    }
}

/// A table uses both the lowest and the highest bits.
fn widened(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl PathIds {
    /// A path's table, and its hash there. The first table gets twice the paths of the last, or all would have
    /// to grow at about the same moment.
    #[inline]
    fn place_of(&self, path: &str) -> (usize, u32) {
        let hash = self.hasher.hash_one(path);
        let even = f32::from(hash as u16) / 65536.0;
        (((even * (even + 2.0) / 3.0) * TABLES as f32) as usize, (hash >> 32) as u32)
    }

    #[inline]
    pub fn get(&self, path: &str) -> Option<PathId> {
        let (table, hash) = self.place_of(path);
        self.tables[table].find(widened(hash), |entry| &*entry.path == path).map(|entry| entry.id)
    }

    /// The path must be new.
    pub fn insert(&mut self, path: Rc<str>, id: PathId) {
        let (table, hash) = self.place_of(&path);
        self.tables[table]
            .insert_unique(widened(hash), Entry { path, id, hash }, |entry| widened(entry.hash));
    }

    pub fn remove(&mut self, path: &str) {
        let (table, hash) = self.place_of(path);
        let table = &mut self.tables[table];
        table.find_entry(widened(hash), |entry| &*entry.path == path).ok().expect("it was inserted").remove();
        if table.capacity() > 8 * table.len() + 16 {
            table.shrink_to_fit(|entry| widened(entry.hash));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_tables_grow_at_the_same_time() {
        let mut ids = PathIds { hasher: RandomState::with_seeds(1, 2, 3, 4), ..PathIds::default() };
        let mut capacities = [0; TABLES];
        for step in 0..100 {
            (0..2500).for_each(|number| ids.insert(format!("/{step}/{number}").into(), number));
            let before =
                std::mem::replace(&mut capacities, ids.tables.each_ref().map(|table| table.capacity()));
            let grown = before.iter().zip(capacities).filter(|&(&before, after)| after > before).count();
            assert!(step < 70 || grown < 20, "{grown} tables grew in step {step}");
        }
    }
}
