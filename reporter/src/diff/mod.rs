//! What got slower: two sets of runs, compared.

pub(crate) mod analysis;
pub(crate) mod flame;
pub(crate) mod harnesses;
mod markdown;
pub(crate) mod matching;
pub(crate) mod measure;
pub(crate) mod origins;
pub(crate) mod rows;
pub(crate) mod runs;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod units;
mod waits;
mod warnings;

use std::io::{self, Write};

use forkprof_profile::model::Profile;
use serde::Serialize;

pub use self::analysis::Verdict;
use self::analysis::{ALPHA, Change, Design, Rules};
use self::matching::Matching;
use self::measure::measure;
use self::rows::Row;
pub use self::units::{Incomparable, bring_to_one_unit};
use crate::page;
use crate::text::{Block, Terminal, Unit};

/// The profiles of one version, whose iterations are its runs.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    /// A command or a path.
    pub name: &'a str,
    /// At least one, in the order in which they were recorded.
    pub profiles: &'a [Profile],
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Settings {
    pub fail_above_percent: Option<f64>,
    pub time: Time,
    /// Whether the commands have printed counts of iterations, and those differ.
    pub iterations_differ: bool,
}

/// What a verdict is on.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Time {
    #[default]
    Cpu,
    Wall,
}

/// Serialises as the output of `diff --json`.
#[derive(Serialize)]
pub struct Comparison<'a> {
    schema: u32,
    pub verdict: Verdict,
    time: Time,
    /// `ms`, or the event whose counts are compared.
    unit: String,
    /// How many of that unit one of the `_ms` figures of `cpu` and the rows stands for.
    units_per_ms: f64,
    /// Of that time. The verdict and the gate go by this.
    change_percent: f64,
    interval_percent: Option<[f64; 2]>,
    confidence: f64,
    drift_corrected: bool,
    fail_above_percent: Option<f64>,
    /// Whether the slowdown is significant and reaches the threshold.
    pub failed: bool,
    runs_needed: Option<usize>,
    interleaved: bool,
    base: Summary<'a>,
    new: Summary<'a>,
    cpu: Change,
    wall: Change,
    /// Reasons to doubt the result.
    pub warnings: Vec<String>,
    rows: Vec<Row>,
    /// Whether the command itself failed in any run.
    #[serde(skip)]
    pub has_failed_run: bool,
    #[serde(skip)]
    basis: Basis<'a>,
}

#[derive(Serialize)]
struct Summary<'a> {
    name: &'a str,
    runs: usize,
}

/// What the text and the flame graph need beyond the JSON.
struct Basis<'a> {
    sides: [&'a [Profile]; 2],
    matching: Matching,
    unit: Unit,
    /// Each run's figure, of the time that the verdict is on.
    runs_ms: [Vec<f64>; 2],
    corrected: Option<Change>,
    ambiguous: bool,
    margin_percent: f64,
    is_same: bool,
    is_brief: bool,
    is_timed_harness: bool,
    may_be_layout: bool,
}

