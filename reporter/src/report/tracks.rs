//! Time by program, thread or region.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Row;
use crate::process_tree::Process;
use crate::select::regions::Sweep;
use crate::select::{CountedSpans, SelectedThread, Selection};
use crate::text::ms;

fn time_ns(thread: &SelectedThread) -> u64 {
    thread.samples.iter().map(|sample| sample.weight_ns).sum()
}

/// The sums for one program or command line.
#[derive(Default)]
pub struct Totals {
    pub ns: u64,
    /// Of the runs alone, since a fork lives within its parent's run.
    pub wall_ns: u64,
    runs: u64,
    forks: u64,
}

impl Totals {
    pub fn count(&mut self, process: &Process) {
        let count = u64::from(process.marker.count);
        if process.is_fork {
            self.forks += count;
        } else {
            self.runs += count;
            self.wall_ns = self.wall_ns.saturating_add(process.marker.wall_ns);
        }
    }

    pub fn row(&self, name: impl Into<String>) -> Row {
        let forks = Some(self.forks).filter(|&forks| forks > 0);
        Row { runs: Some(self.runs), forks, ..Row::new(name, self.ns, self.ns) }
    }
}

pub fn by_program(selection: &Selection) -> Vec<Row> {
    let mut programs: FxHashMap<&str, Totals> = FxHashMap::default();
    let mut previous_track = None;
    for thread in &selection.threads {
        let totals = programs.entry(&thread.process.name).or_default();
        totals.ns += time_ns(thread);
        // Other profilers write no process markers, and give each process a track.
        let is_new_track = previous_track.replace(thread.track) != Some(thread.track);
        totals.runs += u64::from(is_new_track && selection.tree.processes.is_empty());
    }
    for (_, process) in selection.processes() {
        programs.entry(&selection.profile.processes[process.track].name).or_default().count(process);
    }
    programs.retain(|_, totals| {
        totals.ns > 0 || totals.runs + totals.forks > 0 && !selection.filter.time.is_wall()
    });
    programs.into_iter().map(|(name, totals)| totals.row(name)).collect()
}

pub fn by_thread(selection: &Selection) -> Vec<Row> {
    let mut threads: FxHashMap<(&str, &str), u64> = FxHashMap::default();
    for thread in &selection.threads {
        *threads.entry((&thread.process.name, &thread.thread.name)).or_default() += time_ns(thread);
    }
    let mut threads: Vec<_> = threads.into_iter().filter(|&(_, ns)| ns > 0).collect();
    threads.sort_unstable();
    let row = |((program, name), ns): ((&str, &str), u64)| Row {
        program: Some(program.into()),
        ..Row::new(name, ns, ns)
    };
    threads.into_iter().map(row).collect()
}

/// A region's self time leaves out the regions inside it.
pub fn by_region(selection: &Selection) -> Vec<Row> {
    #[derive(Default)]
    struct Region {
        self_ns: u64,
        total_ns: u64,
        wall_ns: u64,
        runs: u64,
        has_unknown_runs: bool,
    }
    let mut regions: FxHashMap<&str, Region> = FxHashMap::default();
    let mut seen = FxHashSet::default();
    for thread in &selection.threads {
        let mut sweep = Sweep::new(&selection.regions[thread.track]);
        for sample in &thread.samples {
            seen.clear();
            for span in sweep.at(sample.time_ns).iter().rev() {
                let region = regions.entry(span.name).or_default();
                region.self_ns += if seen.is_empty() { sample.weight_ns } else { 0 };
                region.total_ns += if seen.insert(span.name) { sample.weight_ns } else { 0 };
            }
        }
    }
    let is_narrowed = selection.filter.is_narrow();
    let mut count = |name, runs: u64, wall_ns: u64, is_known: bool| {
        if !is_narrowed || regions.contains_key(name) {
            let region = regions.entry(name).or_default();
            region.runs = region.runs.saturating_add(runs);
            region.wall_ns = region.wall_ns.saturating_add(wall_ns);
            region.has_unknown_runs |= !is_known;
        }
    };
    for span in selection.marked_spans() {
        count(span.name, 1, span.end_ns.saturating_sub(span.start_ns), true);
    }
    for CountedSpans { region, are_all_selected } in selection.counted_spans() {
        count(&region.name, region.count, region.wall_ns, are_all_selected);
    }
    let row = |(name, region): (&str, Region)| Row {
        runs: Some(region.runs).filter(|_| !region.has_unknown_runs),
        wall_ms: Some(ms(region.wall_ns)).filter(|_| !region.has_unknown_runs),
        ..Row::new(name, region.self_ns, region.total_ns)
    };
    regions.into_iter().map(row).collect()
}
