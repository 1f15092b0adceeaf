//! The functions in an image's ELF symbol tables. Names are read only when asked for.

use std::ops::Range;
use std::sync::Arc;

use object::LittleEndian as LE;
use object::elf::{self, Sym64};

use rustc_hash::{FxHashMap, FxHashSet};

use super::code::Code;
use super::machine_code;
use super::paged::Paged;
use crate::image::{Dynamic, Image};

const ENTRY_SIZE: usize = size_of::<Sym64<LE>>();
const ENTRIES_PER_READ: usize = 2048;
/// A linker can fold thousands of functions into one. The name comes from the first so many.
const MAX_ALIASES: usize = 64;
/// How many symbols may lie within a function before the rest of it goes unnamed.
const MAX_NESTED: usize = 4096;
/// How far past a symbol with no size and no unwind entry to look for the next entry.
const MAX_UNWIND_SEARCH: u64 = 16 << 10;
/// A local function's callers are in its own source file, and so at most about this far away.
const CALLER_SEARCH: u64 = 64 << 10;

pub(super) struct SymbolTable {
    image: Arc<Image>,
    code: Code,
    /// Sorted by start.
    entries: Vec<Entry>,
    string_tables: Vec<Paged>,
}

struct Entry {
    start: u64,
    size: u32,
    name: u32,
    string_table: u8,
    is_function: bool,
    is_local: bool,
    /// An earlier symbol's size reaches past this one's start.
    is_nested: bool,
}

impl SymbolTable {
    /// Merges `image`'s tables with that of its debug file.
    pub fn new(image: &Arc<Image>, debug_file: Option<&Arc<Image>>) -> Self {
        let code = image.elf().map(Code::of).unwrap_or_default();
        let mut table = Self { image: image.clone(), code, entries: Vec::new(), string_tables: Vec::new() };
        for file in debug_file.into_iter().chain([image]) {
            table.add_section(file, elf::SHT_SYMTAB);
        }
        if table.add_section(image, elf::SHT_DYNSYM).is_none() {
            table.add_dynamic_segment(image);
        }
        table.entries.sort_unstable_by_key(|entry| (entry.start, !entry.is_function, entry.is_local));
        let mut covered_until = 0;
        for aliases in table.entries.chunk_by_mut(|a, b| a.start == b.start) {
            let is_nested = aliases[0].start < covered_until;
            let size = aliases.iter().map(|alias| alias.size).max().unwrap_or(0);
            covered_until = covered_until.max(aliases[0].start.saturating_add(size.into()));
            aliases.iter_mut().for_each(|alias| (alias.size, alias.is_nested) = (size, is_nested));
        }
        // A label within a function is no function.
        table.entries.retain(|entry| entry.size != 0 || !entry.is_nested);
        table.drop_labels_of_unsized_functions();
        table.entries.shrink_to_fit();
        table
    }

    /// An assembler may give a function no size, and leave a local, untyped symbol for each label in it. Such a
    /// symbol may also be a function that the linker has made local. It is taken for one if it is called nearby, is
    /// aligned as functions are, or starts an unwind entry.
    fn drop_labels_of_unsized_functions(&mut self) {
        let (mut unsized_function, mut labels, mut called) = (None, Vec::new(), FxHashMap::default());
        for entry in self.entries.chunk_by(|a, b| a.start == b.start).map(|aliases| &aliases[0]) {
            let is_within = |outer: &Entry| {
                // NASM puts a function's name before those of its labels.
                let is_named_so =
                    || Some(self.name_of(entry)?.strip_prefix(&self.name_of(outer)?[..])?.starts_with(b"."));
                let has_own_entry =
                    || self.image.cfi().function_at(entry.start).is_some_and(|own| own.start == entry.start);
                // The C runtime's own functions have no size either, and come just before a program's first.
                let may_be_label = !(entry.start.is_multiple_of(16) || outer.is_local && outer.is_function);
                let block = entry.start / CALLER_SEARCH;
                let mut is_called =
                    || called.entry(block).or_insert_with(|| self.called_near(block)).contains(&entry.start);
                self.code.end_of(outer.start) == self.code.end_of(entry.start)
                    && (is_named_so() == Some(true) || may_be_label && !has_own_entry() && !is_called())
            };
            if !entry.is_function
                && entry.is_local
                && entry.size == 0
                && unsized_function.is_some_and(is_within)
            {
                labels.push(entry.start);
            } else {
                unsized_function = Some(entry).filter(|entry| entry.size == 0);
            }
        }
        self.entries.retain(|entry| labels.binary_search(&entry.start).is_err());
    }

    /// What the code in this block of addresses and its two neighbours calls.
    fn called_near(&self, block: u64) -> FxHashSet<u64> {
        let Some(elf) = self.image.elf() else { return FxHashSet::default() };
        let (from, to) = (block.saturating_sub(1) * CALLER_SEARCH, (block + 2).saturating_mul(CALLER_SEARCH));
        let calls = elf.sections.iter().filter(|section| section.is_code()).filter_map(|section| {
            let (start, end) = (from.max(section.address), to.min(section.addresses().end));
            let code = self.image.read_at_address(start, end.checked_sub(start)?)?;
            Some(machine_code::call_targets(elf.machine, start, &code))
        });
        calls.flatten().collect()
    }

