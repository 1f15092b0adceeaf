//! The statistics of a comparison.
//!
//! The goal is to tell a change of a percent or so from the noise of a machine whose speed varies by more than
//! that, and to raise a false alarm in no more than a few comparisons in a hundred.
//!
//! The invariant is that the run is the unit of every test. The samples of one run share its luck, so counting them
//! as independent would make any two recordings differ.
//!
//! Total time shows any change, but only one that is larger than the machine's drift. A function's time relative
//! to the unchanged functions of the same run is free of that drift, but is blind to what all share. So both are
//! tested, and the second is believed only when it is clear which functions are the unchanged ones.
//!
//! Either test may end up as the one that is reported, and the second is of whichever functions looked changed. So the
//! chance of error is shared out beforehand: half to the total, and half among the functions. Then all the intervals hold
//! together, and it does no harm to pick one after seeing them.
//!
//! For example, five functions take 60 ms each, one becomes 3 ms slower, and runs vary by 2.5%. The total's
//! standard error over 20 runs a side is 0.8%, which hides the change of 1%. Against the other four functions only
//! the luck of sampling is left, which at 20 kHz is 0.2% of the total, so the change is five standard errors.
//!
//! A constant that is called a choice has no derivation. The simulations in `tests.rs` hold all of them together
//! to stated rates of detection and of false alarms; `--nocapture` prints the rates.

mod change;
mod estimate;
mod reference;
mod study;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub use change::Change;
pub use estimate::{ALPHA, Design};
use estimate::{Estimate, NOTABLE_T};
use reference::{Proportions, Split};
pub use study::{FunctionTimes, Study, TimesByRun};

/// The share of rows that may be noise, once the totals have shown that something changed. It is the customary one.
const FALSE_DISCOVERY_RATE: f64 = 0.05;
/// A change is ruled out by two one-sided tests at the customary 5%, which is the same as by a 90% interval.
const EQUIVALENCE_ALPHA: f64 = 0.1;
/// A smaller change than this share of the whole is none, since a longer path or name can cause one. A choice.
pub const NEGLIGIBLE: f64 = 0.002;
/// Without a threshold, `unchanged` means that a change of this share is ruled out. A choice.
const DEFAULT_MARGIN: f64 = 0.02;
/// The steady functions outvote the changed ones if their effective number is this many times as large.
///
/// Two should outvote one, and three should not outvote two (1.5). But two functions count as 2 only if their times
/// are equal. If one takes twice as long as the other, they count as (1 + 2)² / (1² + 2²) = 1.8.
const MAJORITY: f64 = 1.8;
/// Between separate recordings, a machine may well become this much faster. A choice.
const PLAUSIBLE_DRIFT: f64 = 0.15;
/// Within this many standard errors, where two thirds of unchanged times fall, a time shows no sign of a change.
const QUIET_T: f64 = 1.0;
/// A comparison is likely to be settled once the change that matters is this many standard errors.
///
/// A real change is found at half of `ALPHA` four times in five at 2.81 + 0.84 = 3.65 of them, which is the usual
/// formula for a sample's size, rounded up here. Equal sides are then `unchanged` if they differ by less than 3.7 − 1.64
/// standard errors, as 96% do. The advice is too low where chance has made the change so far look large.
const ERRORS_TO_SETTLE: f64 = 3.7;
/// One unchanged function in a hundred rises by this many standard errors, so one of ten does so in a tenth of all studies.
const SUSPECT_T: f64 = 2.4;
/// What is advised when there is no spread to go by: a round number at which runs are paired, trimmed and weighed.
const RUNS_TO_START_WITH: usize = 10;
/// With one run a side, a function is listed if it changed by this many standard deviations of sampling, which
/// chance does to 0.3% of them. The change must also reach these shares of its own time and of the whole, which
/// are choices that keep the machine's drift and trifles off the list.
const SINGLE_RUN_ERRORS: f64 = 3.0;
const SINGLE_RUN_OWN_SHARE: f64 = 0.2;
const SINGLE_RUN_WHOLE_SHARE: f64 = 0.01;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Regressed,
    Improved,
    Unchanged,
    Inconclusive,
}

#[derive(Debug, Clone, Copy)]
pub struct Rules {
    /// The share of the whole that matters to the caller.
    pub threshold: Option<f64>,
    /// The chance that the reported interval misses the truth.
    pub alpha: f64,
    /// Whether the functions' times rise and fall together with the machine's speed.
    pub corrects_drift: bool,
}

