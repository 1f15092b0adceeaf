//! The statistics of a comparison. The run is the unit throughout.
//!
//! Total time shows any change, but only one that is larger than the machine's drift. A function's
//! time relative to the unchanged functions of the same run is free of that drift, but is blind to
//! what all share. So both are tested, and the second is believed only when it is clear which
//! functions are the unchanged ones.

mod estimate;
mod reference;
#[cfg(test)]
mod tests;

pub use estimate::Design;
use estimate::{Estimate, Quantity, trimmed_mean};
use reference::Split;
use serde::Serialize;

/// Intervals miss the truth with this chance, and a change is significant if its interval lacks 0.
pub const ALPHA: f64 = 0.01;
/// The share of rows that may be noise, once the totals have shown that something changed.
const FALSE_DISCOVERY_RATE: f64 = 0.05;
/// A smaller change than this share of the whole is none: a longer path or name can cause one.
const NEGLIGIBLE: f64 = 0.002;
/// Without a threshold, `unchanged` means that a change of this share is ruled out.
const DEFAULT_MARGIN: f64 = 0.02;
/// The steady functions outvote the changed ones if they are this many times as many.
const MAJORITY: f64 = 1.8;
/// Between separate recordings, a machine may well become this much faster.
const PLAUSIBLE_DRIFT: f64 = 0.15;
/// What is advised when there is no spread to go by.
const RUNS_TO_START_WITH: usize = 10;

/// A time in ms for each run of the base, and of the new side.
pub type Runs = [Vec<f64>; 2];

pub struct Study {
    pub design: Design,
    pub interval_ms: f64,
    pub cpu_ms: Runs,
    pub wall_ms: Runs,
    /// Their self times add up to `cpu_ms`.
    pub functions: Vec<FunctionTimes>,
    /// Caller and callee.
    pub calls: Vec<(usize, usize)>,
}

pub struct FunctionTimes {
    pub ms: Runs,
    /// 1, or for a pool of small functions their effective number.
    pub members: f64,
    /// What its time counts for in telling a run's speed.
    weight: f64,
}

impl FunctionTimes {
    pub fn new(ms: Runs) -> Self {
        Self { ms, members: 1.0, weight: 1.0 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Regressed,
    Improved,
    Unchanged,
    Inconclusive,
}

/// Times are per run.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Change {
    pub base_ms: f64,
    pub new_ms: f64,
    pub change_percent: f64,
    /// `None` with one run on a side.
    pub interval_percent: Option<[f64; 2]>,
}

#[derive(Debug)]
pub struct Finding {
    pub verdict: Verdict,
    pub cpu: Change,
    pub wall: Change,
    /// The change in CPU time with the machine's drift taken out, where that could be done.
    pub corrected: Option<Change>,
    pub functions: Vec<(usize, Change)>,
    /// Some functions changed against the others, but it is not clear which side moved.
    pub ambiguous: bool,
    /// The change that `unchanged` rules out, in percent.
    pub margin_percent: f64,
    pub runs_needed: Option<usize>,
}

impl Change {
    fn of_times(times: &Runs) -> Self {
        let [base_ms, new_ms] = times.clone().map(trimmed_mean);
        Self::between(base_ms, new_ms)
    }

    pub fn between(base_ms: f64, new_ms: f64) -> Self {
        let change_percent = if base_ms > 0.0 { 100.0 * (new_ms - base_ms) / base_ms } else { 0.0 };
        Self { base_ms, new_ms, change_percent, interval_percent: None }
    }

    fn of_logs(estimate: &Estimate) -> Self {
        let reach = estimate.reach(ALPHA) * estimate.error;
        let interval = [-reach, reach].map(|end| 100.0 * (estimate.change + end).min(20.0).exp_m1());
        let change = Self::between(estimate.base.exp(), (estimate.base + estimate.change).exp());
        Self { interval_percent: Some(interval), ..change }
    }

