//! How many rounds a benchmark gets, and when it is judged.
//!
//! Each look at a benchmark is another chance of a false alarm. So the looks, and the benchmarks, share the suite's chance
//! of error in fixed parts. Whatever then decides whether to go on, the sum of their chances cannot be more.

use std::time::Duration;

use forkprof_reporter::bench::{Judgement, Look};

/// For both sides of one benchmark.
const USUAL_TIME: Duration = Duration::from_secs(5);
/// The first look needs a few rounds to tell how much they vary.
const FIRST_ROUNDS: u32 = 6;
/// With fewer, a change would have to be ten standard errors to count in a suite. More would be too short to sample.
const USUAL_ROUNDS: [u32; 2] = [12, 20];
/// The first look only ends what is obvious. The second comes after the usual time, and only suspects get the others.
const SHARES_OF_ERROR: [f64; 4] = [0.1, 0.3, 0.3, 0.3];

#[derive(Clone, Copy)]
pub struct Schedule {
    pub runs: Option<u32>,
    pub fail_above_percent: Option<f64>,
}

impl Schedule {
    pub fn looks(self) -> usize {
        if self.runs.is_some() { 1 } else { SHARES_OF_ERROR.len() }
    }

    /// How many rounds come before a look, for a benchmark of which a round takes that long.
    pub fn rounds(self, look: usize, round: Duration) -> u32 {
        let usual =
            (USUAL_TIME.div_duration_f64(round).round() as u32).clamp(USUAL_ROUNDS[0], USUAL_ROUNDS[1]);
        self.runs.unwrap_or(if look == 0 { FIRST_ROUNDS } else { usual * look as u32 })
    }

    pub fn look(self, look: usize, benchmarks: usize) -> Look {
        let share = if self.runs.is_some() { 1.0 } else { SHARES_OF_ERROR[look] };
        Look { fail_above_percent: self.fail_above_percent, share_of_error: share / benchmarks as f64 }
    }

    /// Whether a benchmark goes on after that look.
    pub fn goes_on(self, look: usize, judgement: &Judgement) -> bool {
        !judgement.is_settled && (look == 0 || judgement.is_suspect)
    }
}
