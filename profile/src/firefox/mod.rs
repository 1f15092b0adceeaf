//! The Firefox Profiler's processed format.

mod read;
mod write;

pub use read::{ReadCause, ReadError, read, read_bytes};
pub use write::{write, write_json};
