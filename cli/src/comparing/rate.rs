//! How fast to sample a command whose length is known.

use std::time::Duration;

/// Twenty runs of this many samples show a change of 1% of the whole in one function.
const SAMPLES_PER_RUN: f64 = 5000.0;
/// Few steps, so that jobs on like machines choose alike. Beyond the last, sampling mostly measures itself.
const RATES: [u32; 4] = [1000, 2500, 5000, 10_000];
const WITHOUT_WARM_UP: u32 = 5000;

pub fn for_runs_of(cpu_time: Option<Duration>) -> u32 {
    cpu_time.map_or(WITHOUT_WARM_UP, |time| {
        let is_enough = |rate: &u32| f64::from(*rate) * time.as_secs_f64() >= SAMPLES_PER_RUN;
        RATES.into_iter().find(is_enough).unwrap_or(RATES[RATES.len() - 1])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shorter_runs_are_sampled_faster() {
        let rate = |ms| for_runs_of(Some(Duration::from_millis(ms)));
        assert_eq!([0, 300, 1500, 3000, 60_000].map(rate), [10_000, 10_000, 5000, 2500, 1000]);
    }
}
