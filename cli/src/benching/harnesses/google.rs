//! Google Benchmark.

use std::io;
use std::path::Path;
use std::process::Command;

use forkprof_recorder::live::Exec;

use super::{Harness, Output, SECONDS, Timing, literally, read_json};
use crate::benching::restart::{self, arguments_without};

const RESULTS: &str = "results.json";

pub struct Google;

impl Harness for Google {
    fn name(&self) -> &'static str {
        "Google Benchmark"
    }

    fn recognises(&self, _: &Exec, holds: &mut dyn FnMut(&'static str) -> bool) -> bool {
        // Either the library is linked in, or the program calls `benchmark::RunSpecifiedBenchmarks` or has no `main`.
        holds("[--benchmark_list_tests=")
            || holds("_ZN9benchmark22RunSpecifiedBenchmarks")
            || holds("\0libbenchmark_main.so")
    }

    fn to_list(&self, exec: &Exec, scratch: &Path) -> io::Result<Command> {
        let mut command = command(exec, scratch);
        command.args(["--benchmark_list_tests=true", "--benchmark_format=console"]);
        Ok(command)
    }

    /// The library's own messages have a colon and a space.
    fn listed(&self, output: &str, _: &Path) -> Vec<String> {
        let is_name = |line: &&str| !line.is_empty() && !line.contains(": ") && !line.contains("DISABLED_");
        output.lines().filter(is_name).map(String::from).collect()
    }

    fn to_run(&self, exec: &Exec, names: &[&str], scratch: &Path) -> io::Result<Command> {
        let mut command = command(exec, scratch);
        command.arg(format!("--benchmark_filter=^{}$", literally(names[0])));
        command.args([&format!("--benchmark_min_time={SECONDS}"), "--benchmark_repetitions=1"]);
        Ok(command)
    }

    fn timings(&self, names: &[&str], _: &Output, scratch: &Path) -> Vec<Timing> {
        let timing = |run: &serde_json::Value| {
            let units = [("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9)];
            let (_, size) = units.into_iter().find(|(unit, _)| run["time_unit"] == *unit)?;
            Some(Timing { name: names[0].into(), ns: size * run["real_time"].as_f64()?, span: None })
        };
        read_json(&scratch.join(RESULTS))["benchmarks"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(timing)
            .collect()
    }
}

/// The last of an option's values counts.
fn command(exec: &Exec, scratch: &Path) -> Command {
    let (mut command, mut results) = (restart::command(exec), std::ffi::OsString::from("--benchmark_out="));
    results.push(scratch.join(RESULTS));
    command
        .args(arguments_without(exec, &["--benchmark_min_warmup_time"]))
        .arg(results)
        .arg("--benchmark_out_format=json");
    command
}
