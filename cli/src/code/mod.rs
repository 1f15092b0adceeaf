//! The binaries and source files that a profile names, as they are on this machine now.

mod binary;
mod source;

pub use binary::Binary;
pub use source::{read_source, source_warning};
