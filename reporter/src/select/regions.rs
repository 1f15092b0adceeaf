//! Which samples a region covers: those of the process that marked it and of its descendants.

use std::cmp::Reverse;
use std::ops::Range;

use forkprof_profile::model::{MarkerKind, Profile, Sample};

use crate::process_tree::ProcessTree;

#[derive(Debug, Clone, Copy)]
pub struct Span<'a> {
    pub start_ns: u64,
    pub end_ns: u64,
    pub name: &'a str,
    /// Whether an ancestor marked it.
    pub inherited: bool,
}

/// The spans that hold on each process track: in order of start, and outer before inner.
pub fn by_track<'a>(profile: &'a Profile, tree: &ProcessTree) -> Vec<Vec<Span<'a>>> {
    let mut by_track = vec![Vec::new(); profile.processes.len()];
    let mut by_process: Vec<Vec<Span>> = vec![Vec::new(); tree.processes.len()];
    for (track, process) in profile.processes.iter().enumerate() {
        for marker in process.threads.iter().flat_map(|thread| &thread.markers) {
            if let MarkerKind::Region(name) = &marker.kind {
                let span = Span { start_ns: marker.start_ns, end_ns: marker.end_ns, name, inherited: false };
                by_track[track].push(span);
                if let Some(process) = tree.process_at(track, span.start_ns) {
                    by_process[process].push(span);
                }
            }
        }
    }
    // Children come in order of start, so one sweep of a parent's spans serves them all.
    let mut children = vec![Vec::new(); tree.processes.len()];
    for (index, process) in tree.processes.iter().enumerate() {
        if let Some(parent) = process.parent {
            children[parent].push(index);
        }
    }
    // A process passes spans on after its own end too, as the shell that starts a daemon must.
    let mut last_ends: Vec<u64> = tree.processes.iter().map(|process| process.end_ns).collect();
    for (index, process) in tree.processes.iter().enumerate().rev() {
        if let Some(parent) = process.parent {
            last_ends[parent] = last_ends[parent].max(last_ends[index]);
        }
    }
    for (parent, children) in children.iter().enumerate() {
        let mut spans = std::mem::take(&mut by_process[parent]);
        spans.sort_by_key(|span| (span.start_ns, Reverse(span.end_ns)));
        let mut sweep = Sweep::new(&spans);
        for &child in children {
            let process = &tree.processes[child];
            let open = sweep.at(process.start_ns).to_vec();
            let later = sweep.upcoming.iter().take_while(|span| span.start_ns < last_ends[child]);
            for span in open.iter().chain(later) {
                let span = Span { start_ns: span.start_ns.max(process.start_ns), inherited: true, ..*span };
                by_process[child].push(span);
                if span.start_ns <= process.end_ns {
                    by_track[process.track]
                        .push(Span { end_ns: span.end_ns.min(process.end_ns + 1), ..span });
                }
            }
        }
    }
    for spans in &mut by_track {
        spans.sort_by_key(|span| (span.start_ns, Reverse(span.end_ns)));
    }
    by_track
}

/// Finds the open spans at rising times.
pub struct Sweep<'s, 'a> {
    upcoming: &'s [Span<'a>],
    open: Vec<Span<'a>>,
}

impl<'s, 'a> Sweep<'s, 'a> {
    pub fn new(spans: &'s [Span<'a>]) -> Self {
        Self { upcoming: spans, open: Vec::new() }
    }

    /// The innermost span comes last.
    pub fn at(&mut self, time_ns: u64) -> &[Span<'a>] {
        let (begun, upcoming) =
            self.upcoming.split_at(self.upcoming.partition_point(|span| span.start_ns <= time_ns));
        self.upcoming = upcoming;
        self.open.extend(begun);
        self.open.retain(|span| span.end_ns > time_ns);
        &self.open
    }
}

/// The union of spans that are in order of start.
pub fn union_of<'a>(spans: impl Iterator<Item = &'a Span<'a>>) -> Vec<Range<u64>> {
    let mut union: Vec<Range<u64>> = Vec::new();
    for span in spans {
        match union.last_mut() {
            Some(last) if span.start_ns <= last.end => last.end = span.end_ns.max(last.end),
            _ => union.push(span.start_ns..span.end_ns),
        }
    }
    union
}

pub fn boundaries(spans: &[Span]) -> Vec<u64> {
    let mut times: Vec<u64> = spans.iter().flat_map(|span| [span.start_ns, span.end_ns]).collect();
    times.sort_unstable();
    times.dedup();
    times
}

/// Cuts each off-CPU sample where a region begins or ends, since one can be arbitrarily long.
pub fn split_waits(profile: &Profile, samples: &[Sample], boundaries: &[u64]) -> Vec<Sample> {
    let mut pieces = Vec::with_capacity(samples.len());
    for (index, &sample) in samples.iter().enumerate() {
        let mut rest = sample;
        if profile.is_off_cpu(sample.stack) {
            let next_ns = samples.get(index + 1).map_or(u64::MAX, |next| next.time_ns);
            let end_ns = next_ns.min(sample.time_ns + sample.weight_ns);
            let later = &boundaries[boundaries.partition_point(|&time| time <= sample.time_ns)..];
            for &time_ns in later.iter().take_while(|&&time| time < end_ns) {
                let weight_ns = time_ns - rest.time_ns;
                pieces.push(Sample { weight_ns, ..rest });
                rest = Sample { time_ns, weight_ns: rest.weight_ns - weight_ns, ..rest };
            }
        }
        pieces.push(rest);
    }
    pieces
}
