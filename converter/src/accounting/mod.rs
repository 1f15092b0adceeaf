//! Makes the weights of the samples add up to the CPU time that was measured, and places what the kernel charged
//! beyond that. `docs/accounting.md` explains the method.

mod even;
mod pools;
mod runs;
mod thread;
mod unmeasured;

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use forkprof_profile::model::{Marker, MarkerKind, labels};
use forkprof_recorder::Pid;
use forkprof_recorder::event::{Ending, Setup};
use rustc_hash::FxHashMap;

use runs::Charge;
pub use runs::{Run, run_at};
pub use thread::ThreadAccount;
use unmeasured::Activity;

use crate::durations::{MAX_NS, ratio, total};
use crate::samples::{PendingSample, WeightKind};
use crate::stacks::Label;
use crate::tracks::{PendingProcessTrack, PendingThreadTrack};

/// What was measured of a thread by its end.
#[derive(Clone, Copy)]
pub struct ThreadUsage {
    pub cpu_ns: u64,
    pub switches: u64,
}

/// What is known of a live process's CPU time.
#[derive(Default, Clone, Copy)]
pub struct ProcessAccount {
    cpu_ns: u64,
    /// Of its earlier programs, and of the descendants that ended before their parents.
    inherited_cpu_ns: u64,
    activity: Activity,
}

impl ProcessAccount {
    /// Of its threads that have ended.
    pub fn cpu_ns(self) -> u64 {
        self.cpu_ns
    }

    /// The account that the process starts with after an exec.
    pub fn for_next_program(self) -> Self {
        Self { cpu_ns: 0, inherited_cpu_ns: self.tree_cpu_ns(), ..self }
    }

    fn tree_cpu_ns(self) -> u64 {
        self.inherited_cpu_ns.saturating_add(self.cpu_ns)
    }
}

/// A process that has ended, and whose parent was never part of the recording.
struct Root {
    track: usize,
    tree_cpu_ns: u64,
    /// Of its first program.
    start_ns: u64,
}

/// How a run of the command ended.
pub struct RunEnd {
    pub time_ns: u64,
    pub pid: Pid,
    pub exit_status: i32,
    pub charged_ns: Option<u64>,
}

/// The runs of the command, and the CPU time that was measured in each and charged to each.
#[derive(Default)]
pub struct Accounting {
    /// Whether the weights are of events. The kernel counts all of those, so none is estimated for a process.
    pub is_of_counts: bool,
    runs: Vec<Run>,
    /// Of the current run.
    roots: FxHashMap<Pid, Root>,
}

impl Accounting {
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// Of the current run; 0 before the first.
    pub fn run_start_ns(&self) -> u64 {
        self.runs.last().map_or(0, |run| run.start_ns)
    }

    pub fn start_run(&mut self, time_ns: u64) {
        self.runs.push(Run { start_ns: time_ns.max(self.run_start_ns()), ..Run::default() });
    }

    pub fn count_sample(&mut self, weight_ns: u64) {
        if let Some(run) = self.runs.last_mut() {
            run.sampled_ns = run.sampled_ns.saturating_add(weight_ns);
        }
    }

    /// Says so if many events fell after the last samples of their tasks, which are then too short for the period.
    pub fn coarse_period_warning(&self) -> Option<String> {
        const LARGE_SHARE: f64 = 0.1;
        let (missed, sampled) =
            (self.unmeasured_ns() as f64, self.runs.iter().map(|run| run.sampled_ns as f64).sum::<f64>());
        let share = missed / (missed + sampled);
        (self.is_of_counts && share >= LARGE_SHARE).then(|| {
            format!(
                "{:.0}% of the events have no sample. Short tasks are also sampled at the same few places each time, so \
                 their functions' shares may be far off; a shorter --period mends both",
                100.0 * share
            )
        })
    }

    /// Compares the kernel's charge with what was measured, and puts the run's marker on the command's track.
    pub fn end_run(&mut self, end: RunEnd, tracks: &mut [PendingProcessTrack]) {
        let (root, number) = (std::mem::take(&mut self.roots).remove(&end.pid), self.runs.len() as u32);
        let (Some(run), Some(root)) = (self.runs.last_mut(), root) else { return };
        let end_ns = end.time_ns.max(run.start_ns);
        run.end_ns = Some(end_ns);
        if let Some(counted_ns) = end.charged_ns.filter(|_| self.is_of_counts) {
            let unmeasured_ns = counted_ns.min(MAX_NS).saturating_sub(run.sampled_ns);
            run.charge = Some(Charge {
                unmeasured_ns,
                command_track: root.track,
                before_exec_ns: 0,
                after_exit_ns: 0,
            });
        } else if let Some(charged_ns) = end.charged_ns {
            let beyond_root_ns = charged_ns.min(MAX_NS).saturating_sub(root.tree_cpu_ns);
            let orphans_ns = run.parentless_cpu_ns.saturating_sub(root.tree_cpu_ns);
            // Orphans are in the charge only if a reaper within the tree, or the recorder, waited for them.
            let were_reaped = beyond_root_ns >= orphans_ns / 2;
            run.charge = Some(Charge {
                unmeasured_ns: beyond_root_ns.saturating_sub(if were_reaped { orphans_ns } else { 0 }),
                command_track: root.track,
                before_exec_ns: root.start_ns.saturating_sub(run.start_ns),
                after_exit_ns: end_ns.saturating_sub(tracks[root.track].main.end_ns),
            });
        }
        let kind = MarkerKind::Run { number, exit_status: end.exit_status };
        tracks[root.track].main.markers.push(Marker { start_ns: run.start_ns, end_ns, kind });
    }

