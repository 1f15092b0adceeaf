//! The runs of the command, and what the kernel charged to each.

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
