//! The runs in a profile, and whether two sides' runs took turns.

use forkprof_profile::model::{MarkerKind, Profile, Sample, labels};

use super::analysis::Design;
use crate::text::ms;

/// The samples of a run that is shorter than this many intervals may stand for the time of other runs.
const BRIEF_INTERVALS: u64 = 10;

pub struct Run {
    start_ns: u64,
    pub start_unix_ms: f64,
    pub wall_ms: f64,
    pub failed: bool,
    /// For a run that is too brief for its samples to tell: its CPU time by its processes' clocks.
    pub brief_cpu_ms: Option<f64>,
}

/// In order of time. A profile without iterations is one run.
pub fn runs(profile: &Profile) -> Vec<Run> {
    let run = |start_ns: u64, end_ns: u64, failed| Run {
        start_ns,
        start_unix_ms: profile.meta.start_unix_ms + ms(start_ns),
        wall_ms: ms(end_ns.saturating_sub(start_ns)),
        failed,
        brief_cpu_ms: None,
    };
    let markers = profile.threads().flat_map(|thread| &thread.markers);
    let iterations = markers.filter_map(|marker| match marker.kind {
        MarkerKind::Run { exit_status, .. } => Some(run(marker.start_ns, marker.end_ns, exit_status != 0)),
        _ => None,
    });
    let mut runs: Vec<Run> = iterations.collect();
    runs.sort_by_key(|run| run.start_ns);
    if runs.is_empty() {
        let times = || samples(profile).map(|sample| sample.time_ns);
        let end_ns = times().max().map_or(0, |last| last + profile.meta.interval_ns);
        runs.push(run(times().min().unwrap_or(0), end_ns, false));
    } else if profile.counted().is_none() {
        clock_brief_runs(profile, &mut runs);
    }
    runs
}

fn clock_brief_runs(profile: &Profile, runs: &mut [Run]) {
    let processes =
        profile.threads().flat_map(|thread| &thread.markers).filter_map(|marker| match &marker.kind {
            MarkerKind::Process(process) => Some((marker.start_ns, process.cpu_ns)),
            _ => None,
        });
    let is_overhead = |sample: &&Sample| {
        [labels::START_AND_EXIT, labels::UNACCOUNTED]
            .contains(&&*profile.function(profile.leaf(sample.stack)).name)
    };
    let overhead = samples(profile).filter(is_overhead).map(|sample| (sample.time_ns, sample.weight_ns));
    for (time_ns, cpu_ns) in processes.chain(overhead) {
        let run = &mut runs[run_at(runs, time_ns)];
        if run.wall_ms < ms(profile.meta.interval_ns.saturating_mul(BRIEF_INTERVALS)) {
            *run.brief_cpu_ms.get_or_insert(0.0) += ms(cpu_ns);
        }
    }
}

/// The latest run that had begun at a time.
pub fn run_at(runs: &[Run], time_ns: u64) -> usize {
    runs.partition_point(|run| run.start_ns <= time_ns).saturating_sub(1)
}

fn samples(profile: &Profile) -> impl Iterator<Item = &Sample> {
    profile.threads().flat_map(|thread| &thread.samples)
}

pub fn cpu_samples(profile: &Profile) -> impl Iterator<Item = &Sample> {
    samples(profile).filter(|sample| !profile.is_off_cpu(sample.stack))
}

/// The sides are interleaved if all their runs take turns, or those of each pair of profiles do, as with
/// jobs that ran at the same time.
pub fn design([base, new]: &[Vec<Vec<Run>>; 2]) -> Design {
    let in_pairs =
        || base.len() == new.len() && base.chunks(1).zip(new.chunks(1)).all(|(a, b)| take_turns(a, b));
    if take_turns(base, new) || in_pairs() {
        Design::Interleaved
    } else {
        Design::Separate([base.len(), new.len()])
    }
}

/// Whether the n-th runs of both sides come before both of the next.
fn take_turns(base: &[Vec<Run>], new: &[Vec<Run>]) -> bool {
    let [base, new] =
        [base, new].map(|side| side.iter().flatten().map(|run| run.start_unix_ms).collect::<Vec<_>>());
    let rounds = base.iter().zip(&new).map(|(a, &b)| (a.min(b), a.max(b)));
    base.len() > 1 && base.len() == new.len() && rounds.is_sorted_by(|earlier, later| earlier.1 < later.0)
}
