//! Finds the Go runtime's `moduledata`, which points to the function table.
//!
//! Going through it works however the linker named or merged the table's section, and since Go 1.26
//! nothing else says where the table's addresses count from.

use object::elf::{PT_NOTE, R_AARCH64_RELATIVE, R_X86_64_RELATIVE, SHT_NOBITS};

use super::GoTable;
use crate::image::{Dynamic, Elf, Image};

// The indices of `moduledata`'s words.
const HEADER: usize = 0;
const NAMES: usize = 1;
const FUNCTIONS: usize = 13;
const MAX_PC: usize = 21;
const TEXT: usize = 22;
/// `gofunc` is among these. Releases move it without changing the table's magic number.
const FUNCTION_DATA: std::ops::Range<usize> = 38..46;

pub(in crate::image) fn find_table(image: &Image) -> Option<GoTable> {
    let elf = image.elf().filter(|elf| is_go(image, elf))?;
    let relocations = Dynamic::of(image).relocations();
    places(elf).into_iter().find_map(|(address, size)| {
        let bytes = image.read_at_address(address, size)?;
        let mut words: Vec<u64> = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        for relocation in &relocations {
            if matches!(relocation.kind, R_X86_64_RELATIVE | R_AARCH64_RELATIVE)
                && let Some(word) = words.get_mut((relocation.address.wrapping_sub(address) / 8) as usize)
            {
                *word = relocation.addend;
            }
        }
        let candidates = words.windows(FUNCTION_DATA.end).filter(|words| looks_like_module(words));
        candidates.take(4).find_map(|module| table_of(image, module))
    })
}

fn is_go(image: &Image, elf: &Elf) -> bool {
    if !elf.sections.is_empty() {
        return [".go.buildinfo", ".gopclntab", ".note.go.buildid"]
            .iter()
            .any(|name| elf.section(name).is_some());
    }
    let notes = elf.segments.iter().filter(|segment| segment.kind == PT_NOTE);
    notes
        .filter_map(|notes| image.read(notes.offset, notes.file_size.min(4096)))
        .any(|notes| memchr::memmem::find(&notes, b"\x04\0\0\0Go\0\0").is_some())
}

/// The address and size of each place to search.
fn places(elf: &Elf) -> Vec<(u64, u64)> {
    if elf.sections.is_empty() {
        let last = elf.loads().filter(|load| !load.is_executable).last();
        return last.map(|load| (load.address, load.file_size)).into_iter().collect();
    }
    let sections = [".go.module", ".noptrdata", ".data"].into_iter().filter_map(|name| elf.section(name));
    sections
        .filter(|section| section.kind != SHT_NOBITS)
        .map(|section| (section.address, section.size))
        .collect()
}

/// The names follow the table's header, and five slices follow whose lengths are their capacities.
fn looks_like_module(words: &[u64]) -> bool {
    (64..=256).contains(&words[NAMES].wrapping_sub(words[HEADER]))
        && words[NAMES..FUNCTIONS + 3].chunks(3).all(|slice| slice[1] != 0 && slice[1] == slice[2])
}

fn table_of(image: &Image, module: &[u64]) -> Option<GoTable> {
    let size = module[FUNCTIONS].checked_add(module[FUNCTIONS + 1])?.checked_sub(module[HEADER])?;
    let mut table = GoTable::from_bytes(image.read_at_address(module[HEADER], size)?, module[TEXT])?;
    // These differ if the linker spread the code over several sections, and then offsets would mislead.
    if table.start_of(table.function_count)? != module[MAX_PC] {
        return None;
    }
    table.function_data =
        module[FUNCTION_DATA].iter().copied().find(|&address| table.has_inline_trees_at(image, address));
    Some(table)
}
