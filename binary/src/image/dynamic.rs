//! What the dynamic loader reads: found through the segments, so that no section table is needed.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, Rela64, Sym64};
use object::pod;

use super::Image;

/// The entries of the dynamic segment.
pub(crate) struct Dynamic<'a> {
    image: &'a Image,
    entries: Vec<(u64, u64)>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Relocation {
    /// Where the loader writes.
    pub address: u64,
    /// An `R_` constant of the file's architecture.
    pub kind: u32,
    /// An index into the dynamic symbols, or 0.
    pub symbol: u32,
    pub addend: u64,
}

impl<'a> Dynamic<'a> {
    /// Has no entries if the file is static.
    pub fn of(image: &'a Image) -> Self {
        let read = || {
            let segment = image.elf()?.segments.iter().find(|segment| segment.kind == elf::PT_DYNAMIC)?;
            let bytes = image.read(segment.offset, segment.file_size)?;
            let entries = whole_entries::<Dyn64<LE>>(&bytes).iter();
            let entries = entries.map(|entry| (entry.d_tag.get(LE) as u64, entry.d_val.get(LE)));
            Some(entries.take_while(|&(tag, _)| tag != 0).collect())
        };
        Self { image, entries: read().unwrap_or_default() }
    }

    /// Where the dynamic symbols are in the file.
    pub fn symbols(&self) -> Option<Range<u64>> {
        self.file_range(elf::DT_SYMTAB, self.symbol_count()?.checked_mul(size_of::<Sym64<LE>>() as u64)?)
    }

    /// Where their names are in the file.
    pub fn strings(&self) -> Option<Range<u64>> {
        self.file_range(elf::DT_STRTAB, self.value(elf::DT_STRSZ)?)
    }

    /// Where the name of one dynamic symbol is within `strings`.
    pub fn name_of(&self, symbol: u32) -> Option<u32> {
        let offset = u64::from(symbol) * size_of::<Sym64<LE>>() as u64;
        self.word(self.value(elf::DT_SYMTAB)?.checked_add(offset)?)
    }

    /// The relocations of the PLT's slots, in their order.
    pub fn plt_relocations(&self) -> Vec<Relocation> {
        // A static file applies its own, and only the section table says where they are.
        let in_static_file = || {
            let name = [".rela.plt", ".rela.iplt", ".rela.dyn"]
                .into_iter()
                .find(|name| self.image.has_section(name));
            self.image.section_data(name.filter(|_| self.entries.is_empty())?)
        };
        relocations(self.table(elf::DT_JMPREL, elf::DT_PLTRELSZ).or_else(in_static_file))
    }

    /// All the other relocations.
    pub fn relocations(&self) -> Vec<Relocation> {
        relocations(self.table(elf::DT_RELA, elf::DT_RELASZ))
    }

    /// Only the hash tables tell how many symbols there are.
    fn symbol_count(&self) -> Option<u64> {
        if let Some(table) = self.value(elf::DT_HASH) {
            return self.word(table.checked_add(4)?).map(u64::from);
        }
        let table = self.value(elf::DT_GNU_HASH)?;
        let field = |index: u64| self.word(table.checked_add(4 * index)?).map(u64::from);
        let (bucket_count, first_hashed, filter_words) = (field(0)?, field(1)?, field(2)?);
        let buckets = table.checked_add(16 + 8 * filter_words)?;
        let bytes = self.image.read_at_address(buckets, 4 * bucket_count)?;
        let last_chain = bytes.as_chunks().0.iter().map(|&start| u32::from_le_bytes(start)).max()?;
        let chains = buckets.checked_add(4 * bucket_count)?;
        for symbol in u64::from(last_chain).. {
            let ends_chain = self.word(chains.checked_add(4 * symbol.checked_sub(first_hashed)?)?)? & 1 == 1;
            if ends_chain {
                return Some(symbol + 1);
            }
        }
        None
    }

    pub(super) fn value(&self, tag: i64) -> Option<u64> {
        self.entries.iter().find(|entry| entry.0 == tag as u64).map(|entry| entry.1)
    }

    fn table(&self, address_tag: i64, size_tag: i64) -> Option<Vec<u8>> {
        self.image.read_at_address(self.value(address_tag)?, self.value(size_tag)?)
    }

    fn file_range(&self, address_tag: i64, size: u64) -> Option<Range<u64>> {
        let start = self.image.elf()?.offset_of(self.value(address_tag)?)?;
        Some(start..start.checked_add(size)?)
    }

    fn word(&self, address: u64) -> Option<u32> {
        Some(u32::from_le_bytes(*self.image.read_at_address(address, 4)?.first_chunk()?))
    }
}

fn relocations(bytes: Option<Vec<u8>>) -> Vec<Relocation> {
    let bytes = bytes.unwrap_or_default();
    let entries = whole_entries::<Rela64<LE>>(&bytes).iter().map(|entry| Relocation {
        address: entry.r_offset.get(LE),
        kind: entry.r_type(LE, false),
        symbol: entry.r_sym(LE, false),
        addend: entry.r_addend.get(LE) as u64,
    });
    entries.collect()
}

fn whole_entries<T: pod::Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(entries, _)| entries)
}
