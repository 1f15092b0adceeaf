//! Rust's divan.

use std::io;
use std::path::Path;
use std::process::Command;

use forkprof_recorder::live::Exec;

use super::{Harness, Output, SECONDS, Timing};
use crate::benching::restart::{self, arguments_without, has_argument};

const LIMITS: [&str; 4] = ["--min-time", "--max-time", "--sample-count", "--sample-size"];

pub struct Divan;

impl Harness for Divan {
    fn name(&self) -> &'static str {
        "divan"
    }

    fn recognises(&self, exec: &Exec, holds: &mut dyn FnMut(&'static str) -> bool) -> bool {
        has_argument(exec, |word| word == "--bench") && holds("Timer precision: ") && holds("skip-ext-time")
    }

    /// `--list` would leave out the arguments that a benchmark is run with.
    fn to_list(&self, exec: &Exec, _: &Path) -> io::Result<Command> {
        let mut command = restart::command(exec);
        command
            .args(["--min-time=0", "--sample-count=1", "--sample-size=1"])
            .args(arguments_without(exec, &LIMITS));
        Ok(command)
    }

    fn listed(&self, output: &str, _: &Path) -> Vec<String> {
        table(output).into_iter().map(|timing| timing.name).collect()
    }

    fn to_run(&self, exec: &Exec, names: &[&str], _: &Path) -> io::Result<Command> {
        let mut command = restart::command(exec);
        command.args(["--bench", "--include-ignored", "--exact"]);
        command.args(["min", "max"].map(|end| format!("--{end}-time={}", 1.2 * SECONDS)));
        // A number of threads is no part of the path that filters see.
        match names[0].rsplit_once("::t=") {
            Some((path, threads)) if threads.parse::<u32>().is_ok() => {
                command.args([path, "--threads", threads])
            }
            _ => command.arg(names[0]),
        };
        Ok(command)
    }

    fn timings(&self, names: &[&str], output: &Output, _: &Path) -> Vec<Timing> {
        let own = table(&output.text).into_iter().filter(|timing| names[0].starts_with(&timing.name));
        own.map(|timing| Timing { name: names[0].into(), ..timing }).collect()
    }
}

/// Reads the means from a tree such as this:
///
/// ```text
/// suite      fastest   │ slowest   │ median    │ mean      │ samples │ iters
/// ╰─ parse             │           │           │           │         │
///    ╰─ 100  1.2 µs    │ 1.9 µs    │ 1.3 µs    │ 1.4 µs    │ 100     │ 800
/// ```
fn table(output: &str) -> Vec<Timing> {
    let (mut path, mut timings) = (Vec::new(), Vec::new());
    for line in output.lines() {
        let (depth, row) = match line.split_once("─ ") {
            Some((branch, row)) => (branch.chars().count() / 3 + 1, row),
            None if line.contains("  fastest") => (0, line),
            None => continue,
        };
        path.truncate(depth);
        path.push(row.split("  ").next().unwrap_or(row));
        let mean = row.rsplit('│').nth(2).and_then(|cell| cell.trim().split_once(' '));
        let units = [("ps", 1e-3), ("ns", 1.0), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 6e10)];
        if let Some((number, unit)) = mean
            && let (Ok(number), Some((_, size))) =
                (number.parse::<f64>(), units.iter().find(|(name, _)| *name == unit))
        {
            // It takes off the cost of its loop, so an empty benchmark has no time at all.
            timings.push(Timing { name: path.join("::"), ns: (number * size).max(1e-3), span: None });
        }
    }
    timings
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_gives_paths_and_means() {
        let output = "Timer precision: 20 ns
suite        fastest │ slowest │ median │ mean   │ samples │ iters
├─ parse             │         │        │        │         │
│  ╰─ a b    1 µs    │ 3 µs    │ 2 µs   │ 2.5 µs │ 100     │ 800
│            9 MB/s  │ 9 MB/s  │ 9 MB/s │ 9 MB/s │         │
├─ slow      (ignored) │       │        │        │         │
╰─ other     1 ns    │ 3 ns    │ 2 ns   │ 2 ns   │ 100     │ 800";
        let timings: Vec<_> =
            super::table(output).into_iter().map(|timing| (timing.name, timing.ns)).collect();
        assert_eq!(timings, [("suite::parse::a b".into(), 2500.0), ("suite::other".into(), 2.0)]);
    }
}
