//! Finds a few symbols by name, whether the file exports them or only has them in its symbol table.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{R_AARCH64_GLOB_DAT, R_X86_64_GLOB_DAT, Sym64};

use super::Image;
use super::dynamic::Dynamic;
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

    /// Where the loader puts the address of a variable that the file imports.
    pub fn import_slot(image: &Image, name: &str) -> Option<u64> {
        let (dynamic, wanted) = (Dynamic::of(image), [name.as_bytes(), b"\0"].concat());
        let strings = dynamic.strings()?;
        let has_name = |symbol| {
            let start = strings.start.checked_add(dynamic.name_of(symbol)?.into())?;
            Some(image.read(start, wanted.len() as u64)? == wanted)
        };
        let slots = dynamic.relocations().into_iter();
        let mut slots = slots.filter(|slot| matches!(slot.kind, R_X86_64_GLOB_DAT | R_AARCH64_GLOB_DAT));
        Some(slots.find(|slot| has_name(slot.symbol) == Some(true))?.address)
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
