//! Keeps a long recording within what memory and the viewer can hold, by merging with weights kept.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Converter;
use super::accounting::{Run, run_at};
use super::lane::Lane;
use forkprof_profile::model::{Marker, MarkerKind, MemorySample};

/// How much a profile holds before things are merged.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub samples: usize,
    pub markers: usize,
    pub tracks: usize,
    /// Distinct call paths, and their prefixes.
    pub stacks: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { samples: 1_000_000, markers: 200_000, tracks: 5000, stacks: 4_000_000 }
    }
}

pub struct Ledger {
    budget: Budget,
    /// No fewer than there are, and the count at which to look again.
    samples: (usize, usize),
    markers: (usize, usize),
    /// Equal samples within one window of this length are one; 0 until the budget is reached.
    window_ns: u64,
    has_merged_markers: bool,
    dropped_markers: u64,
}

impl Ledger {
    pub fn new(budget: Budget) -> Self {
        let (samples, markers) = ((0, budget.samples), (0, budget.markers));
        Self { budget, samples, markers, window_ns: 0, has_merged_markers: false, dropped_markers: 0 }
    }

    pub fn count_samples(&mut self, count: usize) {
        self.samples.0 += count;
    }

    pub fn room_for_samples(&self) -> usize {
        if self.window_ns > 0 { 0 } else { self.budget.samples.saturating_sub(self.samples.0) }
    }

    pub fn count_process_marker(&mut self) {
        self.markers.0 += 1;
    }

    /// Markers that all have different names cannot be merged, so at some point no more are taken.
    pub fn admits_marker(&mut self) -> bool {
        let has_room = self.markers.0 < 2 * self.budget.markers;
        self.markers.0 += usize::from(has_room);
        self.dropped_markers += u64::from(!has_room);
        has_room
    }
}

impl Converter {
    pub(super) fn keep_to_budget(&mut self) {
        let budget = self.ledger.budget;
        if self.ledger.samples.0 > self.ledger.samples.1 {
            // Room is made for a good while, so that the work of merging is spread thin.
            let goal = budget.samples * 3 / 4;
            let mut count = self.merge_samples();
            while count > goal && self.ledger.window_ns <= self.latest_ns {
                self.ledger.window_ns = 2 * self.ledger.window_ns.max(self.setup.interval_ns);
                count = self.merge_samples();
            }
            self.ledger.samples = (count, budget.samples.max(count + count / 4));
        }
        if self.ledger.markers.0 > self.ledger.markers.1 {
            let runs = std::mem::take(&mut self.runs);
            let count: usize = self.lanes().map(|lane| merge_markers(lane, &runs)).sum();
            self.runs = runs;
            self.ledger.has_merged_markers = true;
            self.ledger.markers = (count, budget.markers.max(count + count / 4));
        }
    }

    fn lanes(&mut self) -> impl Iterator<Item = &mut Lane> {
        let tracks =
            self.tracks.all.iter_mut().chain(self.processes.values_mut().map(|process| &mut process.track));
        tracks
            .flat_map(|track| track.lanes_mut())
            .chain(self.threads.values_mut().map(|thread| &mut thread.lane))
    }

    fn memory_tracks(&mut self) -> impl Iterator<Item = &mut Vec<MemorySample>> {
        let tracks =
            self.tracks.all.iter_mut().chain(self.processes.values_mut().map(|process| &mut process.track));
        tracks.map(|track| &mut track.memory)
    }

    /// Tells how many are left.
    fn merge_samples(&mut self) -> usize {
        let window_ns = self.ledger.window_ns;
        if window_ns > 0 {
            let runs = std::mem::take(&mut self.runs);
            self.lanes().for_each(|lane| merge_slices(lane, window_ns, &runs));
            self.memory_tracks().for_each(|memory| merge_memory(memory, window_ns));
            self.runs = runs;
        }
        let slices: usize = self.lanes().map(|lane| lane.slices.len()).sum();
        slices + self.memory_tracks().map(|memory| memory.len()).sum::<usize>()
    }

