//! Decides what the samples of a thread that has ended stand for.

use forkprof_recorder::event::{Setup, Stage};

use crate::durations::{MAX_NS, total};
use crate::samples::{PendingSample, PoolId, Role, WeightKind};
use crate::stacks::Label;
use crate::tracks::PendingThreadTrack;

/// A task that uses less CPU time than this many intervals is a short task.
const SHORT_TASK: u64 = 5;
/// More than any recorder writes.
const MAX_STAGES: usize = 16;

/// What is known of a live thread's CPU time, besides its samples.
#[derive(Default)]
pub struct ThreadAccount {
    stages: Vec<Stage>,
}

impl ThreadAccount {
    pub fn set_stages(&mut self, stages: impl IntoIterator<Item = Stage>) {
        let bounded = |Stage { cpu_ns, in_burst_ns, due_ns }| Stage {
            cpu_ns: cpu_ns.min(MAX_NS),
            in_burst_ns: in_burst_ns.min(MAX_NS),
            due_ns: due_ns.min(MAX_NS),
        };
        self.stages = stages.into_iter().take(MAX_STAGES).map(bounded).collect();
    }

    /// For old spools, which have one stage and do not say which samples were due in it.
    pub fn set_early_time(&mut self, cpu_ns: u64, in_burst_ns: u64, interval_ns: u64) {
        // Their bursts sampled ten times in an interval, and a task ends half a period after its last sample.
        let tail_ns = (interval_ns / 10).max(100_000) / 2;
        self.set_stages([Stage { cpu_ns, in_burst_ns, due_ns: in_burst_ns.saturating_sub(tail_ns) }]);
    }

    /// With no `cpu_ns`, the thread's end was not recorded, and its samples are all that is known.
    pub(super) fn close(self, thread: &mut PendingThreadTrack, cpu_ns: Option<u64>, setup: &Setup) {
        let mut stages = if cpu_ns.is_some() { self.stages } else { Vec::new() };
        let is_short = cpu_ns.is_some_and(|cpu_ns| cpu_ns < SHORT_TASK * setup.interval_ns);
        if is_short && !stages.is_empty() {
            let sum = |part: fn(&Stage) -> u64| total(stages.iter().map(part));
            let [cpu_ns, in_burst_ns, due_ns] =
                [sum(|stage| stage.cpu_ns), sum(|stage| stage.in_burst_ns), sum(|stage| stage.due_ns)];
            stages = vec![Stage { cpu_ns, in_burst_ns, due_ns }];
        }
        let pool_of = |stage: usize| if is_short { PoolId::SHORT_TASKS } else { PoolId(stage as u8) };
        thread.samples.retain_mut(|sample| {
            let WeightKind::Pooled(PoolId(index), role) = sample.kind else { return true };
            let stage = stages.get(if is_short { 0 } else { index.into() });
            sample.kind = stage.map_or(WeightKind::Tick, |_| WeightKind::Pooled(pool_of(index.into()), role));
            role == Role::Tick || stage.is_some_and(|stage| stage.in_burst_ns > 0)
        });

        let is_settled =
            |sample: &&PendingSample| matches!(sample.kind, WeightKind::Tick | WeightKind::Unsampled);
        let settled = thread.samples.iter().filter(is_settled).map(|sample| sample.weight_ns);
        let seen_ns = total(settled.chain(stages.iter().map(|stage| stage.cpu_ns)));
        thread.cpu_ns = cpu_ns.unwrap_or(seen_ns);
        let mut add = |time_ns, weight_ns, kind| {
            if weight_ns > 0 {
                thread.samples.push(PendingSample::label(time_ns, weight_ns, Label::NotSampled, kind));
            }
        };
        // Samples at a thread's end can be joined with those of the next, which keeps a storm's profile small.
        let time_ns = if is_short { thread.end_ns } else { thread.start_ns };
        for (index, stage) in stages.iter().enumerate() {
            for (ns, role) in
                [(stage.cpu_ns, Role::CpuTime), (stage.in_burst_ns, Role::InBurst), (stage.due_ns, Role::Due)]
            {
                add(time_ns, ns, WeightKind::Pooled(pool_of(index), role));
            }
        }
        add(thread.end_ns, thread.cpu_ns.saturating_sub(seen_ns), WeightKind::Unsampled);
    }
}
