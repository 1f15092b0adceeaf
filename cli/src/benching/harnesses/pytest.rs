//! pytest-benchmark. A plugin of ours, `pytest_plugin.py`, chooses the tests and reports their times.

use std::io;
use std::path::Path;
use std::process::Command;

use forkprof_recorder::live::Exec;

use super::{Harness, Output, SECONDS, Timing, folder_label, read_json};
use crate::benching::restart::{self, arguments_without, prepend};

const RESULTS: &str = "results.json";
/// Its samples are fewer, and its start takes longer, so a run measures for longer than those of other harnesses.
const MAX_TIME: f64 = 1.5 * SECONDS;

pub struct Pytest;

impl Harness for Pytest {
    fn name(&self) -> &'static str {
        "pytest-benchmark"
    }

    fn recognises(&self, exec: &Exec, _: &mut dyn FnMut(&'static str) -> bool) -> bool {
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let words: Vec<_> = exec.arguments.iter().skip(1).map(|word| name(word.as_ref())).collect();
        // It is the script or the module, which comes after the interpreter's own options.
        let is_option = |index: usize| {
            words[index].starts_with('-') || index > 0 && ["-X", "-W"].contains(&&*words[index - 1])
        };
        let first = (0..words.len()).find(|&index| !is_option(index) || words[index] == "-mpytest");
        name(&exec.path).starts_with("python")
            && first.is_some_and(|first| ["pytest", "py.test", "-mpytest"].contains(&&*words[first]))
    }

    fn to_list(&self, exec: &Exec, scratch: &Path) -> io::Result<Command> {
        command(exec, None, scratch)
    }

    fn listed(&self, _: &str, scratch: &Path) -> Vec<String> {
        results(scratch).into_iter().map(|timing| timing.name).collect()
    }

    fn to_run(&self, exec: &Exec, names: &[&str], scratch: &Path) -> io::Result<Command> {
        command(exec, Some(names), scratch)
    }

    fn timings(&self, _: &[&str], _: &Output, scratch: &Path) -> Vec<Timing> {
        results(scratch)
    }

    fn label(&self, exec: &Exec, root: &Path) -> String {
        format!("pytest in {}", folder_label(exec, root))
    }

    /// pytest takes longer to start than a benchmark does to run.
    fn batch_size(&self) -> usize {
        8
    }

    /// Each sample of Python stops the program for a moment.
    fn rate(&self) -> u32 {
        2500
    }
}

/// With no `names`, each benchmark runs once, which shows those that are skipped.
fn command(exec: &Exec, names: Option<&[&str]>, scratch: &Path) -> io::Result<Command> {
    std::fs::write(scratch.join("forkprof_bench.py"), include_str!("pytest_plugin.py"))?;
    std::fs::write(
        scratch.join("request.json"),
        serde_json::json!({ "names": names, "seconds": MAX_TIME }).to_string(),
    )?;
    let mut command = restart::command(exec);
    // That file would be emptied as the options are parsed.
    command.args(arguments_without(exec, &["--benchmark-json"]));
    prepend(&mut command, "PYTHONPATH", scratch.as_ref(), ":");
    prepend(
        &mut command,
        "PYTEST_ADDOPTS",
        "-p forkprof_bench -o cache_dir=$FORKPROF_SCRATCH/cache".as_ref(),
        " ",
    );
    command.env("FORKPROF_SCRATCH", scratch);
    Ok(command)
}

fn results(scratch: &Path) -> Vec<Timing> {
    let results: Vec<(String, f64, u64, u64)> =
        serde_json::from_value(read_json(&scratch.join(RESULTS))).unwrap_or_default();
    results.into_iter().map(|(name, ns, start, end)| Timing { name, ns, span: Some(start..end) }).collect()
}
