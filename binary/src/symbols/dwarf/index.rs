//! Which units cover an address.

use std::cell::OnceCell;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::file::DwarfFile;
use super::range_map::RangeMap;
use super::scopes::Scope;
use crate::symbols::code::Code;

/// Every unit that has a copy of an inline function may claim its address.
const MAX_UNITS_PER_ADDRESS: usize = 16;
const MAX_RANGES: usize = 1 << 23;

pub(super) struct UnitIndex {
    /// From `.debug_aranges`, which is cheap, but which some compilers do not write.
    listed: RangeMap<usize>,
    /// From the other units' own entries, read when an address is not listed.
    unlisted: OnceCell<RangeMap<usize>>,
}

impl UnitIndex {
    pub fn new(file: &DwarfFile, code: &Code) -> Self {
        let mut headers = file.dwarf.debug_aranges.headers();
        let ranges = std::iter::from_fn(|| headers.next().ok()?).flat_map(|header| {
            let mut entries = header.entries();
            let unit = header.debug_info_offset().0;
            let entries = std::iter::from_fn(move || entries.next().ok()?);
            entries.map(move |entry| (entry.range().begin..entry.range().end, unit))
        });
        Self { listed: in_code(ranges, code), unlisted: OnceCell::new() }
    }

    /// The offsets of the units.
    pub fn units_at(&self, address: u64, file: &DwarfFile, code: &Code) -> Vec<usize> {
        let is_listed = self.listed.covering(address).next().is_some();
        let map = if is_listed { &self.listed } else { self.unlisted.get_or_init(|| self.scan(file, code)) };
        let mut units: Vec<_> =
            map.covering(address).map(|(_, &unit)| unit).take(MAX_UNITS_PER_ADDRESS).collect();
        units.dedup();
        units
    }

    fn scan(&self, file: &DwarfFile, code: &Code) -> RangeMap<usize> {
        let listed: FxHashSet<_> = self.listed.values().collect();
        let ranges = file.unit_offsets().filter(|offset| !listed.contains(offset)).filter_map(|offset| {
            let unit = file.parse_unit(offset)?;
            Some(Scope::of_root(&unit)?.ranges(unit.unit_ref(&file.dwarf)).map(move |range| (range, offset)))
        });
        in_code(ranges.flatten(), code)
    }
}

fn in_code(ranges: impl Iterator<Item = (Range<u64>, usize)>, code: &Code) -> RangeMap<usize> {
    ranges.take(MAX_RANGES).filter(|(range, _)| code.contains(range.start)).collect::<Vec<_>>().into()
}
