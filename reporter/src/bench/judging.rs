//! The verdict on one benchmark.
//!
//! **Goal.** The same power as `compare` has, for a harness whose total time says nothing.
//!
//! **Invariant.** In each round, the functions' times add up to the harness's own figure for one iteration. Each is that
//! figure times the function's share of the samples, so the machine's speed cancels between them as it does in `compare`.
//!
//! **Example.** `parse` takes 30 µs, a third each in `a`, `b` and `c`. The new side reads 36 µs on a slow day, with 39.4% in
//! `a`. Against `b` and `c`, `a` has risen by 30%, so the benchmark takes 10% longer, and not 20%.

use std::slice;

use forkprof_profile::model::Profile;
use serde::Serialize;

use super::SUITE_ALPHA;
use super::rounds::{Round, Rounds};
use crate::diff::analysis::{self, Design, Finding, Rules, Verdict};
use crate::diff::flame::Differential;
use crate::diff::measure::{Measurement, measure, scale_to_totals};
use crate::diff::origins::Origin;
use crate::diff::{rows, runs};
use crate::page::Chart;
use crate::text::{Unit, ms};
use crate::{fold_inlined_library_code, hide_interpreter};

/// A benchmark is taken to be one busy thread if its loop has had this much of a CPU in its busier rounds. A choice.
const ONE_BUSY_THREAD: std::ops::Range<f64> = 0.8..1.15;
/// A script's thread stands still while each sample is read, which takes about a fifth of its time at 2,500 Hz.
const ONE_BUSY_SCRIPT: std::ops::Range<f64> = 0.65..1.15;
/// If one side is this much less busy than the other, it has gained a wait. A choice.
const NEW_WAIT: f64 = 0.05;
const HOTTEST_FUNCTIONS: usize = 5;
/// A change is known well enough to stop early once its interval is this narrow beside it, and to stop at all once it is
/// twice as wide. A choice.
const SETTLED_WIDTH: f64 = 0.5;

/// One of the times at which a benchmark is judged.
#[derive(Debug, Clone, Copy)]
pub struct Look {
    pub fail_above_percent: Option<f64>,
    /// Its part of the suite's chance of error. The parts of all looks at all benchmarks add up to at most 1.
    pub share_of_error: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Added,
    Removed,
    /// There is no base.
    Measured,
    #[serde(untagged)]
    Compared(Verdict),
}

#[derive(Debug, Serialize)]
pub struct Judgement {
    pub(super) name: String,
    pub(super) verdict: Status,
    pub(super) change_percent: Option<f64>,
    pub(super) interval_percent: Option<[f64; 2]>,
    pub(super) base_ns: Option<f64>,
    pub(super) new_ns: Option<f64>,
    pub(super) failed: bool,
    drift_corrected: bool,
    pub(super) rounds: usize,
    pub(super) rows: Vec<Row>,
    #[serde(skip)]
    pub(super) may_be_layout: bool,
    /// Whether more rounds could hardly change what is reported.
    #[serde(skip)]
    pub is_settled: bool,
    /// Whether they may yet show a slowdown, or its size or place.
    #[serde(skip)]
    pub is_suspect: bool,
}

#[derive(Debug, Serialize)]
pub(super) struct Row {
    pub name: String,
    pub base_ns: Option<f64>,
    pub new_ns: f64,
    /// Its change as a share of the base's iteration. With no base, its own share.
    pub percent_of_whole: f64,
    #[serde(flatten)]
    pub origin: Origin,
}

impl Judgement {
    /// For a benchmark that only one side has, and that has not been run.
    pub fn one_sided(name: &str, is_new: bool) -> Self {
        Self {
            name: name.into(),
            verdict: if is_new { Status::Added } else { Status::Removed },
            change_percent: None,
            interval_percent: None,
            base_ns: None,
            new_ns: None,
            failed: false,
            drift_corrected: false,
            rounds: 0,
            rows: Vec::new(),
            may_be_layout: false,
            is_settled: true,
            is_suspect: false,
        }
    }

