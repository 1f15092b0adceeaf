//! Runs the user's command once on each side, and finds the programs with benchmarks that it starts.
//!
//! The command builds as usual. A known harness is noted and made to exit before it begins, and is then asked for its
//! benchmarks by itself. Any other program runs, and is known afterwards by the results that it has printed.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use forkprof_recorder::Pid;
use forkprof_recorder::live::{self, Exec, Signals, Tracer};
use forkprof_reporter::plain;
use indicatif::ProgressBar;

use super::checkout::leave_repository;
use super::harnesses::{self, Harness, Lines};
use super::program::Program;
use super::restart::prepend;
use super::trees::Trees;
use crate::comparing::capture::{Capture, end_of, shell};
use crate::comparing::{Side, Stop, go_lines};

const ALIGN_RUST: &str = "-Cllvm-args=-align-all-functions=6 -Cllvm-args=-align-all-nofallthru-blocks=5";
const ALIGN_C: &str = "-falign-functions=64 -falign-loops=32";

pub struct Discovery<'a> {
    pub signals: &'a Signals,
    pub progress: &'a ProgressBar,
    pub scratch: &'a Path,
    pub trees: &'a Trees,
    pub command: &'a [OsString],
    pub setup: Option<&'a OsStr>,
    pub aligns: bool,
}

impl Discovery<'_> {
    /// By side.
    pub fn run(self) -> Result<[Vec<Program>; 2], Stop> {
        let mut programs = [Vec::new(), Vec::new()];
        for side in self.trees.sides() {
            self.progress.set_message(format!("Building the {} side", side.name()));
            let output;
            (programs[side as usize], output) = self.find(side, &programs[Side::New as usize])?;
            if side == Side::New && programs[side as usize].is_empty() {
                return Err(Stop::bad_input(format!(
                    "the command ran no benchmarks of criterion, divan, `go test -bench`, Google Benchmark or \
                     pytest-benchmark, and printed no line like `BenchmarkName 100 1234 ns/op`; check it and its filters, \
                     or use `forkprof compare` for a command with a fixed amount of work{}",
                    end_of(&output)
                )));
            }
        }
        programs[Side::Base as usize]
            .iter()
            .try_for_each(|program| self.trees.check_base_file(&program.exec.path))?;
        Ok(programs)
    }

    /// Also gives what the command has printed.
    fn find(&self, side: Side, new: &[Program]) -> Result<(Vec<Program>, String), Stop> {
        let place = match side {
            Side::New => "the working tree".to_owned(),
            Side::Base => format!("the base, {}", self.trees.folder(side).display()),
        };
        if let Some(line) = self.setup {
            let mut command = self.in_tree(side, shell(&self.for_side(side, line)), new)?;
            let capture = Capture::of(&mut command)?;
            let describe =
                |status| format!("--setup failed with status {status} in {place}; mend it, or the build");
            capture.finish(live::run_aside(self.signals, command, None)?, describe)?;
        }
        let mut words = self.command.iter().map(|word| self.for_side(side, word));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words);
        let mut command = self.in_tree(side, command, new)?;
        let capture = Capture::of(&mut command)?;
        let copies = self.scratch.join(side.name());
        let mut finder =
            Finder { capture: &capture, copies: &copies, progress: self.progress, found: Found::default() };
        let fix = match side {
            Side::New => "it must succeed by itself first",
            Side::Base => "that folder has only what git tracks, and --setup can prepare the rest",
        };
        let outcome = live::run_aside(self.signals, command, Some(&mut finder));
        let outcome = outcome
            .map_err(|error| Stop::bad_input(format!("{} (in {place}; {fix})", plain(&error.to_string()))))?;
        let mut output = capture
            .finish(outcome, |status| format!("the command failed with status {status} in {place}; {fix}"))?;

        let Found { known, printers, command, .. } = finder.found;
        let mut programs = Vec::new();
        for (harness, exec) in known {
            programs.push(self.list(side, harness, exec, &mut output)?);
        }
        let printed: HashSet<String> = go_lines::in_output(&capture.text_from(0).unwrap_or_default())
            .map(|(_, line)| line.name.into())
            .collect();
        if !printed.is_empty() {
            let alone = printers.into_iter().map(|exec| self.list(side, &Lines, exec, &mut output));
            // In a pipeline, the program that passes the lines on may be taken for the one that made them.
            match alone.collect::<Result<Vec<_>, _>>() {
                Ok(alone)
                    if alone
                        .iter()
                        .flat_map(|program| program.benchmarks.clone())
                        .collect::<HashSet<_>>()
                        == printed =>
                {
                    programs.extend(alone)
                }
                Err(Stop::Interrupted(interruption)) => return Err(Stop::Interrupted(interruption)),
                _ => programs
                    .extend(command.map(|exec| self.list(side, &Lines, exec, &mut output)).transpose()?),
            }
        }
        programs.retain(|program| !program.benchmarks.is_empty());
        Ok((programs, output))
    }

    fn list(
        &self,
        side: Side,
        harness: &'static dyn Harness,
        exec: Exec,
        printed: &mut String,
    ) -> Result<Program, Stop> {
        let scratch = harnesses::scratch_in(self.scratch)?;
        let mut command = harness.to_list(&exec, scratch.path()).map_err(harnesses::cannot_prepare)?;
        let (capture, label) = (Capture::of(&mut command)?, harness.label(&exec, self.trees.root_of(side)));
        let describe = |status| {
            format!(
                "{label} failed with status {status} on the {} side, when asked for its benchmarks",
                side.name()
            )
        };
        let output = capture.finish(live::run_aside(self.signals, command, None)?, describe)?;
        let (mut benchmarks, mut seen) = (harness.listed(&output, scratch.path()), HashSet::new());
        benchmarks.retain(|name| seen.insert(name.clone()));
        log::info!(
            "{} has {} benchmarks of {}: {benchmarks:?}",
            exec.path.display(),
            benchmarks.len(),
            harness.name()
        );
        printed.push_str(&output);
        Ok(Program { harness, label, exec, benchmarks })
    }

    fn for_side(&self, side: Side, text: &OsStr) -> OsString {
        if side == Side::Base { self.trees.for_base(text) } else { text.to_owned() }
    }

    /// Gives the command its side's folder and environment.
    fn in_tree(&self, side: Side, mut command: Command, new: &[Program]) -> Result<Command, Stop> {
        let folder = self.trees.folder(side);
        command
            .current_dir(&folder)
            .envs(std::env::vars_os().map(|(name, value)| (name, self.for_side(side, &value))));
        command.env("PWD", &folder);
        let is_set = |name| std::env::var_os(name).is_some();
        // Without debug info, Rust's functions have no files or lines.
        let manifests = self
            .trees
            .folder(Side::New)
            .ancestors()
            .filter_map(|folder| fs::read_to_string(folder.join("Cargo.toml")).ok())
            .collect::<String>();
        if !asks_for_debug_info(&manifests)
            && !is_set("CARGO_PROFILE_BENCH_DEBUG")
            && !is_set("CARGO_PROFILE_RELEASE_DEBUG")
        {
            command.env("CARGO_PROFILE_BENCH_DEBUG", "1").env("CARGO_PROFILE_BENCH_STRIP", "false");
        }
        if self.aligns {
            // The second is added to the flags in cargo's configuration, which the first would replace.
            prepend(
                &mut command,
                if is_set("RUSTFLAGS") { "RUSTFLAGS" } else { "CARGO_BUILD_RUSTFLAGS" },
                ALIGN_RUST.as_ref(),
                " ",
            );
            for name in ["CFLAGS", "CXXFLAGS"] {
                prepend(&mut command, name, ALIGN_C.as_ref(), " ");
            }
        }
        if side == Side::Base {
            leave_repository(&mut command);
            let root = self.trees.root_of(side);
            // In a folder that all projects share, one side's build would replace the other's.
            let is_shared = |program: &Program| {
                let path = &program.exec.path;
                !path.starts_with(&self.trees.root)
                    && path.parent().is_some_and(|folder| folder.ends_with("deps"))
            };
            if new.iter().any(is_shared) {
                command
                    .env("CARGO_TARGET_DIR", root.join("target"))
                    .env("CARGO_BUILD_BUILD_DIR", root.join("target"));
            }
            let python = self.scratch.join("redirect");
            let write = |()| fs::write(python.join("sitecustomize.py"), include_str!("redirect.py"));
            fs::create_dir_all(&python).and_then(write).map_err(harnesses::cannot_prepare)?;
            prepend(
                command.env("FORKPROF_ROOT", &self.trees.root).env("FORKPROF_BASE", root),
                "PYTHONPATH",
                python.as_ref(),
                ":",
            );
        }
        Ok(command)
    }
}