    fn name_of(&self, entry: &Entry) -> Option<Vec<u8>> {
        self.string_tables[usize::from(entry.string_table)].string_at(entry.name)
    }

    /// The addresses of the innermost symbol that covers `address`.
    pub fn range_at(&self, address: u64) -> Option<Range<u64>> {
        let after = self.entries.partition_point(|entry| entry.start <= address);
        for entry in self.entries[..after].iter().rev().take(MAX_NESTED) {
            let range = self.range_of(entry).filter(|range| range.contains(&address));
            if range.is_some() || !entry.is_nested {
                return range;
            }
        }
        None
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.entries.chunk_by(|a, b| a.start == b.start).filter_map(|aliases| self.range_of(&aliases[0]))
    }

    /// The names at `start`, without versions. The one that a programmer would call is first.
    pub fn names_at(&self, start: u64) -> Vec<Vec<u8>> {
        let first = self.entries.partition_point(|entry| entry.start < start);
        let aliases = self.entries[first..].iter().take_while(|entry| entry.start == start).take(MAX_ALIASES);
        let ranked = aliases.filter_map(|entry| {
            let mut name = self.name_of(entry)?;
            if let Some(version) = memchr::memchr(b'@', &name) {
                name.truncate(version);
            }
            // The vDSO's other names are those of their callers in libc.
            let is_vdso = name.starts_with(b"__vdso_");
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            let rank = (!entry.is_function, entry.is_local, !is_vdso, underscores, name.len());
            (!name.is_empty()).then_some((rank, name))
        });
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_unstable();
        ranked.dedup_by(|a, b| a.1 == b.1);
        ranked.into_iter().map(|(_, name)| name).collect()
    }

    fn range_of(&self, entry: &Entry) -> Option<Range<u64>> {
        let start = entry.start;
        let section_end = self.code.end_of(start)?;
        if entry.size != 0 {
            return Some(start..section_end.min(start.saturating_add(entry.size.into())));
        }
        let next = self.entries.get(self.entries.partition_point(|entry| entry.start <= start));
        let end = next.map_or(section_end, |next| next.start.min(section_end));
        let cfi = self.image.cfi();
        let unwind_end = cfi.function_at(start).map(|own| own.end).or_else(|| {
            let mut later = (start..end.min(start.saturating_add(MAX_UNWIND_SEARCH))).step_by(4);
            later.find_map(|address| cfi.function_at(address)).map(|other| other.start)
        });
        Some(start..unwind_end.map_or(end, |unwind_end| unwind_end.min(end)))
    }

    fn add_section(&mut self, file: &Arc<Image>, kind: u32) -> Option<()> {
        let sections = &file.elf()?.sections;
        let symbols = sections.iter().find(|section| section.kind == kind)?;
        let strings =
            sections.get(symbols.link as usize).filter(|strings| strings.kind == elf::SHT_STRTAB)?;
        let range = symbols.offset..symbols.offset.checked_add(symbols.size)?;
        self.add(file, range, Paged::of_section(file, strings)?)
    }

    fn add_dynamic_segment(&mut self, file: &Arc<Image>) -> Option<()> {
        let dynamic = Dynamic::of(file);
        self.add(file, dynamic.symbols()?, Paged::of_range(file, dynamic.strings()?)?)
    }

    fn add(&mut self, file: &Image, symbols: Range<u64>, strings: Paged) -> Option<()> {
        if symbols.end > file.size() {
            return None;
        }
        let string_table = self.string_tables.len() as u8;
        self.string_tables.push(strings.clone());
        let step = ENTRY_SIZE * ENTRIES_PER_READ;
        for offset in symbols.clone().step_by(step) {
            let bytes = file.read(offset, (symbols.end - offset).min(step as u64))?;
            let (symbols, _) =
                object::slice_from_bytes::<Sym64<LE>>(&bytes, bytes.len() / ENTRY_SIZE).ok()?;
            for symbol in symbols {
                let (start, name) = (symbol.st_value.get(LE), symbol.st_name.get(LE));
                let is_function = matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
                let is_label = || strings.string_at(name).is_some_and(|name| !is_assembler_mark(&name));
                if !matches!(symbol.st_shndx.get(LE), elf::SHN_UNDEF | elf::SHN_ABS)
                    && self.code.contains(start)
                    && (is_function || symbol.st_type() == elf::STT_NOTYPE && is_label())
                {
                    let size = u32::try_from(symbol.st_size.get(LE)).unwrap_or(0);
                    let is_local = symbol.st_bind() == elf::STB_LOCAL;
                    self.entries.push(Entry {
                        start,
                        size,
                        name,
                        string_table,
                        is_function,
                        is_local,
                        is_nested: false,
                    });
                }
            }
        }
        Some(())
    }
}

/// AArch64's `$x` and `$d`, local labels, and annobin's notes.
fn is_assembler_mark(name: &[u8]) -> bool {
    matches!(name.first(), None | Some(b'$' | b'.'))
}
