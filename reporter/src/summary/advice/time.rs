//! Advice on time that has no stack at all.

use forkprof_profile::model::{MarkerKind, Profile};

use super::gaps::Gaps;
use crate::text::{count, percent};

/// Below this interval, taking a sample can last longer than the wait for the next.
const SAFE_INTERVAL_NS: u64 = 50_000;
/// A command mostly waited if it ran for this long, and for this many times its CPU time.
const LONG_WALL_NS: u64 = 250_000_000;
const WALL_PER_CPU: u64 = 5;

pub fn for_unsampled_time(gaps: &Gaps) -> Option<String> {
    let in_kernel = gaps.large(gaps.kernel_ns).filter(|_| !gaps.recording.kernel_sampled);
    if gaps.profile.meta.interval_ns >= SAFE_INTERVAL_NS {
        return Some(format!(
            "{} of the time is in the kernel, which this user may not sample. The ranking of functions leaves that \
             time out, as its callers are not known. `sudo sysctl kernel.perf_event_paranoid=1` shows them.",
            in_kernel?
        ));
    }
    let share = gaps.large(gaps.kernel_ns + gaps.not_sampled_ns)?;
    let cause = match in_kernel {
        // Without samples in the kernel, a skipped tick looks like one that fell there.
        Some(_) => {
            "It is in the kernel, which this user may not sample, or the timer skipped ticks at this rate"
        }
        None => "At this rate the timer skips ticks",
    };
    Some(format!("{share} of the time has no sample. {cause}; lower --rate."))
}

pub fn for_setuid_execs(profile: &Profile) -> Option<String> {
    let markers = profile.processes.iter().flat_map(|process| {
        process.threads.iter().flat_map(|thread| &thread.markers).map(move |marker| (process, marker))
    });
    let mut names: Vec<_> = markers
        .filter(|(_, marker)| matches!(&marker.kind, MarkerKind::Process(run) if run.setuid))
        .map(|(process, _)| &*process.name)
        .collect();
    let execs = count(names.len(), "setuid exec");
    names.sort_unstable();
    names.dedup();
    (!names.is_empty()).then(|| {
        format!(
            "The kernel ended the tracking at {execs} ({}); the time after it is under [not sampled].",
            names.join(", ")
        )
    })
}

/// Says nothing where sampling was off for a part of the run, as the CPU time is then only that of the rest.
pub fn for_waiting(gaps: &Gaps) -> Option<String> {
    let markers = gaps.profile.threads().flat_map(|thread| &thread.markers);
    let runs = markers.filter(|marker| matches!(marker.kind, MarkerKind::Run { .. }));
    let (wall_ns, cpu_ns) = (runs.map(|run| run.end_ns - run.start_ns).sum::<u64>(), gaps.coverage.cpu_ns);
    let has_waited = wall_ns >= LONG_WALL_NS && wall_ns / WALL_PER_CPU >= cpu_ns;
    (has_waited && gaps.recording.causes.options.samples_whole_runs).then(|| {
        format!(
            "The CPU time is only {} of the wall time. Unless the command slept, or waited for a disk or a busy \
             CPU, its work may have gone to a daemon outside its process tree, which --pid can profile.",
            percent(cpu_ns as f64, wall_ns as f64)
        )
    })
}
