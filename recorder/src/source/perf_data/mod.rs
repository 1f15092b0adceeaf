//! Reads what `perf record` wrote, and feeds it to the tracker. The format is that of the kernel's
//! `tools/perf/Documentation/perf.data-file-format.txt`.
//!
//! ```text
//! header ─▶ stream (zstd) ─▶ intake: parse, open files, order ─▶ replay: weigh, track ─▶ events
//! ```
//!
//! The `linux-perf-data` crate reads this format too. We do not use it because of the record parser that it is
//! built on, `linux-perf-event-reader` 0.10, which does not cut a sample's stack to the part that was filled,
//! misreads `PERF_SAMPLE_READ`, and panics on a build id that claims more than 20 bytes. Our own parser, in
//! `kernel::records`, also serves live recordings, so the two sources cannot disagree.

mod counters;
mod facts;
mod files;
mod header;
mod intake;
mod jit;
mod kernel;
mod reader;
mod replay;
mod stream;
#[cfg(test)]
mod tests;
mod weight;
mod zstd;

use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

pub use reader::PerfDataReader;

use crate::tracker::EventOptions;

/// What a perf.data starts with.
pub const MAGIC: &[u8; 8] = b"PERFILE2";

#[derive(Debug, Default, Clone)]
pub struct Options {
    /// The profile's name, if the file does not tell what was run.
    pub name: String,
    /// The event whose samples to take; by default a clock, or else the first.
    pub event: Option<String>,
    /// When perf last wrote to the file.
    pub written: Option<SystemTime>,
    /// The folder that holds perf's `.build-id`.
    pub build_id_cache: Option<PathBuf>,
    pub event_options: EventOptions,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PerfDataError {
    #[error("it is not a perf.data file")]
    NotPerfData,
    #[error("it is cut or damaged within its header, so there is nothing to recover")]
    Header,
    #[error("it was recorded on {0}; import it on a machine of that kind")]
    OtherArchitecture(String),
    #[error("it is a part of a recording made with `perf record --threads`; record without that option")]
    Directory,
    #[error("it holds no event that takes samples; make it with `perf record`")]
    NoEvents,
    #[error("it has no event {wanted}; give --event one of: {}", known.join(", "))]
    NoSuchEvent { wanted: String, known: Vec<String> },
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(until_nul(bytes)).into_owned()
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}
