//! A difference between the sides, as it is reported.

use serde::Serialize;

use super::estimate::{Estimate, trimmed_mean};
use super::study::TimesByRun;

/// Times are per run.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Change {
    pub base_ms: f64,
    pub new_ms: f64,
    pub change_percent: f64,
    /// `None` with one run on a side.
    pub interval_percent: Option<[f64; 2]>,
}

impl Change {
    pub fn of_times(times: &TimesByRun) -> Self {
        let [base_ms, new_ms] = times.clone().map(trimmed_mean);
        Self::between(base_ms, new_ms)
    }

    pub fn between(base_ms: f64, new_ms: f64) -> Self {
        let change_percent = if base_ms > 0.0 { 100.0 * (new_ms - base_ms) / base_ms } else { 0.0 };
        Self { base_ms, new_ms, change_percent, interval_percent: None }
    }

    /// The interval misses the truth with chance `alpha`.
    pub fn of_logs(estimate: &Estimate, alpha: f64) -> Self {
        let half_width = estimate.critical_t(alpha) * estimate.error;
        // With two wild runs the interval can be wider than a float, which JSON could not hold.
        let interval =
            [-half_width, half_width].map(|end| 100.0 * (estimate.change + end).min(20.0).exp_m1());
        let change = Self::between(estimate.base.exp(), (estimate.base + estimate.change).exp());
        Self { interval_percent: Some(interval), ..change }
    }

    /// An estimate in ms, as a change of `base_ms`.
    pub fn of_ms(estimate: &Estimate, base_ms: f64, alpha: f64) -> Self {
        let half_width = estimate.critical_t(alpha) * estimate.error;
        let interval =
            [-half_width, half_width].map(|end| (100.0 * (estimate.change + end) / base_ms).max(-100.0));
        let change = Self::between(base_ms, (base_ms + estimate.change).max(0.0));
        Self { interval_percent: (base_ms > 0.0).then_some(interval), ..change }
    }

    pub fn ms(&self) -> f64 {
        self.new_ms - self.base_ms
    }

    pub fn is_significant(&self) -> bool {
        self.interval_percent.is_some_and(|[low, high]| low > 0.0 || high < 0.0)
    }

    /// Whether this says nothing that `other` refutes: their intervals meet, and it shows any change that `other` does.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let (Some([low, high]), Some([other_low, other_high])) =
            (self.interval_percent, other.interval_percent)
        else {
            return false;
        };
        low <= other_high
            && other_low <= high
            && (other_low <= 0.0 || low > 0.0)
            && (other_high >= 0.0 || high < 0.0)
    }

    pub fn width(&self) -> f64 {
        self.interval_percent.map_or(f64::INFINITY, |[low, high]| high - low)
    }
}
