//! Rates of detection and of false alarms on seeded, simulated runs.

use fastrand::Rng;

use super::*;

const TRIALS: u64 = 200;
const FIVE: [f64; 5] = [60.0; 5];

#[derive(Clone)]
struct Simulation {
    /// Each function's ms per run, on each side.
    ms: [Vec<f64>; 2],
    runs: usize,
    /// Standard deviations of the machine's speed: from run to run, and of each step of its wander.
    jitter: f64,
    wander: f64,
    /// The chance that a run is disturbed, which also triples the time of one of its functions.
    outliers: f64,
    /// The standard deviation of the last function's own speed.
    restless: f64,
    /// The sampling interval in ms. Samples fall independently, which is the worst case.
    interval: f64,
    /// If recorded apart, how much slower the machine was for the new side.
    apart: Option<f64>,
    calls: Vec<(usize, usize)>,
}

fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

fn poisson(rng: &mut Rng, mean: f64) -> f64 {
    if mean > 30.0 {
        return (mean + mean.sqrt() * normal(rng)).round().max(0.0);
    }
    let arrivals = std::iter::repeat_with(|| -(1.0 - rng.f64()).ln()).scan(0.0, |time, gap| {
        *time += gap;
        Some(*time)
    });
    arrivals.take_while(|&time| time < mean).count() as f64
}

impl Simulation {
    /// `factor` scales each function on the new side.
    fn new(base: &[f64], factor: impl Fn(usize) -> f64) -> Self {
        let new = base.iter().enumerate().map(|(index, ms)| ms * factor(index)).collect();
        let ms = [base.to_vec(), new];
        Self {
            ms,
            runs: 20,
            jitter: 0.025,
            wander: 0.005,
            outliers: 0.03,
            restless: 0.0,
            interval: 0.05,
            apart: None,
            calls: vec![],
        }
    }

    fn study(&self, seed: u64) -> Study {
        let mut rng = Rng::with_seed(seed);
        let count = self.ms[0].len();
        let mut functions: Vec<_> = (0..count).map(|_| FunctionTimes::new(TimesByRun::default())).collect();
        let mut cpu_ms = TimesByRun::default();
        let order: Vec<usize> = match self.apart {
            Some(_) => (0..2 * self.runs).map(|run| run / self.runs).collect(),
            None => (0..self.runs).flat_map(|_| if rng.bool() { [0, 1] } else { [1, 0] }).collect(),
        };
        let mut level = 0.0;
        for side in order {
            level += self.wander * normal(&mut rng);
            let slowness =
                (level + self.jitter * normal(&mut rng) + side as f64 * self.apart.unwrap_or(0.0)).exp();
            let mut truth: Vec<f64> = self.ms[side].iter().map(|ms| ms * slowness).collect();
            if self.restless > 0.0 {
                truth[count - 1] *= (self.restless * normal(&mut rng)).exp();
            }
            if rng.f64() < self.outliers {
                truth[rng.usize(..count)] *= 3.0;
            }
            let total: f64 = truth.iter().sum();
            let samples: Vec<f64> = truth.iter().map(|ms| poisson(&mut rng, ms / self.interval)).collect();
            let weight = total / samples.iter().sum::<f64>();
            functions
                .iter_mut()
                .zip(samples)
                .for_each(|(function, samples)| function.ms[side].push(samples * weight));
            cpu_ms[side].push(total);
        }
        let design = self.apart.map_or(Design::Interleaved, |_| Design::Separate([1, 1]));
        Study {
            design,
            interval_ms: self.interval,
            wall_ms: cpu_ms.clone(),
            cpu_ms,
            functions,
            calls: self.calls.clone(),
        }
    }

    /// The percentage of trials in which `holds`.
    #[track_caller]
    fn rate(&self, holds: impl Fn(&Finding) -> bool) -> u64 {
        let rate = (0..TRIALS)
            .filter(|&seed| holds(&analyse(&self.study(seed), Rules::new(Some(0.005)))))
            .count() as u64
            * 100
            / TRIALS;
        println!("{rate}% at {}", std::panic::Location::caller());
        rate
    }
}

fn regressed(finding: &Finding) -> bool {
    finding.verdict == Verdict::Regressed
}

fn improved(finding: &Finding) -> bool {
    finding.verdict == Verdict::Improved
}

fn alarmed(finding: &Finding) -> bool {
    regressed(finding) || improved(finding)
}

fn blames(function: usize) -> impl Fn(&Finding) -> bool {
    move |finding| {
        let top = finding.functions.iter().max_by(|a, b| a.1.ms().total_cmp(&b.1.ms()));
        regressed(finding) && top.is_some_and(|top| top.0 == function)
    }
}

fn only(function: usize, factor: f64) -> impl Fn(usize) -> f64 {
    move |index| if index == function { factor } else { 1.0 }
}

