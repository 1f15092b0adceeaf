//! Reasons to doubt a comparison.

use std::collections::BTreeSet;

use forkprof_profile::model::{Profile, Recording};

use super::runs::{Run, cpu_samples};
use crate::text::{count, percent, plain};

/// A smaller share of lost samples only widens the intervals a little.
const NOTABLE_LOSS: f64 = 0.01;

pub const TIMED_HARNESS: &str = "The command is a benchmark harness, which runs fewer iterations of slower code, so its \
                                 total time says little. `forkprof bench` compares the time of one iteration.";

pub fn of(sides: [&[Profile]; 2], runs: &[Vec<Vec<Run>>; 2]) -> Vec<String> {
    type Describe = fn(&Profile) -> Option<String>;
    let aspects: [(&str, Describe); 4] = [
        ("machine", |profile| {
            profile.meta.recording.as_ref().map(|r| format!("{} × {}", r.cpu_count, r.cpu_model))
        }),
        ("machine's system", |profile| profile.meta.recording.as_ref().map(|recording| recording.os.clone())),
        ("sampling rate", |profile| {
            let interval_ns = profile.meta.interval_ns.max(1) as f64;
            Some(profile.counted().map_or(format!("{:.0} Hz", 1e9 / interval_ns), |counted| {
                format!("a period of {}", counted.events(interval_ns))
            }))
        }),
        ("recording mode", |profile| {
            Some(profile.meta.recording.as_ref().map_or("another profiler".into(), mode))
        }),
    ];
    let mut warnings = Vec::new();
    for (aspect, describe) in aspects {
        let [base, new] = sides.map(|profiles| profiles.iter().filter_map(describe).collect::<BTreeSet<_>>());
        if base.union(&new).count() > 1 {
            let [base, new] = [base, new].map(|values| Vec::from_iter(values).join(" and "));
            warnings.push(format!("The {aspect} differs: {base} for the base, {new} for the new side."));
        }
    }
    for ((side, profiles), runs) in ["base", "new side"].into_iter().zip(sides).zip(runs) {
        let failed = runs.iter().flatten().filter(|run| run.failed).count();
        if failed > 0 {
            warnings.push(format!("The command failed in {} of the {side}.", count(failed, "run")));
        }
        let recordings = profiles.iter().filter_map(|profile| profile.meta.recording.as_ref());
        let lost = recordings.map(Recording::lost_share).fold(0.0, f64::max);
        if lost >= NOTABLE_LOSS {
            let share = percent(lost, 1.0);
            warnings.push(format!("A recording of the {side} lost {share} of its samples; a lower --rate or --stack-size loses fewer."));
        }
        if profiles.iter().any(|profile| cpu_samples(profile).next().is_none()) {
            warnings.push(format!("A profile of the {side} holds no CPU time."));
        }
    }
    warnings.iter().map(|warning| plain(warning).into_owned()).collect()
}

fn mode(recording: &Recording) -> String {
    let features = [
        (recording.kernel_sampled, " + kernel"),
        (recording.off_cpu, " + off-CPU"),
        (recording.jit, " + JIT"),
    ];
    features
        .iter()
        .filter(|(is_on, _)| *is_on)
        .fold(recording.source.clone(), |mode, (_, feature)| mode + feature)
}
