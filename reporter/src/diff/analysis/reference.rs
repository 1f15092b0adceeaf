//! Finds the functions that kept their proportions. Their time tells how fast each run was.

use super::estimate::{Estimate, Quantity, trimmed_mean, trimmed_variance};
use super::{FunctionTimes, Runs, Study};

/// The chance that any unchanged function is singled out.
const FAMILY_ALPHA: f64 = 0.02;
/// Nothing within this many standard errors can stand out, which is cheaper to tell than a chance.
const LEAST_T: f64 = 2.0;
/// Time counts as having moved to a function's neighbours from this many standard errors.
const MOVED_T: f64 = 2.0;
/// Fewer runs do not tell which functions are the steady ones.
const FEWEST_RUNS_TO_WEIGH: usize = 8;
const WEIGHING_PASSES: usize = 3;
/// A function counts in full until it varies this many times as much as sampling explains.
const TOLERATED_VARIANCE: f64 = 1.5;

/// A partition of a study's functions.
#[derive(Clone)]
pub struct Split {
    pub steady: Vec<usize>,
    pub changed: Vec<usize>,
}

impl Study {
    /// Lets a function count for less in the reference the more it varies against the others within
    /// a side. One that waits for memory would otherwise pass its noise on to all the rest.
    pub(super) fn weigh(&mut self) {
        if self.functions.len() < 3 || self.cpu_ms.iter().any(|runs| runs.len() < FEWEST_RUNS_TO_WEIGH) {
            return;
        }
        let everyone = Vec::from_iter(0..self.functions.len());
        let typical_ms = |runs: &Runs| runs.clone().map(trimmed_mean).iter().sum::<f64>() / 2.0;
        let times: Vec<f64> = self.functions.iter().map(|function| typical_ms(&function.ms)).collect();
        for _ in 0..WEIGHING_PASSES {
            let all = self.reference(&everyone);
            let weight = |&function: &usize| {
                let (scaled, grain) =
                    self.at_usual_speed(&self.functions[function].ms, &self.without(function, &all));
                let sampling = grain * typical_ms(&scaled).max(self.interval_ms);
                let variance = scaled.map(trimmed_variance).iter().sum::<f64>() / 2.0;
                (TOLERATED_VARIANCE * sampling / variance).min(1.0)
            };
            let weights: Vec<f64> = everyone.iter().map(weight).collect();
            // Scaled so that the reference varies as a sampled time of its size would.
            let moment =
                |power| weights.iter().zip(&times).map(|(weight, ms)| weight.powi(power) * ms).sum::<f64>();
            let scale = Some(moment(1) / moment(2)).filter(|scale| scale.is_finite()).unwrap_or(1.0);
            self.functions
                .iter_mut()
                .zip(&weights)
                .for_each(|(function, weight)| function.weight = weight * scale);
        }
    }

    /// Takes out the function that stands out most, until none does. One at a time, because one
    /// function's rise lowers the shares of all the others.
    pub(super) fn split(&self) -> Split {
        let mut steady: Vec<usize> = (0..self.functions.len()).collect();
        let mut changed = Vec::new();
        while steady.len() > 1 {
            let all = self.reference(&steady);
            let against_rest = |&function: &usize| {
                self.relative(&self.functions[function].ms, &self.without(function, &all))
            };
            let estimates = steady.iter().map(against_rest).enumerate();
            let suspects = estimates.filter(|(place, estimate)| self.stands_out(steady[*place], estimate));
            match suspects.max_by(|(_, a), (_, b)| a.t().abs().total_cmp(&b.t().abs())) {
                Some((place, _)) => changed.push(steady.swap_remove(place)),
                None => break,
            }
        }
        let reference = self.reference(&steady);
        let (changed, cleared): (Vec<usize>, Vec<usize>) = changed.into_iter().partition(|&function| {
            self.stands_out(function, &self.relative(&self.functions[function].ms, &reference))
        });
        steady.extend(cleared);
        Split { steady, changed }
    }

    /// Bonferroni's correction. Half of the chance is shared out equally and half by time, so that a
    /// long tail of small functions does not hide a change in a large one.
    fn stands_out(&self, function: usize, estimate: &Estimate) -> bool {
        let sum = |runs: &Runs| runs.iter().flatten().sum::<f64>();
        let share = sum(&self.functions[function].ms) / sum(&self.cpu_ms);
        estimate.t().abs() > LEAST_T
            && estimate.p() <= FAMILY_ALPHA * (share + 1.0 / self.functions.len() as f64) / 2.0
    }

