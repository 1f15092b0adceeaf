//! Cuts and joins the time without a stack into samples of about one interval.
//!
//! When several tracks are selected, the viewer counts samples and ignores their weights.

use super::{Run, run_at};
use crate::lane::{Lane, Slice};
use crate::stacks::Label;

const LABELS: [Label; 4] = [Label::Kernel, Label::StartAndExit, Label::Lost, Label::NotSampled];
/// A part of an interval is moved at most this many intervals back in time.
const REACH: u64 = 1000;

/// Also puts the slices in order of time. Each new one uses up one of `room`.
pub fn even_out(lane: &mut Lane, runs: &[Run], interval_ns: u64, room: &mut usize) {
    lane.slices.retain(|slice| slice.weight_ns > 0);
    lane.slices.sort_by_key(|slice| slice.time_ns);
    let mut even: Vec<Slice> = Vec::new();
    // For each label, its latest slice.
    let mut latest = [None::<usize>; LABELS.len()];
    for mut slice in std::mem::take(&mut lane.slices) {
        let Some(label) = LABELS.iter().position(|label| label.path() == slice.path) else {
            even.push(slice);
            continue;
        };
        let run = run_at(runs, slice.time_ns);
        if let Some(open) = latest[label].map(|index| &mut even[index])
            && open.weight_ns.saturating_add(slice.weight_ns / 2) < interval_ns
            && (slice.time_ns - open.time_ns) / REACH < interval_ns
            && run_at(runs, open.time_ns) == run
        {
            open.weight_ns += slice.weight_ns;
            continue;
        }
        let more = (slice.weight_ns.saturating_add(interval_ns / 2) / interval_ns)
            .saturating_sub(1)
            .min(*room as u64);
        *room -= more as usize;
        // The time passed since the previous slice, and within the same run.
        let run_start = run.checked_sub(1).map_or(0, |run| runs[run].start_ns);
        let since = even.last().map_or(lane.start_ns, |previous| previous.time_ns).max(run_start);
        let step_ns = (slice.time_ns.saturating_sub(since) / (more + 1)).min(interval_ns);
        let weight_ns = slice.weight_ns / (more + 1);
        even.extend((1..=more).rev().map(|back| Slice {
            time_ns: slice.time_ns - back * step_ns,
            weight_ns,
            ..slice
        }));
        slice.weight_ns -= more * weight_ns;
        latest[label] = Some(even.len());
        even.push(slice);
    }
    lane.slices = even;
}
