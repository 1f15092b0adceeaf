//! Places the time that the kernel charged to a run beyond what its threads' clocks measured.
//!
//! The kernel gives only the sum, so among several processes nothing says whose it is. The invariant is that each gets
//! no more of it than is plausible for any process, and that the rest is put on no program.
//!
//! For example, 200 runs of `true` and one process that frees 2 GiB as it exits leave 130 ms unmeasured. Each of the
//! 201 gets 0.24 ms, and 82 ms are `[unaccounted]`.

use std::ops::Range;

use super::runs::{Run, run_at};
use crate::durations::ratio;
use crate::samples::{PendingSample, WeightKind};
use crate::stacks::Label;
use crate::tracks::PendingProcessTrack;

/// What each of these typically costs outside its task's clock.
const PROCESS_NS: u64 = 120_000;
const THREAD_NS: u64 = 50_000;
const SWITCH_NS: u64 = 600;
/// Machines differ, so up to this many times as much is plausible.
const MOST_TIMES_TYPICAL: u64 = 2;

/// What a process has done that costs time outside its clock.
#[derive(Default, Clone, Copy)]
pub struct Activity {
    threads: u32,
    switches: u32,
}

impl Activity {
    pub fn add_thread(&mut self, is_leader: bool, switches: u64) {
        self.threads = self.threads.saturating_add((!is_leader).into());
        self.switches = self.switches.saturating_add(switches.try_into().unwrap_or(u32::MAX));
    }

    /// What that typically costs. [`settle`] scales these to what the run was charged.
    pub fn typical_cost(self, time_ns: u64) -> impl Iterator<Item = PendingSample> {
        let start_and_exit = PROCESS_NS + THREAD_NS * u64::from(self.threads);
        // A few switches are part of starting and exiting.
        let switching = Some(SWITCH_NS * u64::from(self.switches)).filter(|&ns| ns > start_and_exit / 2);
        let parts = [(start_and_exit, Label::StartAndExit)]
            .into_iter()
            .chain(switching.map(|ns| (ns, Label::Kernel)));
        parts.map(move |(ns, label)| PendingSample::label(time_ns, ns, label, WeightKind::Overhead))
    }
}

/// The weights of one run's samples of the kinds `Overhead` and `Unfollowed`.
#[derive(Default, Clone, Copy)]
struct Sums {
    overhead: u64,
    unfollowed: u64,
}

impl Sums {
    fn of(&mut self, kind: WeightKind) -> Option<&mut u64> {
        match kind {
            WeightKind::Overhead => Some(&mut self.overhead),
            WeightKind::Unfollowed => Some(&mut self.unfollowed),
            _ => None,
        }
    }
}

/// Gives each process its part, and returns the samples that belong to no program.
pub fn settle(
    tracks: &mut [PendingProcessTrack],
    runs: &[Run],
    had_losses: impl Fn(Range<u64>) -> bool,
) -> Vec<PendingSample> {
    // What ends after its run is in no run's charge.
    let run_of = |sample: &PendingSample| {
        let index = run_at(runs, sample.time_ns).checked_sub(1)?;
        runs[index].end_ns.is_some_and(|end| sample.time_ns <= end).then_some(index)
    };
    let is_estimate =
        |sample: &PendingSample| matches!(sample.kind, WeightKind::Overhead | WeightKind::Unfollowed);
    let mut claimed = vec![Sums::default(); runs.len()];
    for sample in tracks.iter().flat_map(|track| &track.main.samples).filter(|sample| is_estimate(sample)) {
        if let Some(sum) = run_of(sample).and_then(|run| claimed[run].of(sample.kind)) {
            *sum = sum.saturating_add(sample.weight_ns);
        }
    }
    let (mut granted, mut on_no_program) = (vec![Sums::default(); runs.len()], Vec::new());
    for ((run, claimed), granted) in runs.iter().zip(&claimed).zip(&mut granted) {
        let (Some(charge), Some(end_ns)) = (&run.charge, run.end_ns) else { continue };
        granted.overhead = charge.unmeasured_ns.min(claimed.overhead.saturating_mul(MOST_TIMES_TYPICAL));
        let rest_ns = charge.unmeasured_ns - granted.overhead;
        if claimed.unfollowed > 0 {
            granted.unfollowed = rest_ns;
            continue;
        }
        let had_losses = had_losses(run.start_ns..end_ns);
        let is_alone = run.exited_processes == 1 && !had_losses;
        let commands_ns =
            rest_ns.min(charge.before_exec_ns + if is_alone { charge.after_exit_ns } else { 0 });
        let sample = |ns, label| PendingSample::label(end_ns, ns, label, WeightKind::Unsampled);
        let commands = &mut tracks[charge.command_track].main.samples;
        commands.push(sample(commands_ns, Label::StartAndExit));
        match rest_ns - commands_ns {
            0 => {}
            ns if is_alone => commands.push(sample(ns, Label::NotSampled)),
            ns if had_losses => on_no_program.push(sample(ns, Label::Lost)),
            ns => on_no_program.push(sample(ns, Label::Unaccounted)),
        }
    }
    for sample in
        tracks.iter_mut().flat_map(|track| &mut track.main.samples).filter(|sample| is_estimate(sample))
    {
        let share = run_of(sample)
            .and_then(|run| Some(ratio(*granted[run].of(sample.kind)?, *claimed[run].of(sample.kind)?)));
        sample.scale(share.unwrap_or(0.0));
    }
    on_no_program
}
