//! How each benchmark harness is recognised, asked for its benchmarks, and made to run one for a moment.

mod criterion;
mod divan;
mod go;
mod google;
mod lines;
mod pytest;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use forkprof_recorder::live::Exec;
use nix::time::ClockId;
use tempfile::TempDir;

use crate::comparing::Stop;
pub use lines::Lines;

pub const KNOWN: [&dyn Harness; 5] =
    [&go::Go, &pytest::Pytest, &criterion::Criterion, &divan::Divan, &google::Google];

/// How long one run measures for. The shorter the runs, the more alike the machine is for the two of a round.
const SECONDS: f64 = 0.1;

pub struct Output {
    pub text: String,
    /// When each line came, for a harness that needs a terminal.
    pub line_times: Vec<u64>,
}

#[derive(Clone)]
pub struct Timing {
    pub name: String,
    /// For one iteration.
    pub ns: f64,
    /// When it ran, by [`now`], if the run had other benchmarks too.
    pub span: Option<Range<u64>>,
}

/// Each command has an empty folder, `scratch`, for its files.
pub trait Harness: Sync {
    fn name(&self) -> &'static str;
    /// `holds` tells whether the program's file holds a text.
    fn recognises(&self, exec: &Exec, holds: &mut dyn FnMut(&'static str) -> bool) -> bool;
    /// It keeps the user's filters.
    fn to_list(&self, exec: &Exec, scratch: &Path) -> io::Result<Command>;
    fn listed(&self, output: &str, scratch: &Path) -> Vec<String>;
    /// It must leave the user's saved results alone.
    fn to_run(&self, exec: &Exec, names: &[&str], scratch: &Path) -> io::Result<Command>;
    fn timings(&self, names: &[&str], output: &Output, scratch: &Path) -> Vec<Timing>;

    /// What tells this program from the command's others. `root` is that of its side.
    fn label(&self, exec: &Exec, _root: &Path) -> String {
        let name = exec.path.file_name().unwrap_or_default().to_string_lossy();
        forkprof_reporter::without_cargo_hash(&name).into()
    }

    /// The name for the user, among `all` those of the program.
    fn shown_name<'a>(&self, name: &'a str, _all: &[String]) -> &'a str {
        name
    }

    /// How many benchmarks one run is to have.
    fn batch_size(&self) -> usize {
        1
    }

    /// Samples a second. A few seconds at this rate show a change of 5% in one function.
    fn rate(&self) -> u32 {
        5000
    }

    /// Whether the command removes the program once it has run.
    fn is_deleted(&self) -> bool {
        false
    }

    fn needs_terminal(&self) -> bool {
        false
    }
}

/// In nanoseconds, on the clock that Python calls `monotonic`.
pub fn now() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

pub fn scratch_in(folder: &Path) -> Result<TempDir, Stop> {
    tempfile::tempdir_in(folder).map_err(cannot_prepare)
}

pub fn cannot_prepare(error: io::Error) -> Stop {
    Stop::bad_input(format!("cannot prepare a run: {error}; check TMPDIR"))
}

/// A regular expression for just this text, in the dialects of Rust, Go and POSIX alike.
fn literally(text: &str) -> String {
    let escape = |character: char| {
        if "\\.+*?()|[{^$".contains(character) { format!("\\{character}") } else { character.into() }
    };
    text.chars().map(escape).collect()
}

fn folder_label(exec: &Exec, root: &Path) -> String {
    Path::new(".").join(exec.folder.strip_prefix(root).unwrap_or(&exec.folder)).display().to_string()
}

fn read_json(path: &Path) -> serde_json::Value {
    std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}
