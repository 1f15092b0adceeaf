//! Keeps a long recording within what memory and the viewer can hold, by merging with weights kept.

mod all_tracks;
mod regions;
mod waits;

use std::collections::hash_map::Entry;

use forkprof_profile::model::{Marker, MarkerKind, MemorySample};
use rustc_hash::FxHashMap;

use crate::accounting::{Run, run_at};
use crate::tracks::PendingThreadTrack;
pub use all_tracks::{AllTracks, ProcessTracks};
use regions::RegionThinner;

/// How much a profile holds before things are merged.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub samples: usize,
    /// For each of the kinds: processes, regions, compilations, and waits with threads.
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
    processes: Count,
    regions: Count,
    compilations: usize,
    /// With the markers of threads.
    waits: Count,
    /// Waits within this time are one, and a shorter thread has no marker; 0 until the budget is reached.
    wait_window_ns: u64,
    /// Equal samples within one window of this length are one; 0 until the budget is reached.
    window_ns: u64,
    has_merged_processes: bool,
    region_thinner: RegionThinner,
}

impl BudgetKeeper {
    pub fn new(budget: Budget) -> Self {
        Self {
            budget,
            samples: Count::new(0, budget.samples),
            processes: Count::new(0, budget.markers),
            regions: Count::new(0, budget.markers),
            compilations: 0,
            waits: Count::new(0, budget.markers),
            wait_window_ns: 0,
            window_ns: 0,
            has_merged_processes: false,
            // Each sample can need a span of its own.
            region_thinner: RegionThinner::new(budget.samples, budget.markers),
        }
    }

    pub fn count_samples(&mut self, count: usize) {
        self.samples.estimate += count;
    }

    pub fn room_for_samples(&self) -> usize {
        if self.window_ns > 0 { 0 } else { self.budget.samples.saturating_sub(self.samples.estimate) }
    }

    pub fn count_process_marker(&mut self) {
        self.processes.estimate += 1;
    }

    pub fn count_wait_or_thread(&mut self) {
        self.waits.estimate += 1;
    }

    /// Counts the marker of a region or a compilation, and tells whether to keep it.
    pub fn admits(&mut self, kind: &MarkerKind) -> bool {
        if let MarkerKind::Compilation(_) = kind {
            self.compilations += 1;
            return self.compilations <= self.budget.markers;
        }
        self.regions.estimate += 1;
        true
    }

    pub fn needs_merging(&self) -> bool {
        self.samples.is_over() || self.processes.is_over() || self.regions.is_over() || self.waits.is_over()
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
        if self.processes.is_over() {
            let count = tracks
                .processes
                .iter_mut()
                .map(|process| merge_processes(&mut process.track.main, runs))
                .sum();
            self.has_merged_processes |= count < self.processes.estimate;
            self.processes = Count::new(count, self.budget.markers);
        }
        if self.waits.is_over() {
            let mut count = waits::thin(&mut tracks, self.wait_window_ns);
            while count > self.budget.markers * 3 / 4 && self.wait_window_ns <= latest_ns {
                self.wait_window_ns = 2 * self.wait_window_ns.max(interval_ns);
                count = waits::thin(&mut tracks, self.wait_window_ns);
            }
            self.waits = Count::new(count, self.budget.markers);
        }
        if self.regions.is_over() {
            let count = self.region_thinner.thin(&mut tracks, runs, interval_ns, latest_ns);
            self.regions = Count::new(count, self.budget.markers);
        }
    }

    /// Tells how many are left.
    fn merge_samples(&self, tracks: &mut AllTracks<'_>, runs: &[Run]) -> usize {
        if self.window_ns > 0 {
            for thread in tracks.threads() {
                merge_equal_samples(thread, self.window_ns, runs);
            }
            for process in &mut tracks.processes {
                merge_memory(&mut process.track.memory, self.window_ns);
            }
        }
        let samples: usize = tracks.threads().map(|thread| thread.samples.len()).sum();
        samples + tracks.processes.iter().map(|process| process.track.memory.len()).sum::<usize>()
    }

    /// What the profile's reader should know of the budgets that were reached.
    pub fn notes(
        &self,
        tracks_exceeded: bool,
        stacks_exceeded: bool,
    ) -> impl Iterator<Item = String> + use<> {
        let Self { budget, window_ns, has_merged_processes, compilations, wait_window_ns, .. } = *self;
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
                has_merged_processes,
                format!(
                    "past {markers} processes, the markers of neighbours were merged, with their counts and times kept"
                ),
            ),
            (
                wait_window_ns > 0,
                format!(
                    "past {markers} waits and threads, waits within {} ms were merged and shorter threads lost \
                     their markers, so --wall is less exact",
                    wait_window_ns as f64 / 1e6
                ),
            ),
            (
                compilations > markers,
                format!("only the first {markers} of {compilations} compilations have markers"),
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
        notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).chain(self.region_thinner.notes())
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

/// Merges the markers of processes in pairs, and tells how many are left.
fn merge_processes(thread: &mut PendingThreadTrack, runs: &[Run]) -> usize {
    let mut unpaired: FxHashMap<_, usize> = FxHashMap::default();
    let mut merged: Vec<Marker> = Vec::new();
    let mut count = 0;
    for marker in std::mem::take(&mut thread.markers) {
        let MarkerKind::Process(second) = &marker.kind else {
            merged.push(marker);
            continue;
        };
        let key = (run_at(runs, marker.start_ns), second.setuid, second.is_fork);
        match unpaired.remove(&key).map(|index| &mut merged[index]) {
            Some(Marker { start_ns, end_ns, kind: MarkerKind::Process(first) }) => {
                (*start_ns, *end_ns) = (marker.start_ns.min(*start_ns), marker.end_ns.max(*end_ns));
                first.count = first.count.saturating_add(second.count);
                first.cpu_ns = first.cpu_ns.saturating_add(second.cpu_ns);
                first.wall_ns = first.wall_ns.saturating_add(second.wall_ns);
                first.peak_resident_kib = first.peak_resident_kib.max(second.peak_resident_kib);
                if first.command != second.command {
                    first.command = thread.name.clone();
                }
            }
            _ => {
                unpaired.insert(key, merged.len());
                merged.push(marker);
                count += 1;
            }
        }
    }
    thread.markers = merged;
    count
}