#[test]
fn one_percent_in_one_function_is_caught_named_and_sized() {
    let simulation = Simulation::new(&FIVE, only(1, 1.05));
    assert!(simulation.rate(blames(1)) >= 55);
    assert!(Simulation { runs: 30, ..simulation.clone() }.rate(blames(1)) >= 80);
    let covers = |finding: &Finding| finding.corrected.and_then(|change| change.interval_percent);
    assert!(
        simulation.rate(|finding| covers(finding).is_some_and(|[low, high]| low > 1.0 || high < 1.0)) <= 3
    );
    assert!(Simulation::new(&FIVE, only(1, 0.9)).rate(improved) >= 95);
}

#[test]
fn equal_programs_raise_few_alarms_whatever_their_shape() {
    let long_tail: Vec<f64> = (1..=80).map(|rank| 60.0 / f64::from(rank)).collect();
    for shape in [&FIVE[..], &[300.0], &[150.0, 150.0], &[290.0, 5.0, 3.0, 1.0], &[1.5; 100], &long_tail] {
        for (runs, interval) in [(2, 1.0), (3, 0.25), (5, 1.0), (8, 0.25), (20, 1.0)] {
            let simulation = Simulation { runs, interval, ..Simulation::new(shape, |_| 1.0) };
            assert!(simulation.rate(alarmed) <= 5, "{} functions, {runs} runs", shape.len());
        }
    }
}

#[test]
fn a_wild_machine_raises_few_alarms() {
    let wild = Simulation { jitter: 0.1, wander: 0.05, outliers: 0.15, ..Simulation::new(&FIVE, |_| 1.0) };
    assert!(wild.rate(alarmed) <= 5);
    assert!(Simulation { ms: Simulation::new(&FIVE, only(3, 1.15)).ms, ..wild }.rate(blames(3)) >= 85);
}

#[test]
fn one_restless_function_does_not_hide_a_change_in_another() {
    let restless = |factor| Simulation { restless: 0.3, ..Simulation::new(&FIVE, only(1, factor)) };
    assert!(restless(1.07).rate(blames(1)) >= 90);
    assert!(restless(1.0).rate(alarmed) <= 5);
}

#[test]
fn a_slowdown_of_everything_is_caught() {
    for shape in [&FIVE[..], &[300.0], &[1.5; 100]] {
        assert!(Simulation::new(shape, |_| 1.06).rate(regressed) >= 95, "{} functions", shape.len());
    }
}

#[test]
fn a_slowdown_of_most_is_not_taken_for_a_speedup_of_the_rest() {
    for (shape, slowed) in [(&FIVE[..], 4), (&FIVE, 3), (&[150.0, 150.0], 1), (&[270.0, 10.0, 10.0, 10.0], 1)]
    {
        let simulation = Simulation::new(shape, |index| if index < slowed { 1.07 } else { 1.0 });
        assert!(simulation.rate(regressed) >= 90, "{slowed} of {shape:?}");
        assert!(simulation.rate(improved) <= 1, "{slowed} of {shape:?}");
    }
}

#[test]
fn a_speedup_of_one_of_two_is_no_regression() {
    for factor in [0.98, 0.96, 0.9] {
        assert!(Simulation::new(&[150.0, 150.0], only(0, factor)).rate(regressed) <= 2);
    }
}

#[test]
fn a_small_function_among_many_is_found() {
    assert!(
        Simulation { interval: 0.25, ..Simulation::new(&[3.0; 100], only(7, 2.0)) }.rate(blames(7)) >= 95
    );
}

#[test]
fn opposite_changes_are_both_listed_and_only_their_sum_counts() {
    let traded = |gain: f64| Simulation::new(&FIVE, move |index| [1.2, gain, 1.0, 1.0, 1.0][index]);
    assert!(traded(0.8).rate(alarmed) <= 4);
    assert!(traded(0.8).rate(|finding| finding.functions.len() == 2) >= 90);
    assert!(traded(0.95).rate(blames(0)) >= 95);
}

#[test]
fn time_that_moves_out_of_many_callers_is_no_regression() {
    // Function 0 is no longer inlined into the next ten.
    let shape = [&[1.0][..], &[10.0; 10], &[50.0; 4]].concat();
    let simulation =
        Simulation::new(&shape, |index| [11.0, 0.9, 1.0][index.min(1) + usize::from(index > 10)]);
    let calls = (1..=10).map(|caller| (caller, 0)).collect();
    assert!(Simulation { calls, interval: 0.25, ..simulation }.rate(regressed) <= 5);
}

#[test]
fn drift_between_recordings_neither_raises_nor_hides_an_alarm() {
    let apart = |drift, factor| Simulation {
        apart: Some(drift),
        runs: 10,
        ..Simulation::new(&FIVE, only(1, factor))
    };
    assert!(apart(0.03, 1.0).rate(regressed) <= 5);
    assert!(apart(-0.08, 1.25).rate(blames(1)) >= 90);
    assert!(Simulation { apart: Some(0.0), ..Simulation::new(&FIVE, |_| 1.2) }.rate(regressed) >= 95);
}

