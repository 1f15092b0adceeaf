//! Reads an image's machine code wherever its jumps lead, a page at a time.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::arch::{self, Fetched};
use forkprof_binary::image::{Elf, Image, Section};

const PAGE: u64 = 4096;

pub(super) struct CodeReader<'a> {
    image: &'a Image,
    segment: Range<u64>,
    stubs: Vec<Range<u64>>,
    /// By their start. Each goes on far enough to hold its last instruction.
    pages: FxHashMap<u64, Vec<u8>>,
}

impl<'a> CodeReader<'a> {
    /// For the segment that holds `address`.
    pub fn new(image: &'a Image, elf: &Elf, address: u64) -> Option<Self> {
        let load = elf.loads().find(|load| address.wrapping_sub(load.address) < load.file_size)?;
        let segment = load.address..load.address.saturating_add(load.file_size);
        let stubs = elf.sections.iter().filter(|section| section.is_plt()).map(Section::addresses).collect();
        Some(Self { image, segment, stubs, pages: FxHashMap::default() })
    }

    /// PLT stubs count as outside the code, since they lead out of it.
    pub fn fetch(&mut self, address: u64) -> Fetched {
        if !self.segment.contains(&address) || self.stubs.iter().any(|stubs| stubs.contains(&address)) {
            return None;
        }
        let start = (address & !(PAGE - 1)).max(self.segment.start);
        let page = self.pages.entry(start).or_insert_with(|| {
            let length = (self.segment.end - start).min(PAGE + arch::FETCH_SIZE as u64);
            self.image.read_at_address(start, length).unwrap_or_default()
        });
        arch::fetch_from(page)(address - start)
    }
}
