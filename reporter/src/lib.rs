//! Answers from a profile: tables, exports and comparisons.

mod call_tree;
pub mod diff;
pub mod export;
#[cfg(test)]
mod fixture;
mod interpreter;
mod names;
pub mod report;
mod select;
mod summary;
mod text;

pub use interpreter::hide_interpreter;
pub use select::{Filter, NotFound, Selection};
pub use summary::summary;
pub use text::{Terminal, plain};
