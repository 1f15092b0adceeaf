//! The Firefox Profiler's processed format.

mod read;

pub use read::{ReadCause, ReadError, read, read_bytes};
