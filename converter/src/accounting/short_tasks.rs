//! Lets the short tasks that ran during bursts stand for all the short tasks of their program.

use forkprof_recorder::event::{Setup, burst_interval_ns};
use rustc_hash::FxHashMap;

use super::runs::{Run, run_at};
use crate::durations::ratio;
use crate::samples::{PendingSample, WeightKind};
use crate::stacks::Label;
use crate::tracks::PendingThreadTrack;

/// Bursts stand for the others only if they met this many tasks, and need no more scaling than this.
const LEAST_TASKS: u64 = 4;
const MOST_SCALING: u64 = 50;
/// A run shorter than this many intervals is itself a short task, and is pooled with the others like it.
const SHORT_RUN: u64 = 10;

/// The short tasks of one program and thread name, in one run.
#[derive(Default)]
struct Pool {
    cpu_ns: u64,
    in_burst_ns: u64,
    tasks_in_burst: u64,
    burst_weight_ns: u64,
    tick_weight_ns: u64,
}

/// What each kind of sample in a pool is multiplied by.
struct Scales {
    burst: f64,
    tick: f64,
    kernel: f64,
    not_sampled: f64,
}

impl Pool {
    fn add(&mut self, sample: &PendingSample) {
        let sum = match sample.kind {
            WeightKind::ShortTask => &mut self.cpu_ns,
            WeightKind::InBurst => &mut self.in_burst_ns,
            WeightKind::Burst => &mut self.burst_weight_ns,
            _ => &mut self.tick_weight_ns,
        };
        *sum = sum.saturating_add(sample.weight_ns);
        self.tasks_in_burst += if sample.kind == WeightKind::InBurst { sample.merged.into() } else { 0 };
    }

    fn scales(&self, setup: &Setup) -> Scales {
        if self.tasks_in_burst < LEAST_TASKS || self.cpu_ns / MOST_SCALING > self.in_burst_ns {
            let not_sampled = 1.0 - ratio(self.tick_weight_ns, self.cpu_ns).min(1.0);
            return Scales { burst: 0.0, tick: 1.0, kernel: 0.0, not_sampled };
        }
        let rest_ns = self.in_burst_ns.saturating_sub(self.burst_weight_ns);
        // Each task ends, on average, half an interval after its last sample.
        let tails_ns =
            self.tasks_in_burst.saturating_mul(burst_interval_ns(setup.interval_ns).unwrap_or(0) / 2);
        let kernel_ns = if setup.kernel_sampled { 0 } else { rest_ns.saturating_sub(tails_ns) };
        Scales {
            burst: ratio(self.cpu_ns, self.in_burst_ns.max(self.burst_weight_ns)),
            tick: 0.0,
            kernel: ratio(kernel_ns, self.in_burst_ns),
            not_sampled: ratio(rest_ns - kernel_ns, self.in_burst_ns),
        }
    }
}

fn is_pooled(sample: &PendingSample) -> bool {
    matches!(
        sample.kind,
        WeightKind::ShortTask | WeightKind::ShortTaskTick | WeightKind::Burst | WeightKind::InBurst
    )
}

/// Leaves only ticks and unsampled time in the threads of one program.
pub fn settle(threads: &mut [&mut PendingThreadTrack], runs: &[Run], setup: &Setup) {
    let is_short =
        |run: &Run| run.end_ns.is_some_and(|end| end - run.start_ns < SHORT_RUN * setup.interval_ns);
    let group = |sample: &PendingSample| {
        run_at(runs, sample.time_ns).checked_sub(1).filter(|&run| !is_short(&runs[run]))
    };
    let mut pools: FxHashMap<_, Pool> = FxHashMap::default();
    for thread in threads.iter() {
        for sample in thread.samples.iter().filter(|sample| is_pooled(sample)) {
            pools.entry((thread.name.clone(), group(sample))).or_default().add(sample);
        }
    }
    for thread in threads {
        let mut in_kernel = Vec::new();
        for sample in thread.samples.iter_mut().filter(|sample| is_pooled(sample)) {
            let scales = pools[&(thread.name.clone(), group(sample))].scales(setup);
            if sample.kind == WeightKind::ShortTask && scales.kernel > 0.0 {
                let mut part = PendingSample::label(
                    sample.time_ns,
                    sample.weight_ns,
                    Label::Kernel,
                    WeightKind::Unsampled,
                );
                part.scale(scales.kernel);
                in_kernel.push(part);
            }
            let (scale, kind) = match sample.kind {
                WeightKind::Burst => (scales.burst, WeightKind::Tick),
                WeightKind::ShortTaskTick => (scales.tick, WeightKind::Tick),
                WeightKind::ShortTask => (scales.not_sampled, WeightKind::Unsampled),
                _ => (0.0, WeightKind::Unsampled),
            };
            sample.scale(scale);
            sample.kind = kind;
        }
        thread.samples.append(&mut in_kernel);
    }
}
