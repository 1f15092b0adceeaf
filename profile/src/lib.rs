//! The model of a finished profile, and the Firefox Profiler's format. Nothing here is particular to Linux.
//!
//! This crate is a part of the `forkprof` command, whose versions it follows exactly. It has no stable API.

pub mod file;
pub mod firefox;
pub mod interned;
pub mod model;