    pub(super) fn budget_notes(&self) -> impl Iterator<Item = String> + use<> {
        let Ledger { budget, window_ns, has_merged_markers, dropped_markers, .. } = self.ledger;
        let Budget { samples, markers, tracks, stacks } = budget;
        let window_ms = window_ns as f64 / 1e6;
        let notes = [
            (
                window_ns > 0,
                format!(
                    "past {samples} samples, equal ones within {window_ms} ms were merged, with their weights kept"
                ),
            ),
            (
                has_merged_markers,
                format!(
                    "past {markers} markers, neighbours of one kind were merged, with their counts and CPU times kept"
                ),
            ),
            (
                dropped_markers > 0,
                format!(
                    "{dropped_markers} region and compilation markers were left out, as there were too many"
                ),
            ),
            (
                self.tracks.quota.was_exceeded,
                format!("past {tracks} tracks, tasks were merged onto shared ones, with their weights kept"),
            ),
            (
                self.stacks.has_overflowed,
                format!("past {stacks} call paths, new ones kept only their last frame, under [truncated]"),
            ),
        ];
        notes.into_iter().filter_map(|(holds, note)| holds.then_some(note))
    }
}

fn merge_slices(lane: &mut Lane, window_ns: u64, runs: &[Run]) {
    let mut kept: FxHashMap<_, usize> = FxHashMap::default();
    let mut length = 0;
    for index in 0..lane.slices.len() {
        let slice = lane.slices[index];
        match kept.entry((slice.time_ns / window_ns, run_at(runs, slice.time_ns), slice.path, slice.kind)) {
            Entry::Occupied(first) => {
                let first = &mut lane.slices[*first.get()];
                first.weight_ns = first.weight_ns.saturating_add(slice.weight_ns);
                first.merged = first.merged.saturating_add(slice.merged);
            }
            Entry::Vacant(slot) => {
                lane.slices[*slot.insert(length)] = slice;
                length += 1;
            }
        }
    }
    lane.slices.truncate(length);
    lane.slices.shrink_to(length + length / 2);
}

/// Keeps the highest level in each window, and the last.
fn merge_memory(memory: &mut Vec<MemorySample>, window_ns: u64) {
    let windows = memory.chunk_by(|a, b| a.time_ns / window_ns == b.time_ns / window_ns);
    let extremes =
        windows.flat_map(|window| [window.iter().max_by_key(|sample| sample.resident_bytes), window.last()]);
    *memory = extremes.flatten().copied().collect();
    memory.dedup();
}

/// Merges markers in pairs, and tells how many are left.
fn merge_markers(lane: &mut Lane, runs: &[Run]) -> usize {
    let mut unpaired: FxHashMap<(usize, Option<Arc<str>>, bool), usize> = FxHashMap::default();
    let mut merged: Vec<Marker> = Vec::new();
    for marker in std::mem::take(&mut lane.markers) {
        let run = run_at(runs, marker.start_ns);
        let key = match &marker.kind {
            MarkerKind::Process(process) => Some((run, None, process.setuid)),
            MarkerKind::Region(name) => Some((run, Some(name.clone()), false)),
            MarkerKind::Compilation(name) => Some((run, Some(name.clone()), true)),
            _ => None,
        };
        let Some(first) = key.as_ref().and_then(|key| unpaired.remove(key)) else {
            unpaired.extend(key.map(|key| (key, merged.len())));
            merged.push(marker);
            continue;
        };
        let first = &mut merged[first];
        (first.start_ns, first.end_ns) =
            (first.start_ns.min(marker.start_ns), first.end_ns.max(marker.end_ns));
        if let (MarkerKind::Process(first), MarkerKind::Process(second)) = (&mut first.kind, marker.kind) {
            first.count = first.count.saturating_add(second.count);
            first.cpu_ns = first.cpu_ns.saturating_add(second.cpu_ns);
            first.peak_resident_kib = first.peak_resident_kib.max(second.peak_resident_kib);
            if first.command != second.command {
                first.command = lane.name.clone();
            }
        }
    }
    lane.markers = merged;
    lane.markers.len()
}
