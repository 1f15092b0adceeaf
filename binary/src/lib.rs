//! One executable file: its segments, unwind tables, symbols and debug files.
//!
//! This crate is a part of the `forkprof` command, whose versions it follows exactly. It has no stable API.

mod cache;
pub mod image;
pub mod symbols;
