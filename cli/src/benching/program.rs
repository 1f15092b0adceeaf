//! A program that holds benchmarks, as the user's command would have started it.

use forkprof_recorder::live::Exec;

use super::harnesses::Harness;

pub struct Program {
    pub harness: &'static dyn Harness,
    /// The same on both sides. It tells apart the benchmarks of one name in different programs.
    pub label: String,
    pub exec: Exec,
    pub benchmarks: Vec<String>,
}
