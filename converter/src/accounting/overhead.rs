//! Shares out the time that the kernel charged to a run outside its tasks' own clocks.

use super::runs::{Run, run_at};
use crate::durations::ratio;
use crate::samples::{PendingSample, WeightKind};
use crate::stacks::Label;
use crate::tracks::PendingProcessTrack;

/// What each of these typically costs. Only their proportions matter, and the limit below.
const PROCESS_NS: u64 = 120_000;
const THREAD_NS: u64 = 15_000;
const SWITCH_NS: u64 = 600;
/// Where a setuid program or a loss can explain more, overhead is taken to be at most this many times that.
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

    pub fn overhead(self, time_ns: u64) -> impl Iterator<Item = PendingSample> {
        let start_and_exit = PROCESS_NS + THREAD_NS * u64::from(self.threads);
        // A few switches are part of starting and exiting.
        let switching = Some(SWITCH_NS * u64::from(self.switches)).filter(|&ns| ns > start_and_exit / 2);
        let parts = [(start_and_exit, Label::StartAndExit)]
            .into_iter()
            .chain(switching.map(|ns| (ns, Label::Kernel)));
        parts.map(move |(ns, label)| PendingSample::label(time_ns, ns, label, WeightKind::Overhead))
    }
}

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

pub fn settle(tracks: &mut [PendingProcessTrack], runs: &[Run]) {
    // What ends after its run is in no run's charge.
    let owner = |sample: &PendingSample| {
        let index = run_at(runs, sample.time_ns).checked_sub(1)?;
        runs[index].end_ns.is_some_and(|end| sample.time_ns <= end).then_some(index)
    };
    let mut claimed = vec![Sums::default(); runs.len()];
    for sample in tracks.iter().flat_map(|track| &track.main.samples) {
        if matches!(sample.kind, WeightKind::Overhead | WeightKind::Unfollowed)
            && let Some(sum) = owner(sample).and_then(|run| claimed[run].of(sample.kind))
        {
            *sum = sum.saturating_add(sample.weight_ns);
        }
    }
    let mut granted = Vec::new();
    for (run, claimed) in runs.iter().zip(&claimed) {
        let has_other_cause = claimed.unfollowed > 0 || run.track_for_loss.is_some();
        let most =
            if has_other_cause { claimed.overhead.saturating_mul(MOST_TIMES_TYPICAL) } else { u64::MAX };
        let overhead = run.unmeasured_ns.min(most);
        let rest = run.unmeasured_ns - overhead;
        granted.push(Sums { overhead, unfollowed: rest });
        if let (0, Some(track), Some(end_ns)) = (claimed.unfollowed, run.track_for_loss, run.end_ns) {
            tracks[track].main.samples.push(PendingSample::label(
                end_ns,
                rest,
                Label::Lost,
                WeightKind::Unsampled,
            ));
        }
    }
    for sample in tracks.iter_mut().flat_map(|track| &mut track.main.samples) {
        if matches!(sample.kind, WeightKind::Overhead | WeightKind::Unfollowed) {
            let share = owner(sample)
                .and_then(|run| Some(ratio(*granted[run].of(sample.kind)?, *claimed[run].of(sample.kind)?)));
            sample.scale(share.unwrap_or(0.0));
        }
    }
}