    /// The time and the hottest functions of a benchmark that has nothing to be compared with.
    pub fn alone(name: &str, rounds: &Rounds, is_added: bool) -> Self {
        let Iteration { measurement, ns_per_ms, .. } = per_iteration([rounds; 2]);
        let Measurement { study, tested, matching, origins, .. } = measurement;
        let mean_ns = |runs: &[f64]| ns_per_ms * runs.iter().sum::<f64>() / runs.len() as f64;
        let whole_ns = mean_ns(&study.cpu_ms[1]);
        let functions = tested.iter().zip(&study.functions).filter_map(|(tested, times)| {
            let (name, new_ns) = (tested.name?, mean_ns(&times.ms[1]));
            let origin = Origin { code_changed: None, ..origins[name].clone() };
            let percent_of_whole = 100.0 * new_ns / whole_ns;
            Some(Row { name: matching.names[name].clone(), base_ns: None, new_ns, percent_of_whole, origin })
        });
        let mut rows: Vec<_> = functions.collect();
        rows.sort_by(|a, b| b.new_ns.total_cmp(&a.new_ns));
        rows.truncate(HOTTEST_FUNCTIONS);
        let verdict = if is_added { Status::Added } else { Status::Measured };
        Self { verdict, new_ns: Some(whole_ns), rounds: rounds.count(), rows, ..Self::one_sided(name, true) }
    }

    /// The sides have had equally many rounds, in turns.
    pub fn of(name: &str, sides: [&Rounds; 2], look: Look) -> Self {
        let Iteration { measurement, ns_per_ms, corrects_drift, .. } = per_iteration(sides);
        let threshold = look.fail_above_percent.map(|percent| percent / 100.0);
        let rules = Rules { threshold, alpha: SUITE_ALPHA * look.share_of_error, corrects_drift };
        let finding = analysis::analyse(&measurement.study, rules);
        let (best, rows) = (finding.best(), rows::of(&measurement, &finding));
        let has_changed = matches!(finding.verdict, Verdict::Regressed | Verdict::Improved);
        let is_known = |width| is_known(&finding, look, width) && !rows.is_empty();
        let row = |row: &rows::Row| Row {
            name: row.name.clone(),
            base_ns: Some(ns_per_ms * row.base_ms),
            new_ns: ns_per_ms * row.new_ms,
            percent_of_whole: row.percent_of_whole,
            origin: row.origin.clone(),
        };
        let is_within_margin = finding
            .cpu
            .interval_percent
            .is_some_and(|ends| ends.iter().all(|end| end.abs() < finding.margin_percent));
        // The interval that is shown allows for the whole suite, and must bear the verdict out.
        let verdict = match finding.verdict {
            Verdict::Unchanged if !is_within_margin => Verdict::Inconclusive,
            verdict => verdict,
        };
        Self {
            name: name.into(),
            verdict: Status::Compared(verdict),
            change_percent: Some(best.change_percent),
            interval_percent: best.interval_percent,
            base_ns: Some(ns_per_ms * best.base_ms),
            new_ns: Some(ns_per_ms * best.new_ms),
            failed: finding.verdict == Verdict::Regressed
                && look.fail_above_percent.is_some_and(|limit| best.change_percent >= limit),
            drift_corrected: finding.corrected.is_some(),
            rounds: sides[0].count(),
            may_be_layout: has_changed && rows::may_be_layout(&measurement, &rows),
            is_settled: is_within_margin || has_changed && is_known(SETTLED_WIDTH),
            is_suspect: match finding.verdict {
                Verdict::Regressed => !is_known(2.0 * SETTLED_WIDTH),
                Verdict::Inconclusive => finding.is_suspect,
                Verdict::Improved | Verdict::Unchanged => false,
            },
            rows: rows.iter().filter(|_| has_changed).map(row).collect(),
        }
    }

