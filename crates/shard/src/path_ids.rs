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
    #[inline]
    fn table_of(&self, path: &str) -> usize {
        self.hasher.hash_one(path) as usize % TABLES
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
