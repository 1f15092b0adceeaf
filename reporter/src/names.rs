//! Small helpers for names.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Numbers distinct keys in the order in which they are first seen.
pub struct Numbering<K> {
    pub keys: Vec<K>,
    numbers: FxHashMap<K, usize>,
}

impl<K> Default for Numbering<K> {
    fn default() -> Self {
        Self { keys: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<K: Clone + Eq + Hash> Numbering<K> {
    pub fn number(&mut self, key: K) -> usize {
        *self.numbers.entry(key).or_insert_with_key(|key| {
            self.keys.push(key.clone());
            self.keys.len() - 1
        })
    }
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A binary's name without the hash that cargo appends: `suite-0123456789abcdef` gives `suite`.
pub fn without_cargo_hash(name: &str) -> &str {
    match name.rsplit_once('-') {
        Some((stem, hash)) if hash.len() == 16 && is_hex(hash) => stem,
        _ => name,
    }
}

pub fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The arguments of a command line that was quoted as for a shell, and perhaps cut.
pub fn arguments(command: &str) -> Vec<String> {
    shell_words::split(command).unwrap_or_else(|_| command.split_whitespace().map(String::from).collect())
}
