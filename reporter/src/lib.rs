//! Answers from a profile: tables, exports and comparisons.

pub mod annotate;
pub mod bench;
mod call_tree;
mod command_lines;
mod critical_path;
pub mod diff;
pub mod export;
#[cfg(test)]
mod fixture;
mod interpreter;
mod library_code;
mod names;
mod page;
mod path_markers;
mod process_tree;
mod pruning;
pub mod report;
mod select;
mod suites;
mod summary;
mod text;
mod timeline;

pub use interpreter::hide_interpreter;
pub use library_code::fold_inlined_library_code;
pub use names::without_cargo_hash;
pub use page::Page;
pub use path_markers::mark_critical_path;
pub use select::{Filter, NotFound, Selection, Time};
pub use summary::summary;
pub use text::{Terminal, plain};
