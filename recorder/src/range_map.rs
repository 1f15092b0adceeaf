//! Values by address range, where a new range takes over whatever it overlaps.

use std::collections::BTreeMap;
use std::ops::Range;

/// A value that is split in two is cloned, so it must not depend on where its range starts.
#[derive(Debug, Clone)]
pub(crate) struct RangeMap<V> {
    by_start: BTreeMap<u64, (u64, V)>,
}

impl<V> Default for RangeMap<V> {
    fn default() -> Self {
        Self { by_start: BTreeMap::new() }
    }
}

impl<V: Clone> RangeMap<V> {
    pub fn insert(&mut self, range: Range<u64>, value: V) {
        if !range.is_empty() {
            self.remove(range.clone());
            self.by_start.insert(range.start, (range.end, value));
        }
    }

    pub fn remove(&mut self, range: Range<u64>) {
        while !range.is_empty()
            && let Some((&start, &(end, _))) = self.by_start.range(..range.end).next_back()
            && end > range.start
            && let Some((_, value)) = self.by_start.remove(&start)
        {
            if end > range.end {
                self.by_start.insert(range.end, (end, value.clone()));
            }
            if start < range.start {
                self.by_start.insert(start, (range.start, value));
            }
        }
    }

    pub fn get(&self, address: u64) -> Option<(Range<u64>, &V)> {
        let (&start, (end, value)) = self.by_start.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, value))
    }

    /// From the highest address down.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &V> {
        let before_end = self.by_start.range(..range.end).rev().map(|(_, entry)| entry);
        before_end.take_while(move |(end, _)| *end > range.start).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, &V)> {
        self.by_start.iter().map(|(&start, (end, value))| (start..*end, value))
    }

    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn agrees_with_one_cell_for_each_address(changes in prop::collection::vec((0..64u64, 0..24u64, any::<bool>()), 0..40)) {
            let mut map = RangeMap::default();
            let mut cells = [None; 96];
            for (value, (start, length, inserts)) in changes.into_iter().enumerate() {
                let range = start..start + length;
                cells[start as usize..range.end as usize].fill(inserts.then_some(value));
                if inserts { map.insert(range, value) } else { map.remove(range) }
                for (address, &cell) in cells.iter().enumerate() {
                    prop_assert_eq!(map.get(address as u64).map(|(_, &value)| value), cell);
                }
                let covered: u64 = map.iter().map(|(range, _)| range.end - range.start).sum();
                prop_assert_eq!(covered as usize, cells.iter().flatten().count());
            }
        }
    }
}
