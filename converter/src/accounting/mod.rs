//! Makes the weights of the samples add up to the CPU time that was measured.
//! `docs/accounting.md` explains the method.

mod even;
mod overhead;
mod runs;
mod short_tasks;

use std::sync::Arc;

use forkprof_profile::model::{Marker, MarkerKind};
use forkprof_recorder::Pid;
use forkprof_recorder::event::{EARLY_INTERVALS, Ending, Setup};
use rustc_hash::FxHashMap;

use overhead::Activity;
pub use runs::{Run, run_at};

use crate::durations::{MAX_NS, ratio, total};
use crate::samples::{PendingSample, WeightKind};
use crate::stacks::Label;
use crate::tracks::{PendingProcessTrack, PendingThreadTrack};

/// What is known of a live thread's CPU time, besides its samples.
#[derive(Default)]
pub struct ThreadAccount {
    /// Its early time, and the part of that within bursts.
    early: Option<(u64, u64)>,
}

impl ThreadAccount {
    pub fn set_early_time(&mut self, cpu_ns: u64, in_burst_ns: u64) {
        self.early = Some((cpu_ns, in_burst_ns));
    }
}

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
}

/// How a run of the command ended.
pub struct RunEnd {
    pub time_ns: u64,
    pub pid: Pid,
    pub exit_status: i32,
    pub charged_ns: Option<u64>,
    /// Whether records were lost during the run.
    pub had_losses: bool,
}

/// The runs of the command, and the CPU time that was measured in each and charged to each.
#[derive(Default)]
pub struct Accounting {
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

    /// Compares the kernel's charge with what was measured, and puts the run's marker on the command's track.
    pub fn end_run(&mut self, end: RunEnd, tracks: &mut [PendingProcessTrack]) {
        let (root, number) = (std::mem::take(&mut self.roots).remove(&end.pid), self.runs.len() as u32);
        let (Some(run), Some(root)) = (self.runs.last_mut(), root) else { return };
        let end_ns = end.time_ns.max(run.start_ns);
        run.end_ns = Some(end_ns);
        if let Some(charged_ns) = end.charged_ns {
            let beyond_root_ns = charged_ns.min(MAX_NS).saturating_sub(root.tree_cpu_ns);
            let orphans_ns = run.parentless_cpu_ns.saturating_sub(root.tree_cpu_ns);
            // Orphans are in the charge only if a reaper within the tree, or the recorder, waited for them.
            let were_reaped = beyond_root_ns >= orphans_ns / 2;
            run.unmeasured_ns = beyond_root_ns.saturating_sub(if were_reaped { orphans_ns } else { 0 });
        }
        run.track_for_loss = end.had_losses.then_some(root.track);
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
        weigh_thread(thread, usage.map(|usage| usage.cpu_ns), account.early, setup);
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
        main.samples.extend(account.activity.overhead(main.end_ns));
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
    pub fn add_root(&mut self, pid: Pid, track: usize, account: ProcessAccount) {
        if !self.runs.is_empty() {
            self.roots.insert(pid, Root { track, tree_cpu_ns: account.tree_cpu_ns() });
        }
    }

    /// Gives every sample its final weight, and puts them in order. Adds at most `room` of them.
    pub fn settle(&self, tracks: &mut [PendingProcessTrack], setup: &Setup, mut room: usize) {
        let runs = &self.runs;
        let mut programs: FxHashMap<Arc<str>, Vec<&mut PendingThreadTrack>> = FxHashMap::default();
        for track in tracks.iter_mut() {
            programs.entry(track.main.name.clone()).or_default().extend(track.threads_mut());
        }
        for threads in programs.values_mut() {
            short_tasks::settle(threads, runs, setup);
            remove_excess(threads);
        }
        overhead::settle(tracks, runs);
        for thread in tracks.iter_mut().flat_map(PendingProcessTrack::threads_mut) {
            even::even_out(thread, runs, setup.interval_ns, &mut room);
        }
    }
}

/// Decides what the samples of a thread that has ended stand for.
fn weigh_thread(
    thread: &mut PendingThreadTrack,
    cpu_ns: Option<u64>,
    early: Option<(u64, u64)>,
    setup: &Setup,
) {
    let time = thread.end_ns;
    if let (Some(cpu_ns), Some((early_ns, in_burst_ns))) = (cpu_ns, early)
        && cpu_ns < EARLY_INTERVALS * setup.interval_ns
    {
        thread.cpu_ns = cpu_ns;
        thread.samples.retain(|sample| sample.kind != WeightKind::Burst || in_burst_ns > 0);
        thread.samples.push(PendingSample::label(time, early_ns, Label::NotSampled, WeightKind::ShortTask));
        thread.samples.extend(
            (in_burst_ns > 0)
                .then(|| PendingSample::label(time, in_burst_ns, Label::NotSampled, WeightKind::InBurst)),
        );
        return;
    }
    // It lived long enough for its own ticks to describe it.
    thread.samples.retain(|sample| sample.kind != WeightKind::Burst);
    thread
        .samples
        .iter_mut()
        .filter(|sample| sample.kind == WeightKind::ShortTaskTick)
        .for_each(|sample| sample.kind = WeightKind::Tick);
    let seen_ns = total(
        thread
            .samples
            .iter()
            .filter(|sample| sample.kind != WeightKind::Blocked)
            .map(|sample| sample.weight_ns),
    );
    thread.cpu_ns = cpu_ns.unwrap_or(seen_ns);
    let rest_ns = thread.cpu_ns.saturating_sub(seen_ns);
    let kernel_ns = if setup.kernel_sampled { 0 } else { rest_ns - rest_ns % setup.interval_ns };
    for (ns, label) in [(kernel_ns, Label::Kernel), (rest_ns - kernel_ns, Label::NotSampled)] {
        thread.samples.extend((ns > 0).then(|| PendingSample::label(time, ns, label, WeightKind::Unsampled)));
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