#[test]
fn a_quiet_machine_gives_unchanged_and_a_noisy_one_says_how_many_runs_would() {
    let equal = Simulation::new(&FIVE, |_| 1.0);
    let quiet = Simulation { jitter: 0.002, wander: 0.0, ..equal.clone() };
    assert!(quiet.rate(|finding| finding.verdict == Verdict::Unchanged) >= 90);
    let mut advice: Vec<usize> =
        (0..21).filter_map(|seed| analyse(&equal.study(seed), Rules::new(Some(0.01))).runs_needed).collect();
    advice.sort_unstable();
    let advised = Simulation { runs: advice[advice.len() / 2], ..equal };
    let settled = (0..20)
        .filter(|&seed| analyse(&advised.study(seed), Rules::new(Some(0.01))).verdict == Verdict::Unchanged);
    assert!(settled.count() >= 14, "{advice:?}");
}

#[test]
fn one_run_establishes_nothing_but_shows_large_differences() {
    let finding =
        analyse(&Simulation { runs: 1, ..Simulation::new(&FIVE, only(2, 2.0)) }.study(1), Rules::new(None));
    assert_eq!(
        (finding.verdict, finding.functions.len(), finding.functions[0].0),
        (Verdict::Inconclusive, 1, 2)
    );
}

#[test]
fn the_one_function_that_a_speedup_left_out_has_not_regressed() {
    let faster = Simulation::new(&FIVE, |index| if index == 4 { 1.0 } else { 0.9 });
    assert!(Simulation { apart: Some(0.0), ..faster }.rate(regressed) <= 10);
}

#[test]
fn time_that_moved_does_not_hide_a_total_beyond_the_margin() {
    let slower = Simulation::new(&FIVE, |index| 1.03 * [1.2, 0.8, 1.0, 1.0, 1.0][index]);
    let quiet = Simulation { apart: Some(0.0), jitter: 0.002, wander: 0.0, ..slower };
    assert_eq!(quiet.rate(|finding| finding.verdict == Verdict::Unchanged), 0);
}

#[test]
fn two_functions_outvote_one_until_they_are_twice_apart_and_three_never_outvote_two() {
    let is_majority = |steady: &[f64], changed: &[f64]| {
        let count = |ms: &[f64]| {
            let functions = ms.iter().map(|&ms| FunctionTimes::new([vec![ms], vec![ms]])).collect();
            let study = Study { functions, ..Simulation::new(&FIVE, |_| 1.0).study(0) };
            study.effective_count(&Vec::from_iter(0..ms.len()))
        };
        count(steady) >= MAJORITY * count(changed)
    };
    assert!(is_majority(&[10.0, 19.0], &[50.0]));
    assert!(!is_majority(&[10.0, 21.0], &[50.0]));
    assert!(!is_majority(&[10.0; 3], &[10.0; 2]));
}

#[test]
fn a_change_of_as_many_errors_as_should_settle_it_is_found_four_times_in_five() {
    // One function, so that only the total can tell. Its standard error is the jitter times √(2/runs), and
    // trimming adds about 14% to the variance of a normal mean.
    let slower = Simulation { wander: 0.0, outliers: 0.0, ..Simulation::new(&[300.0], |_| 1.01) };
    let runs = 1.14 * 2.0 * (ERRORS_TO_SETTLE * slower.jitter / 0.01).powi(2);
    assert!((73..=90).contains(&Simulation { runs: runs as usize, ..slower }.rate(regressed)));
}

#[test]
fn the_reported_interval_holds_the_truth_99_times_in_100() {
    let long_tail: Vec<f64> = (1..=30).map(|rank| 60.0 / f64::from(rank)).collect();
    let (mut misses, mut trials) = (0, 0);
    for (shape, factor) in [(&FIVE[..], 1.0), (&[150.0, 150.0], 1.0), (&long_tail, 1.0), (&FIVE, 1.1)] {
        let truth = 100.0 * (factor - 1.0) * shape[1] / shape.iter().sum::<f64>();
        for runs in [8, 20] {
            let simulation = Simulation { runs, ..Simulation::new(shape, only(1, factor)) };
            let interval =
                |seed| analyse(&simulation.study(seed), Rules::new(None)).best().interval_percent.unwrap();
            misses += (0..500).map(interval).filter(|[low, high]| !(low..=high).contains(&&truth)).count();
            trials += 500;
        }
    }
    println!("{misses} of {trials} intervals miss");
    // At a true 1%, there are more than this once in 100.
    assert!(misses <= 55, "{misses} of {trials}");
}
