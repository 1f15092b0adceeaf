//! Finds the functions that kept their proportions. Their time tells how fast each run was.

use super::estimate::{Estimate, Quantity, trimmed_mean};
use super::{Runs, Study};

/// The chance that any unchanged function is singled out.
const FAMILY_ALPHA: f64 = 0.02;
/// Time counts as having moved to a function's neighbours from this many standard errors.
const MOVED_T: f64 = 2.0;

/// A partition of a study's functions.
#[derive(Clone)]
pub struct Split {
    pub steady: Vec<usize>,
    pub changed: Vec<usize>,
}

impl Study {
    /// Takes out the function that stands out most, until none does. One at a time, because one
    /// function's rise lowers the shares of all the others.
    pub(super) fn split(&self) -> Split {
        let mut steady: Vec<usize> = (0..self.functions.len()).collect();
        let mut changed = Vec::new();
        while steady.len() > 1 {
            let all = self.sum(&steady);
            let against_rest = |&function: &usize| {
                let own = &self.functions[function].ms;
                self.relative(own, &combine(&all, own, |all, own| all - own))
            };
            let estimates = steady.iter().map(against_rest).enumerate();
            match estimates.max_by(|(_, a), (_, b)| a.t().abs().total_cmp(&b.t().abs())) {
                Some((place, estimate)) if self.stands_out(&estimate) => {
                    changed.push(steady.swap_remove(place))
                }
                _ => break,
            }
        }
        let reference = self.sum(&steady);
        let (changed, cleared): (Vec<usize>, Vec<usize>) = changed
            .into_iter()
            .partition(|&function| self.stands_out(&self.relative(&self.functions[function].ms, &reference)));
        steady.extend(cleared);
        Split { steady, changed }
    }

    pub(super) fn stands_out(&self, estimate: &Estimate) -> bool {
        estimate.p() * self.functions.len() as f64 <= FAMILY_ALPHA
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
            let reference = self.sum(&far);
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
        // Half a sample keeps a run in which the reference was never sampled finite.
        let padding = self.interval_ms / 2.0;
        let usual = trimmed_mean(reference[0].clone()) + padding;
        let scaled = combine(part, reference, |part, reference| part * usual / (reference + padding));
        // The luck of sampling in the reference counts too, magnified if that is the smaller one.
        let grain = self.interval_ms * (1.0 + trimmed_mean(part[0].clone()) / usual);
        Estimate::of(&scaled, Quantity::Relative(grain), self.design)
    }

    /// The change in `part` as measured, in ms.
    pub(super) fn absolute(&self, part: &Runs) -> Estimate {
        Estimate::of(part, Quantity::Sampled(self.interval_ms), self.design)
    }

    pub(super) fn sum(&self, functions: &[usize]) -> Runs {
        let zero = self.cpu_ms.each_ref().map(|runs| vec![0.0; runs.len()]);
        functions
            .iter()
            .fold(zero, |sum, &function| combine(&sum, &self.functions[function].ms, |a, b| a + b))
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
