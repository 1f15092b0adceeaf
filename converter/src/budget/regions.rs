//! Keeps the markers of regions within their budget, without changing what a report says of them.
//!
//! A report needs a region's number of spans, their summed length, and which samples fall within them. A span that
//! holds no sample adds only to the first two, so it can be replaced by a count. The invariant is that no span is
//! ever stretched: a sample is within a region afterwards only if it was before.
//!
//! For example, a loop marks `a` and `b` in turn, 100,000 times in a second. At 1,000 Hz, 1,000 of those spans hold
//! a sample. They stay, and two markers count the rest. Joining each `a` to the next would have swallowed the `b`s.

use std::sync::Arc;

use forkprof_profile::model::{Marker, MarkerKind, RegionCount};
use rustc_hash::FxHashMap;

use super::all_tracks::{AllTracks, ProcessTracks};
use crate::accounting::{Run, run_at};
use crate::durations::coarse;
use crate::tracks::PendingThreadTrack;

/// Counts the spans whose names came after there were too many counts.
const OTHER_REGIONS: &str = "[other regions]";

pub struct RegionThinner {
    max_spans: usize,
    max_counts: usize,
    /// How many markers are counts.
    counts: usize,
    /// How many spans were replaced by counts, of those that no sample needed and of the others.
    empty_spans: u64,
    needed_spans: u64,
    /// How many of them lost their names.
    unnamed_spans: u64,
}

impl RegionThinner {
    pub fn new(max_spans: usize, max_counts: usize) -> Self {
        Self { max_spans, max_counts, counts: 0, empty_spans: 0, needed_spans: 0, unnamed_spans: 0 }
    }

    /// Tells how many spans and counts are left. Samples after `latest_ns` are still to come.
    pub fn thin(
        &mut self,
        tracks: &mut AllTracks<'_>,
        runs: &[Run],
        interval_ns: u64,
        latest_ns: u64,
    ) -> usize {
        // A region also covers the descendants of its process, which can be on any track.
        let reaches_others =
            tracks.processes.iter_mut().any(|process| process.track.has_children && has_spans(process));
        let all_times = if reaches_others { sample_times(tracks.threads()) } else { Vec::new() };
        for process in &mut tracks.processes {
            if !has_spans(process) {
                continue;
            }
            let own_times = (!process.track.has_children).then(|| sample_times(process.threads()));
            let times = own_times.as_ref().unwrap_or(&all_times);
            // A long span may yet get time that has no stack, which is placed only at the end.
            self.empty_spans += self.replace_by_counts(process, runs, |span| {
                length_ns(span) < interval_ns && span.end_ns <= latest_ns && !holds_any(span, times)
            });
        }
        let rank = |span: &Marker| (length_ns(span), span.start_ns);
        let mut ranks: Vec<_> = tracks.threads().flat_map(|thread| spans(thread).map(rank)).collect();
        let mut left = ranks.len();
        if left > self.max_spans {
            let last_to_go = *ranks.select_nth_unstable(left - self.max_spans * 3 / 4 - 1).1;
            for process in &mut tracks.processes {
                let replaced = self.replace_by_counts(process, runs, |span| rank(span) <= last_to_go);
                self.needed_spans += replaced;
                left -= replaced as usize;
            }
        }
        left + self.counts
    }

