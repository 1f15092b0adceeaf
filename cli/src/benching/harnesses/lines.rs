//! Any other program that prints Go's benchmark lines. It cannot be asked for anything, so each run is all of it.

use std::io;
use std::path::Path;
use std::process::Command;

use forkprof_recorder::live::Exec;

use super::{Harness, Output, Timing};
use crate::benching::restart::{self, arguments_without};
use crate::comparing::go_lines;

pub struct Lines;

impl Harness for Lines {
    fn name(&self) -> &'static str {
        "a harness of its own"
    }

    fn recognises(&self, _: &Exec, _: &mut dyn FnMut(&'static str) -> bool) -> bool {
        false
    }

    fn to_list(&self, exec: &Exec, _: &Path) -> io::Result<Command> {
        let mut command = restart::command(exec);
        command.args(arguments_without(exec, &[]));
        Ok(command)
    }

    fn listed(&self, output: &str, _: &Path) -> Vec<String> {
        go_lines::in_output(output).map(|(_, line)| line.name.into()).collect()
    }

    fn to_run(&self, exec: &Exec, _: &[&str], scratch: &Path) -> io::Result<Command> {
        self.to_list(exec, scratch)
    }

    /// A benchmark is taken to have run just before its line came. If the lines come faster than their benchmarks can
    /// have run, nothing tells whose the samples are, and no benchmark gets any.
    fn timings(&self, _: &[&str], output: &Output, _: &Path) -> Vec<Timing> {
        let lines: Vec<_> = go_lines::in_output(&output.text).collect();
        let span = |(index, line): &(usize, go_lines::Line)| {
            let end = output.line_times[*index];
            end.saturating_sub((line.iterations as f64 * line.ns) as u64)..end
        };
        let spans: Vec<_> = lines.iter().map(span).collect();
        let are_apart = spans.windows(2).all(|pair| pair[0].end <= pair[1].start.midpoint(pair[1].end));
        let timing = |((_, line), span): (&(usize, go_lines::Line), _)| Timing {
            name: line.name.into(),
            ns: line.ns,
            span: Some(if are_apart { span } else { 0..0 }),
        };
        lines.iter().zip(spans).map(timing).collect()
    }

    fn batch_size(&self) -> usize {
        usize::MAX
    }

    fn needs_terminal(&self) -> bool {
        true
    }
}
