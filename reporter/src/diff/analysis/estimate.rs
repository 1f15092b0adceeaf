//! The difference between two sides' runs, by Yuen's t-test on trimmed means.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// One run in this many is trimmed from each end, so that a few disturbed runs do not count.
const TRIM_ONE_IN: usize = 5;
/// With fewer rounds, pairing costs more in degrees of freedom than it gains.
const FEWEST_PAIRS: usize = 6;
/// The standard deviation of a machine's speed between recordings that the runs cannot show.
const UNSEEN_DRIFT: f64 = 0.02;
/// Counts of samples tie easily, so their variance is taken to be at least this many samples².
const LEAST_SAMPLE_VARIANCE: f64 = 1.5;

/// How the two sides were recorded.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Design {
    /// In rounds of one run of each, so that the machine's drift meets both alike.
    Interleaved,
    /// Apart, in this many recordings of each.
    Separate([usize; 2]),
}

/// What is compared, which decides what noise is allowed for.
#[derive(Debug, Clone, Copy)]
pub enum Quantity {
    /// The logarithm of a time.
    LogTime,
    /// A time that was sampled every so many ms.
    Sampled(f64),
    /// The same, with each run's speed divided out.
    Relative(f64),
}

#[derive(Debug, Clone, Copy)]
pub struct Estimate {
    pub base: f64,
    pub change: f64,
    pub error: f64,
    /// The part of `error` that more runs would shrink.
    pub run_error: f64,
    freedom: f64,
}

impl Estimate {
    /// Each side needs two runs.
    pub fn of(sides: &[Vec<f64>; 2], quantity: Quantity, design: Design) -> Self {
        let [base, new] = sides.each_ref().map(|runs| Trimmed::of(runs.clone()));
        let level = base.mean.max(new.mean);
        let (interval, drift) = match quantity {
            Quantity::LogTime => (0.0, UNSEEN_DRIFT),
            Quantity::Sampled(interval) => (interval, UNSEEN_DRIFT * base.mean.min(new.mean)),
            Quantity::Relative(interval) => (interval, 0.0),
        };
        let least = (level * interval).min(LEAST_SAMPLE_VARIANCE * interval * interval).max(1e-18);
        let [a, b] = [&base, &new].map(|side| side.variance.max(least) / side.runs);
        let mut estimate = Self {
            base: base.mean,
            change: new.mean - base.mean,
            error: (a + b).sqrt(),
            run_error: (a + b).sqrt(),
            freedom: (a + b).powi(2) / (a * a / base.freedom + b * b / new.freedom),
        };
        match design {
            Design::Interleaved
                if sides[0].len() >= FEWEST_PAIRS && !matches!(quantity, Quantity::Relative(_)) =>
            {
                let rounds =
                    Trimmed::of(sides[1].iter().zip(&sides[0]).map(|(new, base)| new - base).collect());
                let error = (rounds.variance.max(2.0 * least) / rounds.runs).sqrt();
                estimate = Self {
                    change: rounds.mean,
                    error,
                    run_error: error,
                    freedom: rounds.freedom,
                    ..estimate
                };
            }
            Design::Interleaved => {}
            // What varies between runs, beyond the luck of sampling, may vary between recordings too.
            Design::Separate(recordings) => {
                let unshared = |side: &Trimmed, recordings: usize| {
                    let excess = (side.variance - side.mean.max(0.0) * interval).max(0.0);
                    excess * (1.0 / recordings.max(2) as f64 - 1.0 / side.runs).max(0.0)
                };
                let between = unshared(&base, recordings[0]) + unshared(&new, recordings[1]);
                let within = a + b + between;
                estimate.error = (a + b + between.max(drift * drift)).sqrt();
                estimate.freedom *= (estimate.error.powi(2) / within).powi(2);
            }
        }
        estimate
    }

    pub fn t(&self) -> f64 {
        self.change / self.error
    }

    /// The chance of so large a difference, either way, between equal sides.
    pub fn p(&self) -> f64 {
        let t = self.t().abs();
        self.distribution().filter(|_| t.is_finite()).map_or(1.0, |distribution| 2.0 * distribution.sf(t))
    }

    /// How many standard errors reach the ends of an interval that misses with chance `alpha`.
    pub fn reach(&self, alpha: f64) -> f64 {
        self.distribution().map_or(f64::INFINITY, |distribution| distribution.inverse_cdf(1.0 - alpha / 2.0))
    }

    fn distribution(&self) -> Option<StudentsT> {
        StudentsT::new(0.0, 1.0, self.freedom.clamp(1.0, 1000.0)).ok()
    }
}

pub fn trimmed_mean(runs: Vec<f64>) -> f64 {
    Trimmed::of(runs).mean
}

pub fn trimmed_variance(runs: Vec<f64>) -> f64 {
    Trimmed::of(runs).variance
}

struct Trimmed {
    mean: f64,
    /// Scaled so that dividing by `runs` gives the variance of `mean`.
    variance: f64,
    runs: f64,
    freedom: f64,
}

impl Trimmed {
    fn of(mut runs: Vec<f64>) -> Self {
        runs.sort_unstable_by(f64::total_cmp);
        // Five or six runs would keep too few to tell their spread.
        let trim = if runs.len() < 7 { 0 } else { runs.len() / TRIM_ONE_IN };
        let kept = &runs[trim..runs.len() - trim];
        let (count, kept_count) = (runs.len() as f64, kept.len() as f64);
        let winsorised = || runs.iter().map(|run| run.max(kept[0]).min(kept[kept.len() - 1]));
        let centre = winsorised().sum::<f64>() / count;
        let squares: f64 = winsorised().map(|run| (run - centre).powi(2)).sum();
        Self {
            mean: kept.iter().sum::<f64>() / kept_count,
            variance: squares * count / (kept_count * (kept_count - 1.0)),
            runs: count,
            freedom: kept_count - 1.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_runs_give_welchs_test() {
        // Means 2 and 5, variances 1 and 1: t = 3 / √(2/3) with 4 degrees of freedom.
        let estimate =
            Estimate::of(&[vec![1.0, 2.0, 3.0], vec![4.0, 5.0, 6.0]], Quantity::LogTime, Design::Interleaved);
        assert!((estimate.t() - 3.674).abs() < 1e-3 && (estimate.p() - 0.02131).abs() < 1e-4, "{estimate:?}");
        assert!((estimate.reach(0.01) - 4.604).abs() < 1e-3);
    }

    #[test]
    fn the_extremes_are_trimmed() {
        assert_eq!(trimmed_mean(vec![0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 900.0, 1000.0]), 4.5);
    }
}