    /// Inlining at some call sites trades one function's time against a little of each caller's, or
    /// of each callee's. Too small to stand out, those would pass for a change in the machine.
    pub(super) fn with_moved_time(&self, mut split: Split) -> Split {
        for callers in [true, false] {
            let is_changed: Vec<bool> =
                (0..self.functions.len()).map(|index| split.changed.contains(&index)).collect();
            let mut is_near = vec![false; self.functions.len()];
            for &(caller, callee) in &self.calls {
                let (from, to) = if callers { (callee, caller) } else { (caller, callee) };
                is_near[to] |= is_changed[from];
            }
            let (near, far): (Vec<usize>, Vec<usize>) =
                split.steady.iter().partition(|&&index| is_near[index]);
            if near.is_empty() || far.is_empty() {
                continue;
            }
            let reference = self.reference(&far);
            let direction = self.relative(&self.sum(&split.changed), &reference).change.signum();
            if self.relative(&self.sum(&near), &reference).t() * direction < -MOVED_T {
                split.changed.extend(near);
                split.steady = far;
            }
        }
        split
    }

    /// The change in `part`, in ms, had every run gone at the base's usual speed.
    pub(super) fn relative(&self, part: &Runs, reference: &Runs) -> Estimate {
        let (scaled, grain) = self.at_usual_speed(part, reference);
        Estimate::of(&scaled, Quantity::Relative(grain), self.design)
    }

    /// Also gives the sampling interval that would make the result as uncertain as it is.
    fn at_usual_speed(&self, part: &Runs, reference: &Runs) -> (Runs, f64) {
        // Half a sample keeps a run in which the reference was never sampled finite.
        let padding = self.interval_ms / 2.0;
        let usual = trimmed_mean(reference[0].clone()) + padding;
        let scaled = combine(part, reference, |part, reference| part * usual / (reference + padding));
        // The luck of sampling in the reference counts too, magnified if that is the smaller one.
        let grain = self.interval_ms * (1.0 + trimmed_mean(part[0].clone()) / usual);
        (scaled, grain)
    }

    /// The change in `part` as measured, in ms.
    pub(super) fn absolute(&self, part: &Runs) -> Estimate {
        Estimate::of(part, Quantity::Sampled(self.interval_ms), self.design)
    }

    pub(super) fn sum(&self, functions: &[usize]) -> Runs {
        self.weighted_sum(functions, |_| 1.0)
    }

    /// For each run, a time that is in proportion to its slowness, as these functions tell it.
    pub(super) fn reference(&self, functions: &[usize]) -> Runs {
        self.weighted_sum(functions, |function| function.weight)
    }

    fn without(&self, function: usize, reference: &Runs) -> Runs {
        let FunctionTimes { ms, weight, .. } = &self.functions[function];
        combine(reference, ms, |all, own| (all - weight * own).max(0.0))
    }

    fn weighted_sum(&self, functions: &[usize], weight: fn(&FunctionTimes) -> f64) -> Runs {
        let zero = self.cpu_ms.each_ref().map(|runs| vec![0.0; runs.len()]);
        let functions = functions.iter().map(|&index| &self.functions[index]);
        functions
            .fold(zero, |sum, function| combine(&sum, &function.ms, |sum, ms| sum + weight(function) * ms))
    }

    /// How many functions of equal size would be as evenly spread as these.
    pub(super) fn effective_count(&self, functions: &[usize]) -> f64 {
        let (mut sum, mut squares) = (0.0, f64::MIN_POSITIVE);
        for function in functions.iter().map(|&index| &self.functions[index]) {
            let ms: f64 = function.ms.iter().flatten().sum();
            sum += ms;
            squares += ms * ms / function.members;
        }
        sum * sum / squares
    }
}

pub fn combine(a: &Runs, b: &Runs, operation: impl Fn(f64, f64) -> f64) -> Runs {
    [0, 1].map(|side| a[side].iter().zip(&b[side]).map(|(&a, &b)| operation(a, b)).collect())
}
