//! A map that forgets what has not been used between two calls of [`Cache::age`].

use rustc_hash::FxHashMap;

pub(super) struct Cache<K, V> {
    recent: FxHashMap<K, V>,
    older: FxHashMap<K, V>,
}

impl<K: std::hash::Hash + Eq, V> Cache<K, V> {
    pub fn new() -> Self {
        Self { recent: FxHashMap::default(), older: FxHashMap::default() }
    }

    pub fn get(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        self.recent.entry(key).or_insert_with_key(|key| self.older.remove(key).unwrap_or_else(new))
    }

    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.older.is_empty()
    }

    pub fn age(&mut self) {
        self.older = std::mem::take(&mut self.recent);
    }
}
