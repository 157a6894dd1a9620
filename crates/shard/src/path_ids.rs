//! The ids of watched paths. They lie in many small tables, as one large table would take long to grow.

use std::rc::Rc;

use ahash::{AHashMap, RandomState};

const TABLES: usize = 256;

pub type PathId = u32;

pub struct PathIds {
    tables: Box<[AHashMap<Rc<str>, PathId>; TABLES]>,
    hasher: RandomState,
}

impl Default for PathIds {
    fn default() -> Self {
        Self { tables: Box::new(std::array::from_fn(|_| AHashMap::new())), hasher: RandomState::default() }
    }
}

impl PathIds {
    /// The first table gets twice the paths of the last, or all would have to grow at about the same moment.
    #[inline]
    fn table_of(&self, path: &str) -> usize {
        let even = f32::from(self.hasher.hash_one(path) as u16) / 65536.0;
        ((even * (even + 2.0) / 3.0) * TABLES as f32) as usize
    }

    #[inline]
    pub fn get(&self, path: &str) -> Option<PathId> {
        self.tables[self.table_of(path)].get(path).copied()
    }

    pub fn insert(&mut self, path: Rc<str>, id: PathId) {
        self.tables[self.table_of(&path)].insert(path, id);
    }

    pub fn remove(&mut self, path: &str) {
        let table = &mut self.tables[self.table_of(path)];
        table.remove(path);
        if table.capacity() > 8 * table.len() + 16 {
            table.shrink_to_fit();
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