    /// With no `usage`, the thread's end was not recorded, and its samples are all that is known.
    pub fn close_thread(
        &self,
        thread: &mut PendingThreadTrack,
        account: ThreadAccount,
        usage: Option<ThreadUsage>,
        process: &mut ProcessAccount,
        is_leader: bool,
        setup: &Setup,
    ) {
        account.close(thread, usage.map(|usage| usage.cpu_ns), setup);
        process.cpu_ns = process.cpu_ns.saturating_add(thread.cpu_ns);
        process.activity.add_thread(is_leader, usage.map_or(0, |usage| usage.switches));
    }

    /// For a process that has exited, or that is out of sight after a setuid exec.
    pub fn close_process(
        &mut self,
        main: &mut PendingThreadTrack,
        account: ProcessAccount,
        parent: Option<&mut ProcessAccount>,
        ending: Ending,
    ) {
        let heir = parent.map(|parent| &mut parent.inherited_cpu_ns);
        if let Some(sum) = heir.or(self.runs.last_mut().map(|run| &mut run.parentless_cpu_ns)) {
            *sum = sum.saturating_add(account.tree_cpu_ns());
        }
        if let Some(run) = self.runs.last_mut() {
            run.exited_processes += 1;
        }
        if self.is_of_counts {
            return;
        }
        main.samples.extend(account.activity.typical_cost(main.end_ns));
        if ending == Ending::Setuid {
            main.samples.push(PendingSample::label(
                main.end_ns,
                1,
                Label::NotSampled,
                WeightKind::Unfollowed,
            ));
        }
    }

    /// Remembers a process that has ended and may be the command itself, and the track that it went to.
    pub fn add_root(&mut self, pid: Pid, start_ns: u64, track: usize, account: ProcessAccount) {
        if !self.runs.is_empty() {
            let start_ns = self.roots.get(&pid).map_or(start_ns, |earlier| earlier.start_ns);
            self.roots.insert(pid, Root { track, tree_cpu_ns: account.tree_cpu_ns(), start_ns });
        }
    }

    /// Whether the kernel said for every run how much CPU time it had used.
    pub fn knows_every_charge(&self) -> bool {
        !self.runs.is_empty() && self.runs.iter().all(|run| run.charge.is_some())
    }

    /// What the kernel charged to all runs beyond their threads' own clocks.
    pub fn unmeasured_ns(&self) -> u64 {
        total(self.runs.iter().filter_map(|run| Some(run.charge.as_ref()?.unmeasured_ns)))
    }

    /// Gives every sample its final weight, and puts them in order. Adds at most `room` of them, and a track for the
    /// time that belongs to no program. `function_of` tells samples apart by their callers and their function.
    pub fn settle<F: Hash + Eq>(
        &self,
        tracks: &mut Vec<PendingProcessTrack>,
        setup: &Setup,
        had_losses: impl Fn(Range<u64>) -> bool,
        mut room: usize,
        function_of: impl Fn(&PendingSample) -> F,
    ) {
        let runs = &self.runs;
        let mut programs: FxHashMap<Arc<str>, Vec<&mut PendingThreadTrack>> = FxHashMap::default();
        for track in tracks.iter_mut() {
            programs.entry(track.main.name.clone()).or_default().extend(track.threads_mut());
        }
        for threads in programs.values_mut() {
            pools::settle(threads, runs, setup, &function_of);
            remove_excess(threads);
        }
        let on_no_program = unmeasured::settle(tracks, runs, had_losses);
        if let Some(end_ns) = on_no_program.last().map(|last| last.time_ns) {
            // It starts with the command, and so comes second in the profile.
            let start_ns = tracks.iter().map(|track| track.main.start_ns).min().unwrap_or(0);
            let main = PendingThreadTrack::new(labels::UNACCOUNTED.into(), 0, start_ns);
            let main = PendingThreadTrack { end_ns, samples: on_no_program, ..main };
            tracks.push(PendingProcessTrack::new(main, labels::UNACCOUNTED.into()));
        }
        for thread in tracks.iter_mut().flat_map(PendingProcessTrack::threads_mut) {
            even::even_out(thread, runs, setup.interval_ns, &mut room);
        }
    }
}

/// The kernel hands running timers from one task to another, so a tick can stand for time that was
/// measured on a sibling, and labelled there. Those labels give way first.
fn remove_excess(threads: &mut [&mut PendingThreadTrack]) {
    let lost = Label::Lost.stack();
    let is_label = |sample: &PendingSample| sample.kind == WeightKind::Unsampled && sample.stack != lost;
    let is_other = |sample: &PendingSample| {
        sample.kind == WeightKind::Tick || sample.kind == WeightKind::Unsampled && sample.stack == lost
    };
    let sum = |keep: &dyn Fn(&PendingSample) -> bool| {
        total(
            threads
                .iter()
                .flat_map(|thread| &thread.samples)
                .filter(|sample| keep(sample))
                .map(|sample| sample.weight_ns),
        )
    };
    let (cpu_ns, label_ns, other_ns) =
        (total(threads.iter().map(|thread| thread.cpu_ns)), sum(&is_label), sum(&is_other));
    let label_scale = ratio(cpu_ns.saturating_sub(other_ns), label_ns).min(1.0);
    let other_scale = ratio(cpu_ns, other_ns).min(1.0);
    for sample in threads.iter_mut().flat_map(|thread| &mut thread.samples) {
        if is_label(sample) {
            sample.scale(label_scale);
        } else if is_other(sample) {
            sample.scale(other_scale);
        }
    }
}
