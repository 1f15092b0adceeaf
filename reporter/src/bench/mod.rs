//! Benchmarks that a harness runs for a time, judged by their time for one iteration.

mod judging;
mod output;
mod rounds;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub use judging::{Judgement, Look};
pub use rounds::{Recorded, Rounds};

/// The chance that any benchmark of an unchanged suite is called `regressed` or `improved`. So a gate fails by chance at
/// most once in a hundred runs.
const SUITE_ALPHA: f64 = 0.02;

/// Serialises as the output of `bench --json`.
#[derive(Serialize)]
pub struct Suite {
    schema: u32,
    pub failed: bool,
    fail_above_percent: Option<f64>,
    /// That of all the intervals together.
    confidence: f64,
    /// What the user called the base; `None` if there is none.
    base: Option<String>,
    benchmarks: Vec<Judgement>,
}

impl Suite {
    pub fn new(benchmarks: Vec<Judgement>, base: Option<String>, fail_above_percent: Option<f64>) -> Self {
        let failed = benchmarks.iter().any(|benchmark| benchmark.failed);
        Self { schema: 1, failed, fail_above_percent, confidence: 1.0 - SUITE_ALPHA, base, benchmarks }
    }
}
