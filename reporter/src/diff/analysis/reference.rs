//! Takes the machine's speed out of the functions' times.
//!
//! The goal is to find the functions that kept their proportions to each other. Their summed time in a run, the
//! *reference*, tells how fast the machine was then, and dividing by it cancels that speed.
//!
//! The invariant is that no function is part of the reference that it is tested against.
//!
//! For example, `a`, `b` and `c` take 10 ms each in the base. In the new side, on a machine that is 20% slower, they
//! take 12, 12 and 18. Against the other two, `c` rose by half and `a` and `b` each fell by a fifth. `c` stands out
//! most and leaves first. Then `a` and `b` agree, and their 24 ms against 20 put `c` at 15 ms: 5 more than before.

use super::estimate::{Estimate, NOTABLE_T, Quantity, trimmed_mean, trimmed_variance};
use super::study::{Study, TimesByRun, combine};

/// The chance that any unchanged function is singled out. It is a choice, and looser than the final test, which
/// whatever is singled out must still pass.
const FAMILY_ALPHA: f64 = 0.02;
/// Fewer runs do not tell which functions are the steady ones. A variance from n runs a side has a relative error
/// of 1/√(n − 1), which is 38% at 8, so `TOLERATED_VARIANCE` is then just beyond one such error.
const FEWEST_RUNS_TO_WEIGH: usize = 8;
/// The first pass judges against a reference that still holds the noisy functions, and later ones against a
/// cleaner one. The number is a choice.
const WEIGHING_PASSES: usize = 3;
/// A function counts in full until it varies this many times as much as sampling explains. At 1, chance alone would
/// lower the weights of half of the steady functions.
const TOLERATED_VARIANCE: f64 = 1.5;

/// A partition of a study's functions.
#[derive(Clone)]
pub struct Split {
    pub steady: Vec<usize>,
    pub changed: Vec<usize>,
}

impl Split {
    /// Of two functions that draw apart, either may be the one that stands out.
    pub fn with_new_code_as_changed(self, study: &Study) -> Self {
        match [&self.steady, &self.changed].map(|functions| study.has_other_code(functions)) {
            [Some(true), Some(false)] => Self { steady: self.changed, changed: self.steady },
            _ => self,
        }
    }
}

/// Compares the functions of a study with each other, run by run.
pub struct Proportions<'a> {
    study: &'a Study,
    /// What each function's time counts for in a reference.
    weights: Vec<f64>,
}

impl<'a> Proportions<'a> {
    pub fn of(study: &'a Study) -> Self {
        let mut proportions = Self { study, weights: vec![1.0; study.functions.len()] };
        proportions.weigh();
        proportions
    }

    /// Lets a function count for less in the reference the more it varies against the others within
    /// a side. One that waits for memory would otherwise pass its noise on to all the rest.
    fn weigh(&mut self) {
        if self.study.functions.len() < 3
            || self.study.cpu_ms.iter().any(|runs| runs.len() < FEWEST_RUNS_TO_WEIGH)
        {
            return;
        }
        let everyone = Vec::from_iter(0..self.study.functions.len());
        let typical_ms = |runs: &TimesByRun| runs.clone().map(trimmed_mean).iter().sum::<f64>() / 2.0;
        let times: Vec<f64> = self.study.functions.iter().map(|function| typical_ms(&function.ms)).collect();
        for _ in 0..WEIGHING_PASSES {
            let all = self.reference(&everyone);
            let weight = |&function: &usize| {
                let (scaled, interval_ms) =
                    self.at_usual_speed(&self.study.functions[function].ms, &self.without(function, &all));
                let sampling = interval_ms * typical_ms(&scaled).max(self.study.interval_ms);
                let variance = scaled.map(trimmed_variance).iter().sum::<f64>() / 2.0;
                (TOLERATED_VARIANCE * sampling / variance).min(1.0)
            };
            let weights: Vec<f64> = everyone.iter().map(weight).collect();
            // Scaled so that the reference varies as a sampled time of its size would.
            let moment =
                |power| weights.iter().zip(&times).map(|(weight, ms)| weight.powi(power) * ms).sum::<f64>();
            let scale = Some(moment(1) / moment(2)).filter(|scale| scale.is_finite()).unwrap_or(1.0);
            self.weights = weights.iter().map(|weight| weight * scale).collect();
        }
    }

