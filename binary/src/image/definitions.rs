//! Finds a few symbols by name, whether the file exports them or only has them in its symbol table.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::Sym64;

use super::Image;
use super::exports::{Exports, defined_as};

pub struct Definitions<'a>(Table<'a>);

enum Table<'a> {
    Exported(Exports<'a>),
    Listed { symbols: Vec<u8>, names: Vec<u8> },
}

impl<'a> Definitions<'a> {
    /// Takes the exports if `known` is among them, since the whole symbol table is slow to read.
    pub fn beside(image: &'a Image, known: &str) -> Self {
        let section = |name| image.section_data(name).unwrap_or_default();
        Self(match Exports::of(image).filter(|exports| exports.contains(known)) {
            Some(exports) => Table::Exported(exports),
            None => Table::Listed { symbols: section(".symtab"), names: section(".strtab") },
        })
    }

    /// The symbol's addresses, as the file states them.
    pub fn find(&self, name: &str) -> Option<Range<u64>> {
        match &self.0 {
            Table::Exported(exports) => exports.find(name),
            Table::Listed { symbols, names } => {
                let symbols: &[Sym64<LE>] = object::pod::slice_from_all_bytes(symbols).ok()?;
                symbols.iter().find_map(|symbol| {
                    defined_as(symbol, names.get(symbol.st_name.get(LE) as usize..)?, name)
                })
            }
        }
    }
}
