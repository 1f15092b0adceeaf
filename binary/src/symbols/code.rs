//! Where an image has code.

use std::ops::Range;

use crate::image::Elf;

/// The sections of code or, with no section table, the executable segments.
#[derive(Clone, Default)]
pub(super) struct Code(Vec<Range<u64>>);

impl Code {
    pub fn of(elf: &Elf) -> Self {
        let sections = elf.sections.iter().filter(|section| section.is_code());
        let mut ranges: Vec<_> = sections.map(|section| section.addresses()).collect();
        if ranges.is_empty() {
            let segments = elf.loads().filter(|load| load.is_executable);
            ranges.extend(segments.map(|load| load.address..load.address.saturating_add(load.file_size)));
        }
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        Self(ranges)
    }

    /// The end of the section that holds `address`.
    pub fn end_of(&self, address: u64) -> Option<u64> {
        let index = self.0.partition_point(|range| range.start <= address).checked_sub(1)?;
        // Linkers leave what they discard at 0, which a segment of code may cover.
        Some(self.0[index].end).filter(|&end| address != 0 && address < end)
    }

    pub fn contains(&self, address: u64) -> bool {
        self.end_of(address).is_some()
    }
}
