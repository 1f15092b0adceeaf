//! The runs of the command, and what the kernel charged to each.

#[derive(Default)]
pub struct Run {
    pub start_ns: u64,
    /// `None` until it has ended.
    pub end_ns: Option<u64>,
    /// The weight of its samples as they came.
    pub(super) sampled_ns: u64,
    /// Of the process trees that ended with no parent to wait for them: the command, and orphans.
    pub parentless_cpu_ns: u64,
    pub(super) exited_processes: u64,
    /// `None` when attaching, and if sampling was ever off.
    pub(super) charge: Option<Charge>,
}

/// How what the kernel charged to a run compares with what was measured.
pub struct Charge {
    /// What it charged beyond the threads' own clocks.
    pub unmeasured_ns: u64,
    pub command_track: usize,
    /// The elapsed time before the command's exec and after its exit, in which its clock did not run.
    pub before_exec_ns: u64,
    pub after_exit_ns: u64,
}

/// The number of runs that had started at a time: 0 before the first.
pub fn run_at(runs: &[Run], time_ns: u64) -> usize {
    runs.partition_point(|run| run.start_ns <= time_ns)
}
