//! The runs of the command, and what the kernel charged to each.

use forkprof_recorder::Pid;

use crate::{Converter, MAX_NS};
use forkprof_profile::model::{Marker, MarkerKind};

#[derive(Default)]
pub struct Run {
    pub start_ns: u64,
    /// `None` until it has ended.
    pub end_ns: Option<u64>,
    /// Of the process trees that ended with no parent to wait for them: the command, and orphans.
    pub parentless_cpu_ns: u64,
    /// What the kernel charged beyond the tasks' own clocks.
    pub(super) unmeasured_ns: u64,
    /// The command's track, if records were lost during the run.
    pub(super) track_for_loss: Option<usize>,
}

/// The number of runs that had started at a time: 0 before the first.
pub fn run_at(runs: &[Run], time_ns: u64) -> usize {
    runs.partition_point(|run| run.start_ns <= time_ns)
}

impl Converter {
    pub(crate) fn run_start(&self) -> u64 {
        self.runs.last().map_or(0, |run| run.start_ns)
    }

    pub(crate) fn start_run(&mut self, time: u64) {
        self.runs.push(Run { start_ns: time.max(self.run_start()), ..Run::default() });
    }

    pub(crate) fn end_run(&mut self, time: u64, pid: Pid, exit_status: i32, charged_ns: Option<u64>) {
        let (root, number) = (std::mem::take(&mut self.roots).remove(&pid), self.runs.len() as u32);
        let (Some(run), Some(root)) = (self.runs.last_mut(), root) else { return };
        let end_ns = time.max(run.start_ns);
        run.end_ns = Some(end_ns);
        if let Some(charged_ns) = charged_ns {
            let beyond_root_ns = charged_ns.min(MAX_NS).saturating_sub(root.cpu_ns);
            let orphans_ns = run.parentless_cpu_ns.saturating_sub(root.cpu_ns);
            // Orphans are in the charge only if a reaper within the tree, or the recorder, waited for them.
            let were_reaped = beyond_root_ns >= orphans_ns / 2;
            run.unmeasured_ns = beyond_root_ns.saturating_sub(if were_reaped { orphans_ns } else { 0 });
        }
        run.track_for_loss = self.losses.any_since(run.start_ns).then_some(root.track);
        let kind = MarkerKind::Iteration { number, exit_status };
        self.tracks.all[root.track].main.markers.push(Marker { start_ns: run.start_ns, end_ns, kind });
    }
}
