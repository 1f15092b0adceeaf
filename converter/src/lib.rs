//! Turns the recorder's events into a profile, and reads and writes the Firefox Profiler's format.

pub mod convert;
pub mod file;
pub mod firefox;
mod interned;
pub mod model;
pub mod symbols;
