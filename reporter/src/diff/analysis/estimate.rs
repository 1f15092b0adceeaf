//! The difference between two sides' runs, by Yuen's t-test on trimmed means.
//!
//! The goal is an interval that a few disturbed runs neither shift nor widen. The invariant is that the error is
//! never stated as less than what sampling, and the way in which the sides were recorded, leave unknown.
//!
//! For example, ten runs of 100, 101, … 108 and 900 ms have a mean of 184. Without the two lowest and the two
//! highest, it is 104.5. The variance is taken after those four are set to their nearest kept neighbours, which is
//! called winsorising. With nothing trimmed, this is Welch's test.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// Intervals miss the truth with this chance, and a change is significant if its interval lacks 0. It is stricter
/// than the customary 5% because a gate runs on every pull request.
pub const ALPHA: f64 = 0.01;
/// From this many standard errors, a difference is a sign of a change, though no proof: it is the customary 5%.
pub const NOTABLE_T: f64 = 2.0;
/// One run in this many is trimmed from each end. 20% is the customary amount for Yuen's test.
const TRIM_ONE_IN: usize = 5;
/// Five or six runs would keep only 2 or 3 degrees of freedom, and the critical t at `ALPHA` would rise from 4.6 to
/// 9.9, or from 4.0 to 5.8. At seven it rises from 3.7 to 4.6.
const FEWEST_RUNS_TO_TRIM: usize = 7;
/// Pairing halves the degrees of freedom. With five rounds that raises the critical t from 3.4 to 4.6, and with six
/// from 3.2 to 4.0. Where the drift that it removes becomes worth that is a choice.
const FEWEST_PAIRS: usize = 6;
/// The standard deviation of a machine's speed between recordings, which the runs cannot show. It is a choice, and
/// makes the interval of a total at least ±2.58 × 2%, or about ±5%.
const UNSEEN_DRIFT: f64 = 0.02;
/// Counts of samples tie easily, and a variance of 0 would make any difference significant. So it is taken to be at
/// least this many samples², or the count itself if that is less, as for a Poisson count. The floor is a choice.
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
            // Welch and Satterthwaite's degrees of freedom.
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
    pub fn critical_t(&self, alpha: f64) -> f64 {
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
        let trim = if runs.len() < FEWEST_RUNS_TO_TRIM { 0 } else { runs.len() / TRIM_ONE_IN };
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
        assert!((estimate.critical_t(0.01) - 4.604).abs() < 1e-3);
    }

    #[test]
    fn the_extremes_are_trimmed() {
        assert_eq!(trimmed_mean(vec![0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 900.0, 1000.0]), 4.5);
    }
}
