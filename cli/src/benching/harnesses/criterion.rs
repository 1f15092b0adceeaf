//! Rust's criterion.

use std::io;
use std::path::Path;
use std::process::Command;

use forkprof_recorder::live::Exec;

use super::{Harness, Output, Timing, literally, read_json};
use crate::benching::restart::{self, arguments_without, has_argument};

pub struct Criterion;

impl Harness for Criterion {
    fn name(&self) -> &'static str {
        "criterion"
    }

    fn recognises(&self, exec: &Exec, holds: &mut dyn FnMut(&'static str) -> bool) -> bool {
        has_argument(exec, |word| word == "--bench") && holds("CRITERION_DEBUG") && holds("measurement-time")
    }

    fn to_list(&self, exec: &Exec, scratch: &Path) -> io::Result<Command> {
        let mut command = command(exec, scratch);
        command
            .arg("--list")
            .args(arguments_without(exec, &["--profile-time"]).into_iter().filter(|word| *word != "--test"));
        Ok(command)
    }

    fn listed(&self, output: &str, _: &Path) -> Vec<String> {
        let name =
            |line: &str| Some(line.strip_suffix(": benchmark").or(line.strip_suffix(": bench"))?.to_owned());
        output.lines().filter_map(name).collect()
    }

    fn to_run(&self, exec: &Exec, names: &[&str], scratch: &Path) -> io::Result<Command> {
        let mut command = command(exec, scratch);
        command.args(["--bench", "--noplot", "--nresamples=1001", "--measurement-time=1"]);
        // The times that a group sets in its code outrank the options. But the quick mode, from 0.4 on, ends after 100 ms
        // whatever they are, if it may take any two batches to agree.
        match memchr::memmem::find(&std::fs::read(&exec.path)?, b"until the significance level") {
            Some(_) => command.args(["--quick", "--significance-level=0.99"]),
            None => command.args(["--warm-up-time=1", "--sample-size=10"]),
        };
        command.arg(format!("^{}$", literally(names[0])));
        Ok(command)
    }

    fn timings(&self, names: &[&str], _: &Output, scratch: &Path) -> Vec<Timing> {
        let sample = find_sample(scratch).unwrap_or_default();
        let sum = |key| {
            sample[key].as_array().into_iter().flatten().filter_map(serde_json::Value::as_f64).sum::<f64>()
        };
        vec![Timing { name: names[0].into(), ns: sum("times") / sum("iters"), span: None }]
    }
}

fn command(exec: &Exec, scratch: &Path) -> Command {
    let mut command = restart::command(exec);
    command.env("CRITERION_HOME", scratch).env_remove("CARGO_CRITERION_PORT");
    command
}

/// Its folder is named after the benchmark, by rules of criterion's own.
fn find_sample(folder: &Path) -> Option<serde_json::Value> {
    let mut inner = std::fs::read_dir(folder).ok()?.flatten();
    let path = folder.join("new/sample.json");
    if path.exists() { Some(read_json(&path)) } else { inner.find_map(|entry| find_sample(&entry.path())) }
}
