//! `go test -bench`.

use std::io;
use std::path::Path;
use std::process::Command;

use forkprof_recorder::live::Exec;

use super::{Harness, Output, SECONDS, Timing, folder_label, literally};
use crate::benching::restart::{self, arguments_without, has_argument};
use crate::comparing::go_lines;

/// They would write files, or slow the benchmark down.
const DROPPED: [&str; 6] = [
    "-test.cpuprofile",
    "-test.memprofile",
    "-test.blockprofile",
    "-test.mutexprofile",
    "-test.trace",
    "-test.testlogfile",
];

pub struct Go;

impl Harness for Go {
    fn name(&self) -> &'static str {
        "Go"
    }

    fn recognises(&self, exec: &Exec, holds: &mut dyn FnMut(&'static str) -> bool) -> bool {
        has_argument(exec, |word| word.trim_start_matches('-').split('=').next() == Some("test.bench"))
            && holds("Go buildinf:")
            && holds("test.benchtime")
            && !holds("cmd/go/internal/test")
    }

    /// Only running a benchmark shows those within it.
    fn to_list(&self, exec: &Exec, _: &Path) -> io::Result<Command> {
        Ok(command(exec, "1x"))
    }

    fn listed(&self, output: &str, _: &Path) -> Vec<String> {
        go_lines::in_output(output).map(|(_, line)| line.name.into()).collect()
    }

    fn to_run(&self, exec: &Exec, names: &[&str], _: &Path) -> io::Result<Command> {
        let (mut command, (stem, processors)) =
            (command(exec, &format!("{SECONDS}s")), split_processors(names[0]));
        let mut parts: Vec<_> = stem.split('/').map(literally).collect();
        if let (Some(last), Some(processors)) = (parts.last_mut(), processors) {
            // With one processor there is no suffix, and this is part of the name.
            *last += &format!("(-{processors})?");
        }
        command.arg(format!("-test.bench=^{}$", parts.join("$/^")));
        Ok(command)
    }

    fn timings(&self, _: &[&str], output: &Output, _: &Path) -> Vec<Timing> {
        go_lines::in_output(&output.text)
            .map(|(_, line)| Timing { name: line.name.into(), ns: line.ns, span: None })
            .collect()
    }

    fn label(&self, exec: &Exec, root: &Path) -> String {
        folder_label(exec, root)
    }

    /// A suffix that they all share is the machine's, and no part of the name.
    fn shown_name<'a>(&self, name: &'a str, all: &[String]) -> &'a str {
        let (stem, processors) = split_processors(name);
        if all.iter().all(|other| split_processors(other).1 == processors) { stem } else { name }
    }

    fn is_deleted(&self) -> bool {
        true
    }
}

/// The last of an option's values counts.
fn command(exec: &Exec, time: &str) -> Command {
    let mut command = restart::command(exec);
    command.args(arguments_without(exec, &DROPPED));
    command.args(["-test.run=^$", "-test.count=1", "-test.v=false", &format!("-test.benchtime={time}")]);
    command
}

fn split_processors(name: &str) -> (&str, Option<u32>) {
    let split = name.rsplit_once('-').and_then(|(stem, number)| Some((stem, Some(number.parse().ok()?))));
    split.unwrap_or((name, None))
}