fn asks_for_debug_info(manifest: &str) -> bool {
    let tables = manifest
        .split("\n[")
        .filter(|table| table.starts_with("profile.bench]") || table.starts_with("profile.release]"));
    let mut settings = tables.flat_map(str::lines).filter_map(|line| line.split_once('='));
    settings
        .any(|(name, value)| name.trim() == "debug" && !["false", "0", "\"none\""].contains(&value.trim()))
}

#[derive(Default)]
struct Found {
    command: Option<Exec>,
    known: Vec<(&'static dyn Harness, Exec)>,
    /// The other programs that were the first to exit after results had been printed.
    printers: Vec<Exec>,
    running: HashMap<Pid, Exec>,
    /// How much of the output has been searched for results.
    searched: u64,
    /// Whether a file, by its inode and the time of its last change, holds a text.
    contents: HashMap<(u64, i64, i64, &'static str), bool>,
}

struct Finder<'a> {
    capture: &'a Capture,
    copies: &'a Path,
    progress: &'a ProgressBar,
    found: Found,
}

impl Tracer for Finder<'_> {
    fn admits(&mut self, mut exec: Exec) -> bool {
        self.progress.tick();
        let (found, file) = (&mut self.found, format!("/proc/{}/exe", exec.pid));
        found.command.get_or_insert_with(|| exec.clone());
        let mut bytes = None;
        let mut holds = |text: &'static str| {
            let Ok(state) = fs::metadata(&file) else { return false };
            *found.contents.entry((state.ino(), state.ctime(), state.ctime_nsec(), text)).or_insert_with(
                || {
                    memchr::memmem::find(
                        bytes.get_or_insert_with(|| fs::read(&file).unwrap_or_default()),
                        text.as_bytes(),
                    )
                    .is_some()
                },
            )
        };
        let Some(harness) =
            harnesses::KNOWN.into_iter().find(|harness| harness.recognises(&exec, &mut holds))
        else {
            found.running.insert(exec.pid, exec);
            return true;
        };
        let copy =
            self.copies.join(found.known.len().to_string()).join(exec.path.file_name().unwrap_or_default());
        if harness.is_deleted()
            && copy.parent().map(fs::create_dir_all).is_some()
            && fs::copy(&file, &copy).is_ok()
        {
            exec.path = copy;
        }
        found.known.push((harness, exec));
        false
    }

    fn note_exit(&mut self, pid: Pid) {
        let Some(exec) = self.found.running.remove(&pid) else { return };
        let start = std::mem::replace(&mut self.found.searched, self.capture.size());
        if go_lines::in_output(&self.capture.text_from(start).unwrap_or_default()).next().is_some() {
            self.found.printers.push(exec);
        }
    }
}
