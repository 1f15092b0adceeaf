//! Naming, tried on binaries that real compilers and linkers build.

mod addr2line;
mod cost;
mod damage;
mod debug_files;
mod dwarf;
mod go;
mod lab;
mod stubs;
mod tables;

use proptest::test_runner::{Config, RngSeed};

pub(super) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
