//! Follows a process tree under Linux perf events, unwinds its stacks, and yields plain events.
//!
//! This crate is a part of the `forkprof` command, whose versions it follows exactly. It has no stable API.

mod arch;
mod cursor;
mod error;
pub mod event;
mod ids;
mod kernel;
mod range_map;
mod record;
mod runtimes;
mod source;
pub mod spool;
mod tracker;
mod unwind;

pub use error::Error;
pub use ids::{Pid, Tid};
pub use kernel::machine::boot_id;
#[doc(hidden)]
pub use runtimes::fuzzing;
pub use runtimes::runtime_in;
pub use source::{live, perf_data};
pub use tracker::EventOptions;

/// Makes property tests quick and repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