    /// An estimate in ms, as a change of `base_ms`.
    fn of_ms(estimate: &Estimate, base_ms: f64) -> Self {
        let reach = estimate.reach(ALPHA) * estimate.error;
        let interval = [-reach, reach].map(|end| (100.0 * (estimate.change + end) / base_ms).max(-100.0));
        let change = Self::between(base_ms, (base_ms + estimate.change).max(0.0));
        Self { interval_percent: (base_ms > 0.0).then_some(interval), ..change }
    }

    pub fn ms(&self) -> f64 {
        self.new_ms - self.base_ms
    }

    pub fn is_significant(&self) -> bool {
        self.interval_percent.is_some_and(|[low, high]| low > 0.0 || high < 0.0)
    }

    fn width(&self) -> f64 {
        self.interval_percent.map_or(f64::INFINITY, |[low, high]| high - low)
    }
}

impl Study {
    /// `threshold` is the share of the whole that matters to the caller. Each side needs a run.
    pub fn analyse(&mut self, threshold: Option<f64>) -> Finding {
        let margin = threshold.unwrap_or(DEFAULT_MARGIN).max(NEGLIGIBLE);
        let runs = self.cpu_ms[0].len().min(self.cpu_ms[1].len());
        if runs < 2 {
            return self.without_spread(margin);
        }
        let total = self.logarithmic(&self.cpu_ms);
        let cpu = Change::of_logs(&total);
        self.weigh();
        let split = self.split();
        let steady = self.steady_part(&split).map(|split| self.with_moved_time(split));
        let corrected = steady.and_then(|split| {
            let reference = self.reference(&split.steady);
            let change = Change::of_ms(&self.relative(&self.sum(&split.changed), &reference), cpu.base_ms);
            (change.width() < cpu.width()).then_some((change, split, reference))
        });
        let best = corrected.as_ref().map_or(cpu, |(change, ..)| *change);
        let least = NEGLIGIBLE.min(threshold.unwrap_or(NEGLIGIBLE));
        let has_changed = best.is_significant() && best.change_percent.abs() >= 100.0 * least;
        // Two one-sided tests at 5%, on the total: only that rules out a change of everything.
        let doubt =
            (best.change_percent.abs() / 100.0).max(total.change.abs()) + total.reach(0.1) * total.run_error;
        let verdict = match has_changed {
            true if best.change_percent > 0.0 => Verdict::Regressed,
            true => Verdict::Improved,
            false if doubt <= margin => Verdict::Unchanged,
            false => Verdict::Inconclusive,
        };
        let mut functions = match &corrected {
            Some((_, split, reference)) => self.standing_out(&split.changed, reference),
            None => self.explaining(&split, has_changed),
        };
        functions.retain(|(_, change)| change.ms().abs() >= least / 2.0 * cpu.base_ms);
        // Enough runs to put the margin, or a larger change that may be real, at 3.5 standard errors.
        let needed = runs as f64 * (3.5 * total.run_error / margin.max(total.change.abs())).powi(2);
        let fewest = if self.design == Design::Interleaved { runs + runs.div_ceil(2) } else { runs };
        Finding {
            verdict,
            cpu,
            wall: Change::of_logs(&self.logarithmic(&self.wall_ms)),
            ambiguous: verdict == Verdict::Inconclusive && functions.is_empty() && !split.changed.is_empty(),
            corrected: corrected.map(|(change, ..)| change),
            functions,
            margin_percent: 100.0 * margin,
            runs_needed: (verdict == Verdict::Inconclusive).then(|| round_up(needed.max(fewest as f64))),
        }
    }

    fn logarithmic(&self, times: &Runs) -> Estimate {
        let logs = times.each_ref().map(|runs| runs.iter().map(|ms| ms.max(1e-6).ln()).collect());
        Estimate::of(&logs, Quantity::LogTime, self.design)
    }

