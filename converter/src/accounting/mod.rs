//! Makes the weights of the samples add up to the CPU time that was measured.
//! `docs/accounting.md` explains the method.

mod even;
mod overhead;
mod runs;
mod short_tasks;

use std::sync::Arc;

use forkprof_recorder::event::{EARLY_INTERVALS, Setup};
use rustc_hash::FxHashMap;

pub use overhead::Activity;
pub use runs::{Run, run_at};

use super::lane::{Kind, Lane, Slice};
use super::stacks::Label;
use super::total;
use super::tracks::Track;

/// Decides what the samples of a thread that has ended stand for.
pub fn close_thread(lane: &mut Lane, cpu_ns: Option<u64>, early: Option<(u64, u64)>, setup: &Setup) {
    let time = lane.end_ns;
    if let (Some(cpu_ns), Some((early_ns, in_burst_ns))) = (cpu_ns, early)
        && cpu_ns < EARLY_INTERVALS * setup.interval_ns
    {
        lane.cpu_ns = cpu_ns;
        lane.slices.retain(|slice| slice.kind != Kind::Burst || in_burst_ns > 0);
        lane.slices.push(Slice::label(time, early_ns, Label::NotSampled, Kind::ShortTask));
        lane.slices.extend(
            (in_burst_ns > 0).then(|| Slice::label(time, in_burst_ns, Label::NotSampled, Kind::InBurst)),
        );
        return;
    }
    // It lived long enough for its own ticks to describe it.
    lane.slices.retain(|slice| slice.kind != Kind::Burst);
    lane.slices
        .iter_mut()
        .filter(|slice| slice.kind == Kind::ShortTaskTick)
        .for_each(|slice| slice.kind = Kind::Tick);
    let seen_ns =
        total(lane.slices.iter().filter(|slice| slice.kind != Kind::Blocked).map(|slice| slice.weight_ns));
    lane.cpu_ns = cpu_ns.unwrap_or(seen_ns);
    let rest_ns = lane.cpu_ns.saturating_sub(seen_ns);
    let kernel_ns = if setup.kernel_sampled { 0 } else { rest_ns - rest_ns % setup.interval_ns };
    for (ns, label) in [(kernel_ns, Label::Kernel), (rest_ns - kernel_ns, Label::NotSampled)] {
        lane.slices.extend((ns > 0).then(|| Slice::label(time, ns, label, Kind::Unsampled)));
    }
}

/// Gives every slice its final weight, and puts them in order. Adds at most `room` of them.
pub fn settle(tracks: &mut [Track], runs: &[Run], setup: &Setup, mut room: usize) {
    let mut programs: FxHashMap<Arc<str>, Vec<&mut Lane>> = FxHashMap::default();
    for track in tracks.iter_mut() {
        programs.entry(track.main.name.clone()).or_default().extend(track.lanes_mut());
    }
    for lanes in programs.values_mut() {
        short_tasks::settle(lanes, runs, setup);
        remove_excess(lanes);
    }
    overhead::settle(tracks, runs);
    for lane in tracks.iter_mut().flat_map(Track::lanes_mut) {
        even::even_out(lane, runs, setup.interval_ns, &mut room);
    }
}

/// The kernel hands running timers from one task to another, so a tick can stand for time that was
/// measured on a sibling, and labelled there. Those labels give way first.
fn remove_excess(lanes: &mut [&mut Lane]) {
    let lost = Label::Lost.path();
    let is_label = |slice: &Slice| slice.kind == Kind::Unsampled && slice.path != lost;
    let is_other =
        |slice: &Slice| slice.kind == Kind::Tick || slice.kind == Kind::Unsampled && slice.path == lost;
    let sum = |keep: &dyn Fn(&Slice) -> bool| {
        total(
            lanes
                .iter()
                .flat_map(|lane| &lane.slices)
                .filter(|slice| keep(slice))
                .map(|slice| slice.weight_ns),
        )
    };
    let (cpu_ns, label_ns, other_ns) =
        (total(lanes.iter().map(|lane| lane.cpu_ns)), sum(&is_label), sum(&is_other));
    let label_scale = ratio(cpu_ns.saturating_sub(other_ns), label_ns).min(1.0);
    let other_scale = ratio(cpu_ns, other_ns).min(1.0);
    for slice in lanes.iter_mut().flat_map(|lane| &mut lane.slices) {
        if is_label(slice) {
            slice.scale(label_scale);
        } else if is_other(slice) {
            slice.scale(other_scale);
        }
    }
}

fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

impl Slice {
    fn scale(&mut self, factor: f64) {
        self.weight_ns = (self.weight_ns as f64 * factor).round() as u64;
    }
}