impl<'a> Comparison<'a> {
    /// # Panics
    /// If a side has no profile.
    pub fn new(base: Side<'a>, new: Side<'a>, settings: Settings) -> Self {
        let (sides, Settings { fail_above_percent, time, iterations_differ }) =
            ([base.profiles, new.profiles], settings);
        let runs = sides.map(|profiles| profiles.iter().map(runs::runs).collect::<Vec<_>>());
        let counted = base.profiles[0].counted();
        // Counts do not follow the machine's speed.
        let rules = Rules {
            corrects_drift: counted.is_none(),
            ..Rules::new(fail_above_percent.map(|percent| percent / 100.0))
        };
        let mut measurement = measure(sides, &runs);
        let mut finding = analysis::analyse(&measurement.study, rules);
        let cpu = finding.cpu;
        if time == Time::Wall {
            let with_waits = sides.map(|profiles| profiles.iter().map(waits::as_work).collect::<Vec<_>>());
            measurement = measure([&with_waits[0], &with_waits[1]], &runs);
            measurement.study.cpu_ms.clone_from(&measurement.study.wall_ms);
            // Waits do not follow the machine's speed, so they cannot be set against the functions.
            finding = analysis::analyse(&measurement.study, Rules { corrects_drift: false, ..rules });
        }
        let is_same = base.profiles == new.profiles;
        if is_same {
            (finding.verdict, finding.runs_needed) = (Verdict::Unchanged, None);
        }
        let mut warnings = warnings::of(sides, &runs);
        let is_timed_harness =
            !is_same && (iterations_differ || sides.into_iter().flatten().any(harnesses::runs_for_a_time));
        if is_timed_harness {
            warnings.push(warnings::TIMED_HARNESS.into());
            finding.runs_needed = None;
            if finding.verdict != Verdict::Regressed {
                finding.verdict = Verdict::Inconclusive;
            }
        }
        let (rows, study) = (rows::of(&measurement, &finding), &measurement.study);
        let best = finding.best();
        let unit = match counted.filter(|_| time == Time::Cpu) {
            Some(counted) => Unit::Events(counted.clone()),
            None => Unit::for_times_up_to(cpu.base_ms.max(finding.wall.base_ms)),
        };
        let reaches = |threshold| finding.verdict == Verdict::Regressed && best.change_percent >= threshold;
        Self {
            schema: 1,
            verdict: finding.verdict,
            time,
            unit: unit.name().into(),
            units_per_ms: counted.map_or(1.0, |counted| 1e6 / counted.ns_per_event),
            change_percent: best.change_percent,
            interval_percent: best.interval_percent,
            confidence: 1.0 - ALPHA,
            drift_corrected: finding.corrected.is_some(),
            fail_above_percent,
            failed: fail_above_percent.is_some_and(reaches),
            runs_needed: finding.runs_needed,
            interleaved: study.design == Design::Interleaved,
            base: Summary { name: base.name, runs: study.cpu_ms[0].len() },
            new: Summary { name: new.name, runs: study.cpu_ms[1].len() },
            cpu,
            wall: finding.wall,
            warnings,
            has_failed_run: runs.iter().flatten().flatten().any(|run| run.failed),
            basis: Basis {
                sides,
                unit,
                runs_ms: study.cpu_ms.clone(),
                is_brief: measurement.is_brief,
                may_be_layout: rows::may_be_layout(&measurement, &rows),
                matching: measurement.matching,
                corrected: finding.corrected,
                ambiguous: finding.ambiguous,
                margin_percent: finding.margin_percent,
                is_same,
                is_timed_harness,
            },
            rows,
        }
    }

    /// Leaves out the warnings, which belong on standard error.
    pub fn to_text(&self, terminal: Terminal) -> String {
        text::document(self).to_text(terminal)
    }

    pub fn to_markdown(&self) -> String {
        markdown::render(self)
    }

    /// Draws a differential flame graph.
    pub fn write_svg(&self, out: impl Write) -> io::Result<()> {
        let title = text::headline(self);
        self.differential().write_svg(&title, &self.basis.unit, out)
    }

    /// One page with the verdict, each run's time and that graph.
    pub fn write_html(&self, out: impl Write) -> io::Result<()> {
        let (mut document, unit) = (text::document(self), &self.basis.unit);
        document.add(self.warnings.iter().map(|warning| Block::plain(format!("Warning: {warning}"))));
        let per_ms = if unit.is_time() { 1e6 } else { self.units_per_ms };
        let runs = self.basis.runs_ms.each_ref().map(|runs| runs.iter().map(|ms| ms * per_ms).collect());
        let differential = self.differential();
        let quantity = if self.time == Time::Wall { "Wall time" } else { unit.quantity() };
        let mut chart = page::Chart::new(format!("{quantity} of each run"), unit, runs);
        chart.add_flame_graph(&differential.tree, differential.ms.iter().map(|ms| ms.map(|ms| ms * per_ms)));
        page::write_charts(&text::headline(self), &document, &[chart], out)
    }

    fn differential(&self) -> flame::Differential<'_> {
        let changes = self.rows.iter().map(|row| (&*row.name, [row.base_ms, row.new_ms])).collect();
        flame::Differential::of(
            self.basis.sides,
            [self.base.runs, self.new.runs],
            &self.basis.matching,
            &changes,
        )
    }
}