    /// `None` for a benchmark that has not been run.
    pub(super) fn chart(&self, [base, new]: &[Rounds; 2]) -> Option<Chart> {
        let (whole_ns, sides) = (self.new_ns?, [if base.count() > 0 { base } else { new }, new]);
        let Iteration { measurement, profiles, .. } = per_iteration(sides);
        let changes =
            self.rows.iter().filter_map(|row| Some((&*row.name, [row.base_ns?, row.new_ns]))).collect();
        let profiles = profiles.each_ref().map(slice::from_ref);
        let graph = Differential::of(profiles, sides.map(Rounds::count), &measurement.matching, &changes);
        let runs = [base, new].map(|side| side.rounds.iter().map(|round| round.ns).collect());
        let mut chart = Chart::new(self.name.clone(), &Unit::Milliseconds, runs);
        chart.is_notable = !self.rows.is_empty();
        let ns_per_ms =
            whole_ns / graph.ms.iter().map(|[width, _]| width).sum::<f64>().max(f64::MIN_POSITIVE);
        chart.add_flame_graph(&graph.tree, graph.ms.iter().map(|ms| ms.map(|ms| ms * ns_per_ms)));
        Some(chart)
    }
}

/// Whether the interval is at most `width` times the change, and lies on one side of the limit.
fn is_known(finding: &Finding, look: Look, width: f64) -> bool {
    let best = finding.best();
    let holds_limit = look
        .fail_above_percent
        .zip(best.interval_percent)
        .is_some_and(|(limit, [low, high])| low < limit && limit < high);
    best.width() <= width * best.change_percent.abs() && !holds_limit
}

struct Iteration {
    measurement: Measurement,
    profiles: [Profile; 2],
    /// The nanoseconds of one iteration for each millisecond of the study.
    ns_per_ms: f64,
    /// Whether shares follow the clock.
    corrects_drift: bool,
}

/// The study keeps the size of the sampled times, so that it still tells how much is the luck of sampling.
fn per_iteration(sides: [&Rounds; 2]) -> Iteration {
    let all = || sides.iter().flat_map(|side| &side.rounds);
    // Other programs take the CPU from some rounds, but a benchmark's own waits and threads are in all of them.
    let busy_share = |only_loop| {
        let share = |round: &Round| {
            round.cpu_ns(only_loop) as f64 / (round.span.end - round.span.start).max(1) as f64
        };
        sides.map(|side| {
            let mut shares: Vec<f64> = side.rounds.iter().map(share).collect();
            shares.sort_by(|a, b| b.total_cmp(a));
            shares.get(shares.len() / 6).copied().unwrap_or(0.0)
        })
    };
    // Otherwise the benchmark waits or has other threads, and CPU time is not what the harness measures.
    let usual = if sides.iter().any(|side| side.runs_scripts()) { ONE_BUSY_SCRIPT } else { ONE_BUSY_THREAD };
    let [base, new] = busy_share(true);
    let is_one_thread = usual.contains(&base) && usual.contains(&new) && (base - new).abs() < NEW_WAIT;
    let waits = !is_one_thread && busy_share(false).iter().any(|&share| share < 1.0);
    let profiles: [Profile; 2] = sides.map(|side| {
        let mut profile = side.profile("", is_one_thread, waits);
        hide_interpreter(&mut profile);
        fold_inlined_library_code(&mut profile);
        profile
    });
    let runs = profiles.each_ref().map(|profile| vec![runs::runs(profile)]);
    let mut measurement = measure(profiles.each_ref().map(slice::from_ref), &runs);
    let study = &mut measurement.study;
    let sampled_ms: f64 = all().map(|round| ms(round.cpu_ns(is_one_thread)).max(study.interval_ms)).sum();
    let ns_per_ms = all().map(|round| round.ns).sum::<f64>() / sampled_ms;
    study.cpu_ms = sides.map(|side| side.rounds.iter().map(|round| round.ns / ns_per_ms).collect());
    study.design = Design::Interleaved;
    scale_to_totals(study);
    Iteration { measurement, profiles, ns_per_ms, corrects_drift: is_one_thread }
}
