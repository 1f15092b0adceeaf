//! One executable file: its segments, unwind tables, symbols and debug files.
//!
//! - [`image`] reads the file's own bytes: its ELF layout, its CFI and Go's tables.
//! - [`debug_files`] finds the other files that describe it.
//! - [`symbols`] uses both to turn an address into functions, files and lines.
//! - [`disassembly`] turns its code into text.
//!
//! This crate is a part of the `forkprof` command, whose versions it follows exactly. It has no stable API.

mod cache;
pub mod debug_files;
pub mod disassembly;
pub mod image;
pub mod symbols;

pub use cache::folder as cache_folder;
