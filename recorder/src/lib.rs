//! Follows a process tree under Linux perf events, unwinds its stacks, and yields plain events.
//!
//! This crate is a part of the `forkprof` command, whose versions it follows exactly. It has no stable API.

mod announce;
mod arch;
mod cursor;
mod error;
pub mod event;
mod ids;
pub mod image;
pub mod live;
mod machine;
mod order;
mod perf;
pub mod perf_data;
mod procfs;
mod range_map;
mod record;
mod runtime;
pub mod spool;
mod time;
mod tracker;
mod unwind;
mod vdso;

#[doc(hidden)]
pub use announce::fuzzing;
pub use error::Error;
pub use ids::{Pid, Tid};
pub use machine::boot_id;
pub use runtime::Runtime;
pub use tracker::Content;

/// Makes property tests quick and repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
