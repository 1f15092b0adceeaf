//! Looks a name up among a file's exported symbols as the loader does, in the GNU hash table.
//!
//! The table starts with a Bloom filter, so a name that is absent mostly costs one read of 8 bytes.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Sym64};

use super::Image;
use super::dynamic::Dynamic;

/// Real chains hold a few symbols, so a longer one is damage.
const MAX_CHAIN: u64 = 1024;

/// The symbols that a file defines for others to use.
pub struct Exports<'a> {
    image: &'a Image,
    dynamic: Dynamic<'a>,
    /// The address of the table.
    table: u64,
    bucket_count: u64,
    first_symbol: u64,
    filter_words: u64,
    filter_shift: u32,
}

impl<'a> Exports<'a> {
    const HEADER_SIZE: u64 = 16;

    /// `None` if the file has no such table, as a static program has not.
    pub fn of(image: &'a Image) -> Option<Self> {
        let dynamic = Dynamic::of(image);
        let table = dynamic.value(elf::DT_GNU_HASH)?;
        let header = image.read_at_address(table, Self::HEADER_SIZE)?;
        let fields: [[u8; 4]; 4] = header.as_chunks().0.try_into().ok()?;
        let [bucket_count, first_symbol, filter_words, filter_shift] = fields.map(u32::from_le_bytes);
        Some(Self {
            image,
            dynamic,
            table,
            bucket_count: bucket_count.into(),
            first_symbol: first_symbol.into(),
            filter_words: filter_words.into(),
            filter_shift,
        })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// The symbol's addresses. One that the file only imports does not count.
    pub fn find(&self, name: &str) -> Option<Range<u64>> {
        let hash = elf::gnu_hash(name.as_bytes());
        let buckets = Self::HEADER_SIZE + 8 * self.filter_words;
        let chains = buckets + 4 * self.bucket_count;

        let filter_index = u64::from(hash / 64).checked_rem(self.filter_words)?;
        let filter = u64::from_le_bytes(self.read(Self::HEADER_SIZE + 8 * filter_index)?);
        let bits = 1 << (hash % 64) | 1 << (hash.checked_shr(self.filter_shift)? % 64);
        if filter & bits != bits {
            return None;
        }
        let bucket = u64::from(hash).checked_rem(self.bucket_count)?;
        let first = u64::from(u32::from_le_bytes(self.read(buckets + 4 * bucket)?));
        // An empty bucket holds 0, which is below the first hashed symbol.
        let chain_start = first.checked_sub(self.first_symbol)?;
        for step in 0..MAX_CHAIN {
            // An entry is its symbol's hash, but for the lowest bit, which ends the chain.
            let entry = u32::from_le_bytes(self.read(chains + 4 * (chain_start + step))?);
            let found = (entry | 1 == hash | 1).then(|| self.definition(first + step, name)).flatten();
            if found.is_some() || entry & 1 == 1 {
                return found;
            }
        }
        None
    }

    fn definition(&self, index: u64, name: &str) -> Option<Range<u64>> {
        let size = size_of::<Sym64<LE>>() as u64;
        let address = self.dynamic.value(elf::DT_SYMTAB)?.checked_add(index * size)?;
        let bytes = self.image.read_at_address(address, size)?;
        let (symbol, _) = object::from_bytes::<Sym64<LE>>(&bytes).ok()?;
        let name_offset = self.dynamic.strings()?.start.checked_add(symbol.st_name.get(LE).into())?;
        let stated = self.image.read(name_offset, name.len() as u64 + 1)?;
        defined_as(symbol, &stated, name)
    }

    fn read<const N: usize>(&self, offset_in_table: u64) -> Option<[u8; N]> {
        self.image.read_at_address(self.table.checked_add(offset_in_table)?, N as u64)?.try_into().ok()
    }
}

/// The symbol's addresses, if it defines `name`. `stated` starts with its own name.
pub(super) fn defined_as(symbol: &Sym64<LE>, stated: &[u8], name: &str) -> Option<Range<u64>> {
    let has_name = stated.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"\0"));
    let start = symbol.st_value.get(LE);
    (has_name && symbol.st_shndx.get(LE) != elf::SHN_UNDEF)
        .then(|| start..start.saturating_add(symbol.st_size.get(LE)))
}
