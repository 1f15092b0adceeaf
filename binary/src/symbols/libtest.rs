//! The names of Rust tests that the optimiser has inlined into the shims that call them.
//!
//! libtest describes each test in a static: its name, its source file and a pointer to its shim.

use std::sync::Arc;

use object::elf::{R_AARCH64_RELATIVE, R_X86_64_RELATIVE};
use rustc_hash::FxHashMap;

use super::table::SymbolTable;
use crate::image::{Dynamic, Image, Relocation};

/// What all those shims are called.
pub(super) const SHIM: &str = "core::ops::function::FnOnce::call_once";
/// A description takes about 150 bytes.
const LARGEST_DESCRIPTION: u64 = 192;
const LONGEST_STRING: u64 = 1024;

/// Empty unless the image is a test binary.
#[derive(Default)]
pub(super) struct TestTable {
    /// By address.
    pointers: Vec<Relocation>,
    /// For each target, its only pointer. Tests whose code was folded into one have none.
    by_target: FxHashMap<u64, Option<usize>>,
}

impl TestTable {
    pub fn new(image: &Image, symbols: &SymbolTable) -> Self {
        let is_runner = |name: &Vec<u8>| memchr::memmem::find(name, b"test_main_static").is_some();
        if !symbols.ranges().any(|range| symbols.names_at(range.start).iter().any(is_runner)) {
            return Self::default();
        }
        let mut pointers = Dynamic::of(image).relocations();
        pointers.retain(|pointer| matches!(pointer.kind, R_X86_64_RELATIVE | R_AARCH64_RELATIVE));
        pointers.sort_unstable_by_key(|pointer| pointer.address);
        let mut by_target = FxHashMap::default();
        for (index, pointer) in pointers.iter().enumerate() {
            by_target.entry(pointer.addend).and_modify(|only| *only = None).or_insert(Some(index));
        }
        Self { pointers, by_target }
    }

    /// The path of the test whose shim starts at `shim`.
    pub fn test_at(&self, image: &Image, shim: u64) -> Option<Arc<str>> {
        let index = (*self.by_target.get(&shim)?)?;
        let lowest = self.pointers[index].address.saturating_sub(LARGEST_DESCRIPTION);
        let earlier = self.pointers[..index].iter().rev().take_while(|pointer| pointer.address >= lowest);
        // A pointer to code is the end of the description before this one.
        let is_data = |pointer: &&Relocation| {
            image.elf().is_some_and(|elf| elf.code_section_at(pointer.addend).is_none())
        };
        let strings: Vec<String> =
            earlier.take_while(is_data).filter_map(|pointer| string(image, pointer)).collect();
        let is_path = |text: &&String| text.chars().all(|c| c.is_alphanumeric() || "_:#".contains(c));
        let name = strings.iter().find(is_path)?;
        strings.iter().any(|text| text.ends_with(".rs")).then(|| name.as_str().into())
    }
}

/// A `&str` is a pointer and then a length.
fn string(image: &Image, pointer: &Relocation) -> Option<String> {
    let length =
        u64::from_le_bytes(image.read_at_address(pointer.address.checked_add(8)?, 8)?.try_into().ok()?);
    let bytes =
        image.read_at_address(pointer.addend, Some(length).filter(|n| (1..=LONGEST_STRING).contains(n))?)?;
    String::from_utf8(bytes).ok()
}
