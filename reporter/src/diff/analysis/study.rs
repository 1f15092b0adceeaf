//! The measurements of a comparison, and the tests that take them as they are.

use super::estimate::{Design, Estimate, Quantity};

/// A time in ms for each run of the base, and of the new side.
pub type TimesByRun = [Vec<f64>; 2];

pub struct Study {
    pub design: Design,
    pub interval_ms: f64,
    pub cpu_ms: TimesByRun,
    pub wall_ms: TimesByRun,
    /// Their self times add up to `cpu_ms`.
    pub functions: Vec<FunctionTimes>,
    /// Caller and callee.
    pub calls: Vec<(usize, usize)>,
}

pub struct FunctionTimes {
    pub ms: TimesByRun,
    /// 1, or for a pool of small functions their effective number.
    pub members: f64,
    pub code_changed: Option<bool>,
}

impl FunctionTimes {
    pub fn new(ms: TimesByRun) -> Self {
        Self { ms, members: 1.0, code_changed: None }
    }
}

impl Study {
    /// The change in a total, as the logarithm of a ratio.
    pub fn logarithmic(&self, times: &TimesByRun) -> Estimate {
        let logs = times.each_ref().map(|runs| runs.iter().map(|ms| ms.max(1e-6).ln()).collect());
        Estimate::of(&logs, Quantity::LogTime, self.design)
    }

    /// The change in `part` as measured, in ms.
    pub fn absolute(&self, part: &TimesByRun) -> Estimate {
        Estimate::of(part, Quantity::Sampled(self.interval_ms), self.design)
    }

    pub fn sum(&self, functions: &[usize]) -> TimesByRun {
        self.weighted_sum(functions, |_| 1.0)
    }

    pub fn weighted_sum(&self, functions: &[usize], weight: impl Fn(usize) -> f64) -> TimesByRun {
        let zero = self.cpu_ms.each_ref().map(|runs| vec![0.0; runs.len()]);
        functions.iter().fold(zero, |sum, &function| {
            combine(&sum, &self.functions[function].ms, |sum, ms| sum + weight(function) * ms)
        })
    }

    /// Whether the machine code differs in most of the time of those of these functions whose code is known.
    pub fn has_other_code(&self, functions: &[usize]) -> Option<bool> {
        let vote = |&index: &usize| {
            let function = &self.functions[index];
            Some(function.ms.iter().flatten().sum::<f64>() * if function.code_changed? { 1.0 } else { -1.0 })
        };
        functions.iter().filter_map(vote).reduce(|a, b| a + b).map(|sum| sum > 0.0)
    }

    /// How many functions of equal size would be as evenly spread as these: (Σ time)² / Σ time², which
    /// is Kish's effective sample size.
    pub fn effective_count(&self, functions: &[usize]) -> f64 {
        let (mut sum, mut squares) = (0.0, f64::MIN_POSITIVE);
        for function in functions.iter().map(|&index| &self.functions[index]) {
            let ms: f64 = function.ms.iter().flatten().sum();
            sum += ms;
            squares += ms * ms / function.members;
        }
        sum * sum / squares
    }
}

pub fn combine(a: &TimesByRun, b: &TimesByRun, operation: impl Fn(f64, f64) -> f64) -> TimesByRun {
    [0, 1].map(|side| a[side].iter().zip(&b[side]).map(|(&a, &b)| operation(a, b)).collect())
}
