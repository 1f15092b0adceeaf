//! Infers waits from the gaps between samples, for a profile that does not hold them.

use forkprof_profile::model::{Profile, Sample, Wait, WaitKind};

use super::task::Task;

/// A gap of more than this many intervals is a wait.
const LEAST_GAP: u64 = 3;

pub fn waits(profile: &Profile, task: &Task) -> Vec<Wait> {
    let least_ns = LEAST_GAP.saturating_mul(profile.meta.interval_ns);
    let (mut waits, mut start_ns, mut longest) = (Vec::new(), task.life.start, None::<&Sample>);
    let mut end_gap = |start_ns: u64, end_ns: u64, blocked: Option<&Sample>| {
        let (waited_ns, stack) = (end_ns.saturating_sub(start_ns), blocked.map(|sample| sample.stack));
        if waited_ns > least_ns {
            waits.push(Wait { start_ns, end_ns, kind: WaitKind::Unknown, stack, waited_ns, count: 1 });
        }
    };
    for sample in task.samples.iter().filter(|sample| sample.time_ns <= task.life.end) {
        if profile.is_off_cpu(sample.stack) {
            longest = longest.filter(|longest| longest.weight_ns >= sample.weight_ns).or(Some(sample));
        } else {
            end_gap(start_ns, sample.time_ns.saturating_sub(sample.weight_ns), longest.take());
            start_ns = start_ns.max(sample.time_ns);
        }
    }
    end_gap(start_ns, task.life.end, longest);
    waits
}
