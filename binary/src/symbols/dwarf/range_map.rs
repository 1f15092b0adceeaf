//! Values by address ranges that may overlap.

use std::ops::Range;

pub(super) struct RangeMap<T> {
    /// Sorted by start, each with the highest end so far.
    entries: Vec<(Range<u64>, u64, T)>,
}

impl<T> RangeMap<T> {
    /// Every entry that covers `address`, the one that starts last first.
    pub fn covering(&self, address: u64) -> impl Iterator<Item = (&Range<u64>, &T)> {
        let after = self.entries.partition_point(|(range, ..)| range.start <= address);
        let near =
            self.entries[..after].iter().rev().take_while(move |(_, highest_end, _)| address < *highest_end);
        near.filter(move |(range, ..)| address < range.end).map(|(range, _, value)| (range, value))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(.., value)| value)
    }
}

impl<T> From<Vec<(Range<u64>, T)>> for RangeMap<T> {
    fn from(mut entries: Vec<(Range<u64>, T)>) -> Self {
        // Of equal ranges the first is met first: it is the copy that a linker keeps.
        entries.reverse();
        entries.sort_by_key(|(range, _)| range.start);
        let mut highest_end = 0;
        let entries = entries.into_iter().map(|(range, value)| {
            highest_end = highest_end.max(range.end);
            (range, highest_end, value)
        });
        Self { entries: entries.collect() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::symbols::tests::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn it_finds_what_a_scan_finds(ranges in prop::collection::vec((0..50u64, 0..50u64), 0..20), address in 0..50u64) {
            let entries: Vec<_> = ranges.into_iter().map(|(start, end)| start..end).zip(0..).collect();
            let expected: Vec<i32> = entries.iter().filter(|entry| entry.0.contains(&address)).map(|entry| entry.1).collect();
            let mut found: Vec<_> = RangeMap::from(entries).covering(address).map(|(_, &value)| value).collect();
            found.sort_unstable();
            prop_assert_eq!(found, expected);
        }
    }
}
