//! Keeps a long recording within what memory and the viewer can hold, by merging with weights kept.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use forkprof_profile::model::{Marker, MarkerKind, MemorySample};
use rustc_hash::FxHashMap;

use crate::accounting::{Run, run_at};
use crate::tracks::{PendingProcessTrack, PendingThreadTrack};

/// How much a profile holds before things are merged.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub samples: usize,
    pub markers: usize,
    pub tracks: usize,
    /// Distinct stacks, and their prefixes.
    pub stacks: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { samples: 1_000_000, markers: 200_000, tracks: 5000, stacks: 4_000_000 }
    }
}

/// Every track, of the tasks that have ended and of those that are alive.
pub struct AllTracks<'a> {
    pub processes: Vec<&'a mut PendingProcessTrack>,
    pub live_threads: Vec<&'a mut PendingThreadTrack>,
}

impl AllTracks<'_> {
    fn threads(&mut self) -> impl Iterator<Item = &mut PendingThreadTrack> {
        let ended = self.processes.iter_mut().flat_map(|process| process.threads_mut());
        ended.chain(self.live_threads.iter_mut().map(|thread| &mut **thread))
    }
}

/// How many samples or markers there are.
struct Count {
    /// No fewer than there are.
    estimate: usize,
    /// The estimate beyond which they are merged.
    threshold: usize,
}

impl Count {
    fn new(count: usize, budget: usize) -> Self {
        // Where merging cannot reach the budget, it is not tried again at once.
        Self { estimate: count, threshold: budget.max(count + count / 4) }
    }

    fn is_over(&self) -> bool {
        self.estimate > self.threshold
    }
}

/// Counts what the tracks hold, and merges it when there is too much.
pub struct BudgetKeeper {
    budget: Budget,
    samples: Count,
    markers: Count,
    /// Equal samples within one window of this length are one; 0 until the budget is reached.
    window_ns: u64,
    has_merged_markers: bool,
    dropped_markers: u64,
}

impl BudgetKeeper {
    pub fn new(budget: Budget) -> Self {
        let (samples, markers) = (Count::new(0, budget.samples), Count::new(0, budget.markers));
        Self { budget, samples, markers, window_ns: 0, has_merged_markers: false, dropped_markers: 0 }
    }

    pub fn count_samples(&mut self, count: usize) {
        self.samples.estimate += count;
    }

    pub fn room_for_samples(&self) -> usize {
        if self.window_ns > 0 { 0 } else { self.budget.samples.saturating_sub(self.samples.estimate) }
    }

    pub fn count_process_marker(&mut self) {
        self.markers.estimate += 1;
    }

    /// Markers that all have different names cannot be merged, so at some point no more are taken.
    pub fn admits_marker(&mut self) -> bool {
        let has_room = self.markers.estimate < 2 * self.budget.markers;
        self.markers.estimate += usize::from(has_room);
        self.dropped_markers += u64::from(!has_room);
        has_room
    }

    pub fn needs_merging(&self) -> bool {
        self.samples.is_over() || self.markers.is_over()
    }

    /// Merges nothing across the start of a run. `latest_ns` is the recording's length so far.
    pub fn merge(&mut self, mut tracks: AllTracks<'_>, runs: &[Run], interval_ns: u64, latest_ns: u64) {
        if self.samples.is_over() {
            // Room is made for a good while, so that the work of merging is spread thin.
            let goal = self.budget.samples * 3 / 4;
            let mut count = self.merge_samples(&mut tracks, runs);
            while count > goal && self.window_ns <= latest_ns {
                self.window_ns = 2 * self.window_ns.max(interval_ns);
                count = self.merge_samples(&mut tracks, runs);
            }
            self.samples = Count::new(count, self.budget.samples);
        }
        if self.markers.is_over() {
            let count = tracks.threads().map(|thread| merge_markers(thread, runs)).sum();
            self.has_merged_markers = true;
            self.markers = Count::new(count, self.budget.markers);
        }
    }

    /// Tells how many are left.
    fn merge_samples(&self, tracks: &mut AllTracks<'_>, runs: &[Run]) -> usize {
        if self.window_ns > 0 {
            for thread in tracks.threads() {
                merge_equal_samples(thread, self.window_ns, runs);
            }
            for process in &mut tracks.processes {
                merge_memory(&mut process.memory, self.window_ns);
            }
        }
        let samples: usize = tracks.threads().map(|thread| thread.samples.len()).sum();
        samples + tracks.processes.iter().map(|process| process.memory.len()).sum::<usize>()
    }

    /// What the profile's reader should know of the budgets that were reached.
    pub fn notes(
        &self,
        tracks_exceeded: bool,
        stacks_exceeded: bool,
    ) -> impl Iterator<Item = String> + use<> {
        let Self { budget, window_ns, has_merged_markers, dropped_markers, .. } = *self;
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
                tracks_exceeded,
                format!("past {tracks} tracks, tasks were merged onto shared ones, with their weights kept"),
            ),
            (
                stacks_exceeded,
                format!("past {stacks} call paths, new ones kept only their last frame, under [truncated]"),
            ),
        ];
        notes.into_iter().filter_map(|(holds, note)| holds.then_some(note))
    }
}

fn merge_equal_samples(thread: &mut PendingThreadTrack, window_ns: u64, runs: &[Run]) {
    let mut kept: FxHashMap<_, usize> = FxHashMap::default();
    let mut length = 0;
    for index in 0..thread.samples.len() {
        let sample = thread.samples[index];
        match kept.entry((
            sample.time_ns / window_ns,
            run_at(runs, sample.time_ns),
            sample.stack,
            sample.kind,
        )) {
            Entry::Occupied(first) => {
                let first = &mut thread.samples[*first.get()];
                first.weight_ns = first.weight_ns.saturating_add(sample.weight_ns);
                first.merged = first.merged.saturating_add(sample.merged);
            }
            Entry::Vacant(slot) => {
                thread.samples[*slot.insert(length)] = sample;
                length += 1;
            }
        }
    }
    thread.samples.truncate(length);
    thread.samples.shrink_to(length + length / 2);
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
fn merge_markers(thread: &mut PendingThreadTrack, runs: &[Run]) -> usize {
    let mut unpaired: FxHashMap<(usize, Option<Arc<str>>, bool), usize> = FxHashMap::default();
    let mut merged: Vec<Marker> = Vec::new();
    for marker in std::mem::take(&mut thread.markers) {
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
            first.wall_ns = first.wall_ns.saturating_add(second.wall_ns);
            first.cpu_ns = first.cpu_ns.saturating_add(second.cpu_ns);
            first.peak_resident_kib = first.peak_resident_kib.max(second.peak_resident_kib);
            if first.command != second.command {
                first.command = thread.name.clone();
            }
        }
    }
    thread.markers = merged;
    thread.markers.len()
}
