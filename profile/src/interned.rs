//! A table in which each distinct item stands once.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub struct Interned<T> {
    pub items: Vec<T>,
    indexes: FxHashMap<T, u32>,
}

impl<T> Default for Interned<T> {
    fn default() -> Self {
        Self { items: Vec::new(), indexes: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interned<T> {
    pub fn index(&mut self, item: T) -> u32 {
        *self.indexes.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            (self.items.len() - 1) as u32
        })
    }
}