    /// Tells how many spans it replaced. There is one count for each name and run.
    fn replace_by_counts(
        &mut self,
        process: &mut ProcessTracks<'_>,
        runs: &[Run],
        goes: impl Fn(&Marker) -> bool,
    ) -> u64 {
        let mut counts = Counts::default();
        let is_count = |marker: &mut Marker| matches!(marker.kind, MarkerKind::RegionCount(_));
        for marker in process.track.main.markers.extract_if(.., is_count) {
            self.counts -= 1;
            if let MarkerKind::RegionCount(counted) = &marker.kind {
                counts.add(run_at(runs, marker.start_ns), &marker, counted.clone());
            }
        }
        let mut replaced = 0;
        for thread in process.threads() {
            for span in thread.markers.extract_if(.., |marker| is_span(marker) && goes(marker)) {
                let MarkerKind::Region(name) = &span.kind else { continue };
                let (run, mut name) = (run_at(runs, span.start_ns), name.clone());
                if self.counts + counts.markers.len() >= self.max_counts
                    && !counts.indexes.contains_key(&(run, name.clone()))
                {
                    name = OTHER_REGIONS.into();
                    self.unnamed_spans += 1;
                }
                counts.add(run, &span, RegionCount { name, count: 1, wall_ns: length_ns(&span) });
                replaced += 1;
            }
            thread.markers.shrink_to(2 * thread.markers.len());
        }
        self.counts += counts.markers.len();
        process.track.main.markers.append(&mut counts.markers);
        replaced
    }

    pub fn notes(&self) -> Vec<String> {
        let Self { max_spans, max_counts, empty_spans, needed_spans, unnamed_spans, .. } = *self;
        let mut notes = Vec::new();
        if empty_spans > 0 {
            notes.push(format!(
                "past {max_counts} spans of regions, {empty_spans} short ones that held no sample were only counted, \
                 so regions may lack some blocked time and time without a stack"
            ));
        }
        if needed_spans > 0 {
            notes.push(format!(
                "past {max_spans} spans of regions that could hold samples, the {needed_spans} shortest were only \
                 counted, so their regions show too little CPU time"
            ));
        }
        if unnamed_spans > 0 {
            notes.push(format!(
                "past {max_counts} names of regions, {unnamed_spans} spans were counted under {OTHER_REGIONS}"
            ));
        }
        notes
    }
}

/// The counts of one process track.
#[derive(Default)]
struct Counts {
    markers: Vec<Marker>,
    /// By run and name.
    indexes: FxHashMap<(usize, Arc<str>), usize>,
}

impl Counts {
    fn add(&mut self, run: usize, &Marker { start_ns, end_ns, .. }: &Marker, more: RegionCount) {
        let index = *self.indexes.entry((run, more.name.clone())).or_insert(self.markers.len());
        match self.markers.get_mut(index) {
            Some(Marker { start_ns: first_ns, end_ns: last_ns, kind: MarkerKind::RegionCount(sum) }) => {
                (*first_ns, *last_ns) = (start_ns.min(*first_ns), end_ns.max(*last_ns));
                sum.count += more.count;
                sum.wall_ns = sum.wall_ns.saturating_add(more.wall_ns);
            }
            _ => self.markers.push(Marker { start_ns, end_ns, kind: MarkerKind::RegionCount(more) }),
        }
    }
}

fn is_span(marker: &Marker) -> bool {
    matches!(marker.kind, MarkerKind::Region(_))
}

fn spans(thread: &PendingThreadTrack) -> impl Iterator<Item = &Marker> {
    thread.markers.iter().filter(|marker| is_span(marker))
}

fn has_spans(process: &mut ProcessTracks<'_>) -> bool {
    process.threads().any(|thread| spans(thread).next().is_some())
}

/// Lengths and times are taken as the profile will state them.
fn length_ns(span: &Marker) -> u64 {
    coarse(span.end_ns) - coarse(span.start_ns)
}

/// In ascending order.
fn sample_times<'a>(threads: impl Iterator<Item = &'a mut PendingThreadTrack>) -> Vec<u64> {
    let mut times: Vec<u64> =
        threads.flat_map(|thread| &thread.samples).map(|sample| coarse(sample.time_ns)).collect();
    times.sort();
    times
}

fn holds_any(span: &Marker, times: &[u64]) -> bool {
    let first = times.partition_point(|&time| time < coarse(span.start_ns));
    times.get(first).is_some_and(|&time| time < coarse(span.end_ns))
}