    /// Shares say that two groups of functions drew apart, but not which of them moved. The clock
    /// tells that if it can, and otherwise a clear majority does.
    fn steady_part(&self, split: &Split) -> Option<Split> {
        let reference = self.reference(&split.steady);
        let shift = |function: &usize| self.relative(&self.functions[*function].ms, &reference).change.abs();
        let largest = split.changed.iter().max_by(|a, b| shift(a).total_cmp(&shift(b)))?;
        let (steady, changed) = (self.absolute(&reference), self.absolute(&self.sum(&split.changed)));
        let has_majority =
            self.effective_count(&split.steady) >= MAJORITY * self.effective_count(&split.changed);
        if steady.p() < ALPHA {
            // A machine that became faster between two recordings must not hide a regression.
            let may_be_drift = self.design != Design::Interleaved
                && (-PLAUSIBLE_DRIFT..0.0).contains(&(steady.change / steady.base))
                && changed.t() > 2.0;
            let swapped = Split { steady: split.changed.clone(), changed: split.steady.clone() };
            return match may_be_drift && has_majority {
                true => Some(split.clone()),
                false => (changed.t().abs() < 2.0).then_some(swapped),
            };
        }
        let clock_agrees = self.absolute(&self.functions[*largest].ms).p() < ALPHA;
        let clock_objects =
            self.design == Design::Interleaved && steady.t().abs() > 2.0 && changed.t().abs() < 1.0;
        (clock_agrees || (has_majority && !clock_objects)).then(|| split.clone())
    }

    /// The candidates whose time changed against the reference.
    fn standing_out(&self, candidates: &[usize], reference: &Runs) -> Vec<(usize, Change)> {
        let estimates =
            candidates.iter().map(|&index| (index, self.relative(&self.functions[index].ms, reference)));
        discoveries(estimates.collect(), self.functions.len(), |_| false)
    }

    /// The functions whose time changed by the clock. Unless the total did, only beyond all doubt.
    fn explaining(&self, split: &Split, total_changed: bool) -> Vec<(usize, Change)> {
        let estimates = self.functions.iter().map(|function| self.absolute(&function.ms)).enumerate();
        let stood_out = |index: usize| split.changed.contains(&index);
        let estimates = estimates
            .filter(|(index, estimate)| total_changed || (stood_out(*index) && estimate.p() < ALPHA));
        discoveries(estimates.collect(), self.functions.len(), stood_out)
    }

    /// One run has no spread, so nothing is established. Lists what sampling alone cannot explain.
    fn without_spread(&self, margin: f64) -> Finding {
        let cpu = Change::of_times(&self.cpu_ms);
        let is_large = |(_, change): &(usize, Change)| {
            let sampling = ((change.base_ms + change.new_ms) * self.interval_ms).sqrt();
            change.ms().abs() > (3.0 * sampling).max(0.2 * change.base_ms).max(0.01 * cpu.base_ms)
        };
        let changes = self.functions.iter().map(|function| Change::of_times(&function.ms)).enumerate();
        Finding {
            verdict: Verdict::Inconclusive,
            cpu,
            wall: Change::of_times(&self.wall_ms),
            corrected: None,
            functions: changes.filter(is_large).collect(),
            ambiguous: false,
            margin_percent: 100.0 * margin,
            runs_needed: Some(RUNS_TO_START_WITH),
        }
    }
}

/// Benjamini and Hochberg's selection among `tested` functions. A suspect needs no such correction.
fn discoveries(
    estimates: Vec<(usize, Estimate)>,
    tested: usize,
    is_suspect: impl Fn(usize) -> bool,
) -> Vec<(usize, Change)> {
    let mut chances: Vec<f64> = estimates.iter().map(|(_, estimate)| estimate.p()).collect();
    chances.sort_unstable_by(f64::total_cmp);
    let passes = |(rank, p): &(usize, f64)| *p <= FALSE_DISCOVERY_RATE * (rank + 1) as f64 / tested as f64;
    let cutoff = chances.into_iter().enumerate().rfind(passes).map_or(-1.0, |(_, p)| p);
    let found =
        estimates.into_iter().filter(|(index, e)| e.p() <= cutoff || (is_suspect(*index) && e.p() < ALPHA));
    found.map(|(index, estimate)| (index, Change::of_ms(&estimate, estimate.base))).collect()
}

/// To two significant digits, since it is a rough figure.
fn round_up(runs: f64) -> usize {
    let step = 10f64.powf((runs.log10().floor() - 1.0).max(0.0));
    ((runs / step).ceil() * step) as usize
}
