//! Answers from a profile: tables, exports and comparisons.

mod plain;

pub use plain::plain;