impl Rules {
    pub fn new(threshold: Option<f64>) -> Self {
        Self { threshold, alpha: ALPHA, corrects_drift: true }
    }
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
    /// Whether the total or a function shows a sign of a rise, which more runs may prove.
    pub is_suspect: bool,
}

impl Finding {
    /// The change that the verdict goes by.
    pub fn best(&self) -> Change {
        self.corrected.unwrap_or(self.cpu)
    }
}

/// Each side needs a run.
pub fn analyse(study: &Study, Rules { threshold, alpha, corrects_drift }: Rules) -> Finding {
    let margin = threshold.unwrap_or(DEFAULT_MARGIN).max(NEGLIGIBLE);
    let runs = study.cpu_ms[0].len().min(study.cpu_ms[1].len());
    if runs < 2 {
        return without_spread(study, margin);
    }
    let total = study.logarithmic(&study.cpu_ms);
    let total_alpha = if corrects_drift { alpha / 2.0 } else { alpha };
    let cpu = Change::of_logs(&total, total_alpha);
    let proportions = &Proportions::of(study);
    let split = proportions.split().with_new_code_as_changed(study);
    // Whichever group is taken to have moved, it was these that stood out.
    let allowance = split.changed.iter().map(|&function| proportions.allowance(function)).sum::<f64>();
    let steady = confirmed(study, proportions, &split)
        .filter(|_| corrects_drift)
        .map(|split| proportions.with_moved_time(split));
    let corrected = steady.and_then(|split| {
        let reference = proportions.reference(&split.steady);
        let estimate = proportions.relative(&study.sum(&split.changed), &reference);
        let change = Change::of_ms(&estimate, cpu.base_ms, allowance * (alpha - total_alpha));
        // Between separate recordings, the total may well have drifted beyond its interval.
        let is_credible = study.design != Design::Interleaved || change.agrees_with(&cpu);
        (is_credible && change.width() < cpu.width()).then_some((change, split, reference))
    });
    let best = corrected.as_ref().map_or(cpu, |(change, ..)| *change);
    let least = NEGLIGIBLE.min(threshold.unwrap_or(NEGLIGIBLE));
    let has_changed = best.is_significant() && best.change_percent.abs() >= 100.0 * least;
    // The test is on the total, since only that rules out a change of everything.
    let largest_possible = (best.change_percent.abs() / 100.0).max(total.change.abs())
        + total.critical_t(EQUIVALENCE_ALPHA) * total.run_error;
    let verdict = match has_changed {
        true if best.change_percent > 0.0 => Verdict::Regressed,
        true => Verdict::Improved,
        false if largest_possible <= margin => Verdict::Unchanged,
        false => Verdict::Inconclusive,
    };
    let mut functions = match &corrected {
        Some((_, split, reference)) => changed_against(study, proportions, &split.changed, reference),
        None => changed_by_the_clock(study, &split, has_changed),
    };
    functions.retain(|(_, change)| change.ms().abs() >= least / 2.0 * cpu.base_ms);
    // With no change in the whole, only time that has moved from some functions to others is worth a list.
    let has_moved =
        [-1.0, 1.0].iter().all(|sign| functions.iter().any(|(_, change)| change.ms() * sign > 0.0));
    if !has_changed && !has_moved {
        functions.clear();
    }
    // Enough runs to put the margin, or a larger change that may be real, at so many standard errors.
    let needed = runs as f64 * (ERRORS_TO_SETTLE * total.run_error / margin.max(total.change.abs())).powi(2);
    let fewest = if study.design == Design::Interleaved { runs + runs.div_ceil(2) } else { runs };
    Finding {
        verdict,
        cpu,
        wall: Change::of_logs(&study.logarithmic(&study.wall_ms), total_alpha),
        ambiguous: verdict == Verdict::Inconclusive && functions.is_empty() && !split.changed.is_empty(),
        corrected: corrected.map(|(change, ..)| change),
        functions,
        margin_percent: 100.0 * margin,
        runs_needed: (verdict == Verdict::Inconclusive).then(|| round_up(needed.max(fewest as f64))),
        is_suspect: total.t() > NOTABLE_T || corrects_drift && proportions.largest_rise() > SUSPECT_T,
    }
}

