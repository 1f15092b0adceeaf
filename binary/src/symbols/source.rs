//! Says where an image's names come from, or why it has few.

use std::path::PathBuf;

use crate::debug_files::DebugFiles;
use crate::image::{DebugFile, Image};

/// What an image has to name its functions with, besides the symbols that it exports.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NameSource {
    /// A full symbol table or DWARF, in the image or in a debug file.
    Complete,
    /// Go's function table, in an otherwise stripped file.
    GoTable,
    /// Nothing: it is stripped, and no debug file was found.
    Stripped,
    /// Nothing: it is stripped, and the debug file at this path is of another build.
    WrongDebugFile(PathBuf),
    /// Nothing: it is not a 64-bit little-endian ELF file, or it changed before it was read.
    Unreadable,
}

impl NameSource {
    pub(super) fn of(image: &Image, files: &DebugFiles) -> Self {
        if image.elf().is_none() || image.read(0, 1).is_none() {
            Self::Unreadable
        } else if image.has_section(".symtab") || files.symbols.is_some() || files.dwarf.is_some() {
            Self::Complete
        } else if let Some(DebugFile::OfAnotherBuild(path)) = image.debug_file.get() {
            Self::WrongDebugFile(path.clone())
        } else if image.go_table().is_some() {
            Self::GoTable
        } else {
            Self::Stripped
        }
    }

    pub(super) fn log(&self, image: &Image, files: &DebugFiles) {
        let place = |file: Option<&Image>| match file {
            Some(file) if file.path() != image.path() => format!("{file:?}"),
            _ => "the file itself".to_owned(),
        };
        let symbols = place(files.symbols.as_deref());
        match self {
            Self::Complete if files.dwarf.is_some() => {
                log::info!("{image:?}: symbols from {symbols}, DWARF from {}", place(files.dwarf.as_deref()));
            }
            Self::Complete => {
                log::info!("{image:?}: symbols from {symbols}; no DWARF was found, so no lines")
            }
            Self::GoTable => log::info!("{image:?}: names and lines from Go's function table"),
            Self::Stripped => log::info!(
                "{image:?}: stripped, and no debug file was found, so only exported functions have names"
            ),
            Self::WrongDebugFile(path) => log::info!(
                "{image:?}: stripped, and {path:?} is of another build, so only exported functions have names"
            ),
            Self::Unreadable => {
                log::info!("{image:?}: unnamed, as it has changed since it ran or is not a 64-bit ELF file");
            }
        }
    }
}
