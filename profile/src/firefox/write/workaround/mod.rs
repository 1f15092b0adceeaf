//! Writes the columns that `fxprof-processed-profile` 0.8.1 has no way to set.
//!
//! That crate builds each thread's tables, but it names a frame only by looking its address up in a library's
//! symbols. It takes no files, lines or inlined calls, no fractional weights, and no additions to `meta`. So:
//!
//! 1. [`placeholders`] gives each of our frames a made-up address, within a made-up symbol whose name holds the
//!    function's name and file. It notes which frame each row of a thread's tables stands for.
//! 2. [`columns`] overwrites the affected columns with the real values while the crate serialises the profile.
//!
//! For example, `scan` inlined into `parse` at 0x1210 is given to the crate as two frames at the addresses 0 and 1.
//! The file then gets `address: [4624, 4624]` and `inlineDepth: [0, 1]`.
//!
//! This relies on details that the crate does not promise, which is why `Cargo.toml` pins its version. Each
//! has a test in `tests.rs`:
//!
//! - Threads are written by their process's start, then the main one first, then by their own start.
//! - Frames, symbols and samples get their rows in the order in which they were added.
//! - Functions are told apart by their name and library.
//! - The columns have the keys that [`columns`] looks for, and `funcTable` comes before `stringArray`.
//!
//! Nothing outside this module knows of any of this. It can go once a release takes symbolicated frames.

mod columns;
mod placeholders;
mod rewrite;
#[cfg(test)]
mod tests;

use fxprof_processed_profile as fx;
use serde::Serialize;
use serde_json::{Map, Value};

use super::tables::timestamp;
use crate::model::{Profile, ThreadTrack};
use placeholders::{Placeholders, ThreadRows};

/// Adds samples to the crate's profile, and remembers what is needed to correct its output.
pub struct SampleWriter<'a> {
    profile: &'a Profile,
    placeholders: Placeholders<'a>,
    threads: Vec<ThreadRows<'a>>,
}

impl<'a> SampleWriter<'a> {
    pub fn new(file: &mut fx::Profile, profile: &'a Profile) -> Self {
        Self { profile, placeholders: Placeholders::new(file, profile), threads: Vec::new() }
    }

    /// Must be called once for each thread, in the order of the file. [`in_file_order`] gives that order.
    /// Returns the stack of each of the thread's waits.
    pub fn add_thread(
        &mut self,
        file: &mut fx::Profile,
        thread: fx::ThreadHandle,
        track: &'a ThreadTrack,
    ) -> Vec<Option<fx::StackHandle>> {
        let (rows, wait_stacks) = self.placeholders.add_stacks(file, thread, track);
        self.threads.push(rows);
        wait_stacks
    }

    /// Serialises as `file` does, with the real columns and with more entries in `meta`.
    pub fn corrected(&'a self, file: &'a fx::Profile, more_meta: &'a Map<String, Value>) -> impl Serialize {
        columns::corrected(file, self.profile, &self.threads, more_meta)
    }
}

/// Sorts tracks as the crate will, and gives each the start to state for it. Equal starts are set a nanosecond
/// apart, so that the crate's way of breaking ties does not matter.
pub fn in_file_order<'a, T>(
    tracks: impl Iterator<Item = &'a T>,
    start_ns: impl Fn(&T) -> u64,
) -> Vec<(fx::Timestamp, &'a T)> {
    let mut tracks: Vec<_> = tracks.collect();
    tracks.sort_by_key(|track| start_ns(track));
    let mut earliest = 0;
    let with_start = |track| {
        earliest = start_ns(track).max(earliest) + 1;
        (timestamp(earliest - 1), track)
    };
    tracks.into_iter().map(with_start).collect()
}