    /// Takes out the function that stands out most, until none does. One at a time, because one
    /// function's rise lowers the shares of all the others.
    pub fn split(&self) -> Split {
        let mut steady: Vec<usize> = (0..self.study.functions.len()).collect();
        let mut changed = Vec::new();
        while steady.len() > 1 {
            let all = self.reference(&steady);
            let against_rest = |&function: &usize| {
                self.relative(&self.study.functions[function].ms, &self.without(function, &all))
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
            self.stands_out(function, &self.relative(&self.study.functions[function].ms, &reference))
        });
        steady.extend(cleared);
        Split { steady, changed }
    }

    fn stands_out(&self, function: usize, estimate: &Estimate) -> bool {
        // The first test is implied by the second, and much cheaper.
        estimate.t().abs() > NOTABLE_T && estimate.p() <= FAMILY_ALPHA * self.allowance(function)
    }

    /// The function's part of a chance of error that all share, as in Bonferroni's correction. Half is shared out
    /// equally and half by time, so that a long tail of small functions does not hide a change in a large one.
    pub fn allowance(&self, function: usize) -> f64 {
        let sum = |runs: &TimesByRun| runs.iter().flatten().sum::<f64>();
        let share = sum(&self.study.functions[function].ms) / sum(&self.study.cpu_ms);
        (share + 1.0 / self.study.functions.len() as f64) / 2.0
    }

    /// By how many standard errors the function that has risen most against the others has done so.
    pub fn largest_rise(&self) -> f64 {
        let everyone = Vec::from_iter(0..self.study.functions.len());
        let all = self.reference(&everyone);
        let rise = |&function: &usize| {
            self.relative(&self.study.functions[function].ms, &self.without(function, &all)).t()
        };
        everyone.iter().filter(|_| everyone.len() > 1).map(rise).fold(0.0, f64::max)
    }

    /// Inlining at some call sites trades one function's time against a little of each caller's, or
    /// of each callee's. Too small to stand out, those would pass for a change in the machine.
    pub fn with_moved_time(&self, mut split: Split) -> Split {
        for callers in [true, false] {
            let is_changed: Vec<bool> =
                (0..self.study.functions.len()).map(|index| split.changed.contains(&index)).collect();
            let mut is_near = vec![false; self.study.functions.len()];
            for &(caller, callee) in &self.study.calls {
                let (from, to) = if callers { (callee, caller) } else { (caller, callee) };
                is_near[to] |= is_changed[from];
            }
            let (near, far): (Vec<usize>, Vec<usize>) =
                split.steady.iter().partition(|&&index| is_near[index]);
            if near.is_empty() || far.is_empty() {
                continue;
            }
            let reference = self.reference(&far);
            let direction = self.relative(&self.study.sum(&split.changed), &reference).change.signum();
            if self.relative(&self.study.sum(&near), &reference).t() * direction < -NOTABLE_T {
                split.changed.extend(near);
                split.steady = far;
            }
        }
        split
    }

    /// The change in `part`, in ms, had every run gone at the base's usual speed.
    pub fn relative(&self, part: &TimesByRun, reference: &TimesByRun) -> Estimate {
        let (scaled, interval_ms) = self.at_usual_speed(part, reference);
        Estimate::of(&scaled, Quantity::Relative(interval_ms), self.study.design)
    }

    /// Also gives the sampling interval that would make the result as uncertain as it is.
    fn at_usual_speed(&self, part: &TimesByRun, reference: &TimesByRun) -> (TimesByRun, f64) {
        // Half a sample keeps a run in which the reference was never sampled finite.
        let padding = self.study.interval_ms / 2.0;
        let usual = trimmed_mean(reference[0].clone()) + padding;
        let scaled = combine(part, reference, |part, reference| part * usual / (reference + padding));
        // The luck of sampling in the reference counts too, magnified if that is the smaller one.
        let interval_ms = self.study.interval_ms * (1.0 + trimmed_mean(part[0].clone()) / usual);
        (scaled, interval_ms)
    }

    /// For each run, a time that is in proportion to its slowness, as these functions tell it.
    pub fn reference(&self, functions: &[usize]) -> TimesByRun {
        self.study.weighted_sum(functions, |function| self.weights[function])
    }

    fn without(&self, function: usize, reference: &TimesByRun) -> TimesByRun {
        combine(reference, &self.study.functions[function].ms, |all, own| {
            (all - self.weights[function] * own).max(0.0)
        })
    }
}
