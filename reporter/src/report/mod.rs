//! What is slow: one profile as a table or a tree.

mod code;
mod commands;
mod elapsed;
mod processes;
mod suites;
#[cfg(test)]
mod tests;
mod text;
mod tracks;
mod trees;

use std::collections::BTreeMap;

use serde::Serialize;

pub(crate) use self::code::Charger;
use crate::select::{NotFound, Selection};
use crate::text::{Table, Terminal, ms};

#[derive(Debug, Clone, PartialEq)]
pub enum View {
    Function,
    Program,
    Command,
    Process,
    Thread,
    Library,
    Line,
    Region,
    Test,
    Tree,
    /// The callers of the function with this name, or with this in its name.
    Callers(String),
}

/// Serialises as the output of `report --json`.
#[derive(Debug, Serialize)]
pub struct Report {
    schema: u32,
    name: String,
    view: &'static str,
    /// Which time the rows hold: `cpu`, `off-cpu` or `wall`.
    time: &'static str,
    /// Of `total` here, and of `self` and `total` in the rows: `ms`, or the name of an event.
    unit: String,
    total: f64,
    #[serde(flatten)]
    elapsed: Option<elapsed::Elapsed>,
    cpu_ms: f64,
    off_cpu_ms: f64,
    lost_samples: u64,
    stack_share: f64,
    truncated_share: f64,
    unnamed_share: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    outside_ms: Option<f64>,
    notes: Vec<String>,
    rows: Vec<Row>,
    #[serde(skip)]
    layout: text::Layout,
}

#[derive(Debug, Default, Serialize)]
struct Row {
    name: String,
    self_ms: f64,
    total_ms: f64,
    #[serde(rename = "self")]
    own: f64,
    total: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    library: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    program: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    runs: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    forks: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wall_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hottest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    depth: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    start_ms: Option<f64>,
    /// The part of the self time that was spent waiting, by kind.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    waits: BTreeMap<&'static str, f64>,
    #[serde(flatten)]
    split: Split,
}

/// The parts of a test's time.
#[derive(Debug, Default, Serialize)]
struct Split {
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    programs_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waits_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fixtures_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl Row {
    fn new(name: impl Into<String>, self_ns: u64, total_ns: u64) -> Self {
        Self { name: name.into(), self_ms: ms(self_ns), total_ms: ms(total_ns), ..Self::default() }
    }
}

/// How many rows to keep.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limit {
    All,
    Top(usize),
    /// As many as a person takes in at a glance.
    Screenful,
}

const SCREENFUL_ROWS: usize = 25;
const UNSYMBOLICATED: &str = "This profile has addresses in place of names. Have samply add them with `samply record \
                              --presymbolicate`, or open the profile with `samply load` and save it from the viewer.";

impl Report {
    pub fn new(selection: &Selection, view: View, limit: Limit) -> Result<Self, NotFound> {
        let recording = selection.profile.meta.recording.as_ref();
        let mut notes = recording.map(|recording| recording.notes.clone()).unwrap_or_default();
        let mut outside_ms = None;
        let ranked = |rows| rank(rows, limit);
        let (name, (mut rows, hidden)) = match &view {
            View::Function => ("function", ranked(code::by_function(selection))),
            View::Library => ("library", ranked(code::by_library(selection))),
            View::Line => ("line", ranked(code::by_line(selection))),
            View::Program => ("program", ranked(tracks::by_program(selection))),
            View::Thread => ("thread", ranked(tracks::by_thread(selection))),
            View::Region => ("region", ranked(tracks::by_region(selection))),
            View::Command => ("command", ranked(commands::by_command(selection))),
            View::Process => ("process", processes::tree(selection, limit)),
            View::Test => {
                let tests = suites::by_test(selection);
                outside_ms = Some(ms(tests.outside_ns));
                notes.extend(tests.notes);
                ("test", ranked(tests.rows))
            }
            View::Tree => ("tree", trees::callees(selection, limit)),
            View::Callers(function) => ("callers", trees::callers(selection, function, limit)?),
        };
        let is_wall = selection.filter.time.is_wall();
        notes.extend(is_wall.then(|| elapsed::note(selection)).flatten());
        notes.extend(selection.profile.meta.is_unsymbolicated.then(|| UNSYMBOLICATED.to_owned()));
        let (coverage, unit) = (&selection.coverage, selection.unit());
        for row in &mut rows {
            (row.own, row.total) = (unit.number(row.self_ms), unit.number(row.total_ms));
        }
        Ok(Self {
            schema: 1,
            name: selection.profile.meta.name.clone(),
            view: name,
            time: selection.filter.time.name(),
            unit: unit.name().into(),
            total: unit.number(ms(selection.total_ns())),
            elapsed: is_wall.then(|| elapsed::Elapsed::of(selection)),
            cpu_ms: ms(coverage.cpu_ns),
            off_cpu_ms: ms(selection.off_cpu_ns),
            lost_samples: recording.map_or(0, |recording| recording.lost_samples),
            stack_share: coverage.stack_share(),
            truncated_share: coverage.truncated_share(),
            unnamed_share: coverage.unnamed_share(),
            outside_ms,
            notes,
            rows,
            layout: text::Layout {
                view,
                filter: selection.filter.clone(),
                hidden,
                whole_ms: ms(selection.total_ns()),
                description: selection.describe(),
                unit,
                clock: selection.clock(),
            },
        })
    }

    pub fn to_text(&self, terminal: Terminal) -> String {
        text::document(self).to_text(terminal)
    }

    pub fn to_markdown(&self) -> String {
        text::markdown(self)
    }

    /// Each test's name with its main reason, or else its hottest function.
    pub(crate) fn reasons(self) -> impl Iterator<Item = (String, String)> {
        self.rows.into_iter().filter_map(|row| Some((row.name, row.split.reason.or(row.hottest)?)))
    }

    /// The share of the time that is outside any test, with `View::Test`.
    pub(crate) fn outside_share(&self) -> f64 {
        self.outside_ms.map_or(1.0, |outside_ms| outside_ms / self.layout.whole_ms)
    }

    /// Keeps the first `count` rows that are neither labels nor the kernel's, if any of those has this share of the time.
    pub(crate) fn keep_user_code(&mut self, count: usize, least_share: f64) {
        self.rows.retain(|row| !row.name.starts_with('[') && row.library.as_deref() != Some("vmlinux"));
        let is_notable =
            self.rows.first().is_some_and(|row| row.self_ms >= least_share * self.layout.whole_ms);
        self.rows.truncate(if is_notable { count } else { 0 });
    }

    /// The rows that have time of their own, if there are any.
    pub(crate) fn into_table(mut self) -> Option<Table> {
        self.rows.retain(|row| row.self_ms > 0.0);
        self.rows
            .iter_mut()
            .for_each(|row| row.split = Split { reason: row.split.reason.take(), ..Split::default() });
        (!self.rows.is_empty()).then(|| text::table(&self))
    }
}

/// Also returns the number of rows left out.
fn rank(mut rows: Vec<Row>, limit: Limit) -> (Vec<Row>, usize) {
    rows.sort_by(|a, b| {
        let by_time = b.self_ms.total_cmp(&a.self_ms).then(b.total_ms.total_cmp(&a.total_ms));
        by_time.then_with(|| a.name.cmp(&b.name))
    });
    let all = rows.len();
    rows.truncate(match limit {
        Limit::All => all,
        Limit::Top(count) => count,
        Limit::Screenful => SCREENFUL_ROWS,
    });
    let hidden = all - rows.len();
    (rows, hidden)
}
