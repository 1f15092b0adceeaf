//! Cuts and joins the time without a stack into samples of about one interval.
//!
//! When several tracks are selected, the viewer counts samples and ignores their weights.

use super::runs::{Run, run_at};
use crate::samples::PendingSample;
use crate::stacks::Label;
use crate::tracks::PendingThreadTrack;

const LABELS: [Label; 5] =
    [Label::Kernel, Label::StartAndExit, Label::Lost, Label::NotSampled, Label::Unaccounted];
/// A part of an interval is moved at most this many intervals back in time.
const REACH: u64 = 1000;

/// Also puts the samples in order of time. Each new one uses up one of `room`.
pub fn even_out(thread: &mut PendingThreadTrack, runs: &[Run], interval_ns: u64, room: &mut usize) {
    thread.samples.retain(|sample| sample.weight_ns > 0);
    thread.samples.sort_by_key(|sample| sample.time_ns);
    let mut even: Vec<PendingSample> = Vec::new();
    // For each label, its latest sample.
    let mut latest = [None::<usize>; LABELS.len()];
    for mut sample in std::mem::take(&mut thread.samples) {
        let Some(label) = LABELS.iter().position(|label| label.stack() == sample.stack) else {
            even.push(sample);
            continue;
        };
        let run = run_at(runs, sample.time_ns);
        if let Some(open) = latest[label].map(|index| &mut even[index])
            && open.weight_ns.saturating_add(sample.weight_ns / 2) < interval_ns
            && (sample.time_ns - open.time_ns) / REACH < interval_ns
            && run_at(runs, open.time_ns) == run
        {
            open.weight_ns += sample.weight_ns;
            continue;
        }
        let more = (sample.weight_ns.saturating_add(interval_ns / 2) / interval_ns)
            .saturating_sub(1)
            .min(*room as u64);
        *room -= more as usize;
        // The time passed since the previous sample, and within the same run.
        let run_start = run.checked_sub(1).map_or(0, |run| runs[run].start_ns);
        let since = even.last().map_or(thread.start_ns, |previous| previous.time_ns).max(run_start);
        let step_ns = (sample.time_ns.saturating_sub(since) / (more + 1)).min(interval_ns);
        let weight_ns = sample.weight_ns / (more + 1);
        even.extend((1..=more).rev().map(|back| PendingSample {
            time_ns: sample.time_ns - back * step_ns,
            weight_ns,
            ..sample
        }));
        sample.weight_ns -= more * weight_ns;
        latest[label] = Some(even.len());
        even.push(sample);
    }
    thread.samples = even;
}
