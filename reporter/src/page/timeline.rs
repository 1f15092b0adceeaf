//! What a page's timeline shows. Times are in microseconds.

use std::ops::Range;

use serde::Serialize;

use crate::critical_path::steps;
use crate::select::Selection;
use crate::timeline::{Load, part_of};

/// The busy cores and the path are told in this many parts of the run, which leaves room to zoom.
const PARTS: u64 = 4000;
/// Finer than this, the load of a few tasks is only noise.
const SHORTEST_PART_NS: u64 = 2_000_000;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    span: [u64; 2],
    cpu_count: u32,
    /// Hundredths of a busy core, in equal parts of the span.
    load: Vec<u32>,
    /// Start, length, command, and the kind of wait.
    path: Vec<(u64, u64, Option<usize>, Option<&'static str>)>,
    /// Start, length, command, and the weight of its samples.
    processes: Vec<(u64, u64, usize, u64)>,
    /// Start, length and test.
    tests: Vec<(u64, u64, usize)>,
}

impl Timeline {
    /// `commands` has each process's command, and `test` tells each test's row.
    pub fn of(
        cpu: &Selection,
        wall: Option<&Selection>,
        commands: &[Option<usize>],
        test: impl Fn(usize) -> Option<usize>,
    ) -> Self {
        let (tasks, runs, unit) = (&cpu.timeline().tasks, cpu.timeline().runs(), cpu.unit());
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return Self::default() };
        let bar = |span: &Range<u64>| (span.start / 1000, span.end.saturating_sub(span.start) / 1000);
        let processes = cpu.processes().filter_map(|(index, process)| {
            let (start, length) = bar(&(process.start_ns..process.end_ns));
            Some((start, length, commands[index]?, unit.whole_number(cpu.process_ns(index))))
        });
        let tests = cpu.suites().spans().filter_map(|(_, span, _)| {
            let (start, length) = bar(&span.time);
            Some((start, length, test(span.owner.test)?))
        });
        let path = wall.map(|wall| steps(&wall.path, PARTS)).unwrap_or_default().into_iter().map(
            |(span, holder)| {
                let ((start, length), (task, wait)) = (bar(&span), holder.unzip());
                let command = task.and_then(|task| commands[tasks[task].process?]);
                (start, length, command, wait.flatten().map(|kind| kind.name()))
            },
        );
        let mut tests = Vec::from_iter(tests);
        tests.sort_unstable();
        Self {
            span: [first.start / 1000, last.end / 1000],
            cpu_count: cpu.profile.meta.recording.as_ref().map_or(0, |recording| recording.cpu_count),
            load: wall.map(|_| busy_cores(&Load::of(tasks), first.start..last.end)).unwrap_or_default(),
            path: path.collect(),
            processes: processes.collect(),
            tests,
        }
    }
}

fn busy_cores(load: &Load, span: Range<u64>) -> Vec<u32> {
    let length_ns = span.end.saturating_sub(span.start);
    let count = (length_ns / SHORTEST_PART_NS).clamp(1, PARTS);
    let edge = |index| span.start + part_of(length_ns, index, count);
    let hundredths = |part: Range<u64>| 100.0 * load.busy_ns(&part) / (part.end - part.start).max(1) as f64;
    (0..count).map(|index| hundredths(edge(index)..edge(index + 1)).round() as u32).collect()
}