/// Shares say that two groups of functions drew apart, but not which of them moved. The clock
/// tells that if it can. Otherwise it is the group whose machine code differs, or else the one that
/// a clear majority outvotes. Gives `None` if nothing tells.
fn confirmed(study: &Study, proportions: &Proportions, split: &Split) -> Option<Split> {
    let reference = proportions.reference(&split.steady);
    let shift =
        |function: &usize| proportions.relative(&study.functions[*function].ms, &reference).change.abs();
    let largest = split.changed.iter().max_by(|a, b| shift(a).total_cmp(&shift(b)))?;
    let (steady, changed) = (study.absolute(&reference), study.absolute(&study.sum(&split.changed)));
    let has_majority = match [&split.steady, &split.changed].map(|functions| study.has_other_code(functions))
    {
        [Some(steady), Some(changed)] if steady != changed => changed,
        _ => study.effective_count(&split.steady) >= MAJORITY * study.effective_count(&split.changed),
    };
    if steady.p() < ALPHA {
        // A machine that became faster between two recordings must not hide a regression.
        let may_be_drift = study.design != Design::Interleaved
            && (-PLAUSIBLE_DRIFT..0.0).contains(&(steady.change / steady.base))
            && changed.t() > NOTABLE_T;
        let swapped = Split { steady: split.changed.clone(), changed: split.steady.clone() };
        if may_be_drift && has_majority {
            return Some(split.clone());
        }
        return (changed.t().abs() < NOTABLE_T).then_some(swapped);
    }
    let clock_agrees = study.absolute(&study.functions[*largest].ms).p() < ALPHA;
    let clock_objects =
        study.design == Design::Interleaved && steady.t().abs() > NOTABLE_T && changed.t().abs() < QUIET_T;
    (clock_agrees || (has_majority && !clock_objects)).then(|| split.clone())
}

/// The candidates whose time changed against the reference.
fn changed_against(
    study: &Study,
    proportions: &Proportions,
    candidates: &[usize],
    reference: &TimesByRun,
) -> Vec<(usize, Change)> {
    let estimates =
        candidates.iter().map(|&index| (index, proportions.relative(&study.functions[index].ms, reference)));
    discoveries(estimates.collect(), study.functions.len(), |_| false)
}

/// The functions whose time changed by the clock. Unless the total did, only beyond all doubt.
fn changed_by_the_clock(study: &Study, split: &Split, total_changed: bool) -> Vec<(usize, Change)> {
    let estimates = study.functions.iter().map(|function| study.absolute(&function.ms)).enumerate();
    let stood_out = |index: usize| split.changed.contains(&index);
    let estimates =
        estimates.filter(|(index, estimate)| total_changed || (stood_out(*index) && estimate.p() < ALPHA));
    discoveries(estimates.collect(), study.functions.len(), stood_out)
}

/// One run has no spread, so nothing is established. Lists what sampling alone cannot explain.
fn without_spread(study: &Study, margin: f64) -> Finding {
    let cpu = Change::of_times(&study.cpu_ms);
    let is_large = |(_, change): &(usize, Change)| {
        // The standard deviation of the difference of two Poisson counts, in ms.
        let sampling = ((change.base_ms + change.new_ms) * study.interval_ms).sqrt();
        let least = (SINGLE_RUN_OWN_SHARE * change.base_ms).max(SINGLE_RUN_WHOLE_SHARE * cpu.base_ms);
        change.ms().abs() > (SINGLE_RUN_ERRORS * sampling).max(least)
    };
    let changes = study.functions.iter().map(|function| Change::of_times(&function.ms)).enumerate();
    Finding {
        verdict: Verdict::Inconclusive,
        cpu,
        wall: Change::of_times(&study.wall_ms),
        corrected: None,
        functions: changes.filter(is_large).collect(),
        ambiguous: false,
        margin_percent: 100.0 * margin,
        runs_needed: Some(RUNS_TO_START_WITH),
        is_suspect: false,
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
    found.map(|(index, estimate)| (index, Change::of_ms(&estimate, estimate.base, ALPHA))).collect()
}

/// To two significant digits, since it is a rough figure.
fn round_up(runs: f64) -> usize {
    let step = 10f64.powf((runs.log10().floor() - 1.0).max(0.0));
    ((runs / step).ceil() * step) as usize
}
