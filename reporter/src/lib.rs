//! Answers from a profile: tables, exports and comparisons.

pub mod bench;
mod call_tree;
pub mod diff;
pub mod export;
#[cfg(test)]
mod fixture;
mod interpreter;
mod library_code;
mod names;
mod pruning;
pub mod report;
mod select;
mod summary;
mod text;

pub use interpreter::hide_interpreter;
pub use library_code::fold_inlined_library_code;
pub use names::without_cargo_hash;
pub use select::{Filter, NotFound, Selection};
pub use summary::summary;
pub use text::{Terminal, plain};
