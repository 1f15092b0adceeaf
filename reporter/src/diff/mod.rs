//! What got slower: two sets of runs, compared.

mod analysis;
mod flame;
mod markdown;
mod matching;
mod measure;
mod runs;
#[cfg(test)]
mod tests;
mod text;
mod warnings;

use std::io::{self, Write};

use forkprof_profile::model::Profile;
use serde::Serialize;

pub use self::analysis::Verdict;
use self::analysis::{ALPHA, Change, Design, NEGLIGIBLE};
use self::matching::Matching;
use self::measure::{POOL_NAME, TestedFunction};
use crate::text::Terminal;

/// A new or removed function gets a row if it has this share of the change that it was counted in, and its caller
/// keeps one if this share is its own. Both only keep the table short: no verdict depends on them.
const LEAST_ONE_SIDED_SHARE: f64 = 0.05;
const LEAST_CALLER_SHARE: f64 = 0.25;

/// The profiles of one version, whose iterations are its runs.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    /// A command or a path.
    pub name: &'a str,
    /// At least one, in the order in which they were recorded.
    pub profiles: &'a [Profile],
}

/// Serialises as the output of `diff --json`.
#[derive(Serialize)]
pub struct Comparison<'a> {
    schema: u32,
    pub verdict: Verdict,
    /// Of the CPU time. The verdict and the gate go by this.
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

#[derive(Debug, Serialize)]
struct Row {
    name: String,
    base_ms: f64,
    new_ms: f64,
    change_ms: f64,
    interval_ms: Option<[f64; 2]>,
    percent_of_whole: f64,
}

/// What the text and the flame graph need beyond the JSON.
struct Basis<'a> {
    sides: [&'a [Profile]; 2],
    matching: Matching,
    corrected: Option<Change>,
    ambiguous: bool,
    margin_percent: f64,
    is_same: bool,
    is_brief: bool,
}

impl<'a> Comparison<'a> {
    /// # Panics
    /// If a side has no profile.
    pub fn new(base: Side<'a>, new: Side<'a>, fail_above_percent: Option<f64>) -> Self {
        let sides = [base.profiles, new.profiles];
        let runs = sides.map(|profiles| profiles.iter().map(runs::runs).collect::<Vec<_>>());
        let matching = Matching::of(sides);
        let measure::Measurement { study, tested, is_brief } = measure::measure(sides, &runs, &matching);
        let mut finding = analysis::analyse(&study, fail_above_percent.map(|percent| percent / 100.0));
        let is_same = base.profiles == new.profiles;
        if is_same {
            (finding.verdict, finding.runs_needed) = (Verdict::Unchanged, None);
        }
        let mut rows = Vec::new();
        for (function, change) in finding.functions.iter().filter(|_| !is_brief) {
            rows.extend(rows_of(&tested[*function], change, &matching.names, finding.cpu.base_ms));
        }
        let mut rows = merge_namesakes(rows);
        rows.sort_by(|a, b| b.change_ms.total_cmp(&a.change_ms));
        let best = finding.corrected.unwrap_or(finding.cpu);
        let reaches = |threshold| finding.verdict == Verdict::Regressed && best.change_percent >= threshold;
        Self {
            schema: 1,
            verdict: finding.verdict,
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
            cpu: finding.cpu,
            wall: finding.wall,
            warnings: warnings::of(sides, &runs),
            rows,
            has_failed_run: runs.iter().flatten().flatten().any(|run| run.failed),
            basis: Basis {
                sides,
                matching,
                corrected: finding.corrected,
                ambiguous: finding.ambiguous,
                margin_percent: finding.margin_percent,
                is_same,
                is_brief,
            },
        }
    }

    /// Leaves out the warnings, which belong on standard error.
    pub fn to_text(&self, terminal: Terminal) -> String {
        text::render(self, terminal)
    }

    pub fn to_markdown(&self) -> String {
        markdown::render(self)
    }

    /// Draws a differential flame graph.
    pub fn write_svg(&self, out: impl Write) -> io::Result<()> {
        flame::write(self, out)
    }
}

/// A changed function's row, and one for each new or removed function that was counted with it.
fn rows_of(tested: &TestedFunction, change: &Change, names: &[String], whole_ms: f64) -> Vec<Row> {
    let row = |name: &str, base_ms: f64, new_ms: f64, interval_ms| Row {
        name: name.to_owned(),
        base_ms,
        new_ms,
        change_ms: new_ms - base_ms,
        interval_ms,
        percent_of_whole: if whole_ms > 0.0 { 100.0 * (new_ms - base_ms) / whole_ms } else { 0.0 },
    };
    let least_ms = (LEAST_ONE_SIDED_SHARE * change.ms().abs()).max(NEGLIGIBLE * whole_ms);
    let one_sided = tested.one_sided.iter().filter(|(_, [base, new])| base + new >= least_ms);
    let mut rows: Vec<Row> =
        one_sided.map(|(&name, &[base, new])| row(&names[name], base, new, None)).collect();
    let name = tested.name.map_or(POOL_NAME, |name| &names[name]);
    let base_ms = (change.base_ms - rows.iter().map(|row| row.base_ms).sum::<f64>()).max(0.0);
    let new_ms = (change.new_ms - rows.iter().map(|row| row.new_ms).sum::<f64>()).max(0.0);
    if rows.is_empty() {
        let interval_ms = change.interval_percent.map(|ends| ends.map(|percent| percent / 100.0 * base_ms));
        rows.push(row(name, base_ms, new_ms, interval_ms));
    } else if (new_ms - base_ms).abs() >= LEAST_CALLER_SHARE * change.ms().abs() {
        rows.push(row(name, base_ms, new_ms, None));
    }
    rows
}

/// A new function may be counted with several callers.
fn merge_namesakes(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by(|a, b| a.name.cmp(&b.name));
    rows.dedup_by(|row, kept| {
        if row.name == kept.name {
            kept.base_ms += row.base_ms;
            kept.new_ms += row.new_ms;
            kept.change_ms += row.change_ms;
            kept.percent_of_whole += row.percent_of_whole;
            kept.interval_ms = None;
        }
        row.name == kept.name
    });
    rows
}
