//! Turns the recorder's events into a profile, and reads and writes the Firefox Profiler's format.

pub mod firefox;
pub mod model;
pub mod symbols;
