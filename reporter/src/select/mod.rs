//! The part of a profile that a view is about.

mod process_tree;
pub(crate) mod regions;

use std::ops::Range;

use forkprof_profile::model::{
    Coverage, MarkerKind, ProcessTrack, Profile, RegionCount, Sample, ThreadTrack,
};
use rustc_hash::FxHashSet;

pub(crate) use self::process_tree::{Process, ProcessTree};
use self::regions::Span;
use crate::text::plain;

#[derive(Debug, Default, Clone)]
pub struct Filter {
    /// Keeps all programs if empty.
    pub programs: Vec<String>,
    pub region: Option<String>,
    /// Blocked time in place of CPU time.
    pub off_cpu: bool,
}

/// A name that the profile does not hold, with the ones that it does.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(pub(crate) String);

impl NotFound {
    fn among<'a>(noun: &str, name: &str, known: impl Iterator<Item = &'a str>, if_none: &str) -> Self {
        let mut known: Vec<&str> = known.collect();
        known.sort_unstable();
        known.dedup();
        let advice = match known.len() {
            0 => if_none.to_owned(),
            1..=12 => format!("it has: {}", known.join(", ")),
            many => format!("`forkprof report --by {noun}` lists all {many}"),
        };
        Self(plain(&format!("the profile has no {noun} named `{name}`; {advice}")).into_owned())
    }
}

/// The samples that pass a [`Filter`].
pub struct Selection<'a> {
    pub(crate) profile: &'a Profile,
    pub(crate) filter: Filter,
    pub(crate) tree: ProcessTree<'a>,
    pub(crate) threads: Vec<SelectedThread<'a>>,
    /// By process track, in order of start.
    pub(crate) regions: Vec<Vec<Span<'a>>>,
    /// By process track: when the selected region holds, in order.
    selected_region: Vec<Vec<Range<u64>>>,
    /// The time that ends in each stack.
    pub(crate) self_ns: Vec<u64>,
    /// Of the CPU time, whichever kind of time was selected.
    pub(crate) coverage: Coverage,
    pub(crate) off_cpu_ns: u64,
}

pub(crate) struct SelectedThread<'a> {
    /// The index of `process` in the profile.
    pub track: usize,
    pub process: &'a ProcessTrack,
    pub thread: &'a ThreadTrack,
    pub samples: Vec<Sample>,
}

/// Spans of a region that the profile only counts.
pub(crate) struct CountedSpans<'a> {
    pub region: &'a RegionCount,
    /// False if an unknown part of them lies outside the selected region.
    pub are_all_selected: bool,
}

impl<'a> Selection<'a> {
    pub fn new(profile: &'a Profile, filter: Filter) -> Result<Self, NotFound> {
        let tree = ProcessTree::of(profile);
        let regions = regions::by_track(profile, &tree);
        check_names(profile, &filter)?;
        let mut both_ns = vec![0; profile.stacks.len()];
        let mut threads = Vec::new();
        for (track, process) in
            profile.processes.iter().enumerate().filter(|(_, process)| filter.keeps(process))
        {
            let boundaries = regions::boundaries(&regions[track]);
            for thread in &process.threads {
                let mut samples = regions::split_waits(profile, &thread.samples, &boundaries);
                if let Some(name) = &filter.region {
                    let mut sweep = regions::Sweep::new(&regions[track]);
                    samples.retain(|sample| sweep.at(sample.time_ns).iter().any(|span| span.name == name));
                }
                for sample in &samples {
                    both_ns[sample.stack as usize] += sample.weight_ns;
                }
                samples.retain(|sample| profile.is_off_cpu(sample.stack) == filter.off_cpu);
                threads.push(SelectedThread { track, process, thread, samples });
            }
        }
        let coverage = Coverage::of(profile, &both_ns);
        let off_cpu_ns = both_ns.iter().sum::<u64>() - coverage.cpu_ns;
        let selected = |(stack, ns)| if profile.is_off_cpu(stack) == filter.off_cpu { ns } else { 0 };
        let self_ns = (0..).zip(both_ns).map(selected).collect();
        let is_selected = |span: &&Span| filter.region.as_deref() == Some(span.name);
        let selected_region =
            regions.iter().map(|spans| regions::union_of(spans.iter().filter(is_selected))).collect();
        Ok(Self { profile, filter, tree, threads, regions, selected_region, self_ns, coverage, off_cpu_ns })
    }

    pub(crate) fn total_ns(&self) -> u64 {
        if self.filter.off_cpu { self.off_cpu_ns } else { self.coverage.cpu_ns }
    }

    /// The processes of the selected programs that lived during the selected region, by index.
    pub(crate) fn processes(&self) -> impl Iterator<Item = (usize, &Process<'a>)> {
        self.tree.processes.iter().enumerate().filter(move |(_, process)| {
            self.filter.keeps(&self.profile.processes[process.track])
                && self.meets_region(process.track, process.start_ns, process.end_ns)
        })
    }

    /// Tells whether the spans of a name on a track count as runs: if a selected program marked them. For a name
    /// that none of those marked, the spans of all programs count, since they can only have inherited it.
    fn counts_as_marked(&self) -> impl Fn(usize, &str) -> bool {
        let is_kept: Vec<bool> =
            self.profile.processes.iter().map(|process| self.filter.keeps(process)).collect();
        let kept_tracks = self.regions.iter().zip(&is_kept).filter(|(_, is_kept)| **is_kept);
        let own: FxHashSet<&str> = kept_tracks
            .flat_map(|(spans, _)| spans)
            .filter(|span| !span.inherited)
            .map(|span| span.name)
            .collect();
        move |track, name| is_kept[track] || !own.contains(name)
    }

    /// The spans that count as runs, and that meet the selected region.
    pub(crate) fn marked_spans(&self) -> impl Iterator<Item = &Span<'a>> {
        let counts = self.counts_as_marked();
        let all = self
            .regions
            .iter()
            .enumerate()
            .flat_map(|(track, spans)| spans.iter().map(move |span| (track, span)));
        all.filter(move |&(track, span)| {
            let last_ns = span.end_ns.saturating_sub(1).max(span.start_ns);
            !span.inherited && counts(track, span.name) && self.meets_region(track, span.start_ns, last_ns)
        })
        .map(|(_, span)| span)
    }

    /// As [`Self::marked_spans`], for those that the profile only counts.
    pub(crate) fn counted_spans(&self) -> Vec<CountedSpans<'a>> {
        let counts = self.counts_as_marked();
        let mut found = Vec::new();
        for (track, process) in self.profile.processes.iter().enumerate() {
            for marker in process.threads.iter().flat_map(|thread| &thread.markers) {
                let MarkerKind::RegionCount(region) = &marker.kind else { continue };
                let is_inside =
                    |times: &Range<u64>| times.start <= marker.start_ns && marker.end_ns <= times.end;
                let are_all_selected = self.filter.region.as_ref().is_none_or(|name| **name == *region.name)
                    || self.region_from(track, marker.start_ns).is_some_and(is_inside);
                if counts(track, &region.name)
                    && (are_all_selected || self.meets_region(track, marker.start_ns, marker.end_ns))
                {
                    found.push(CountedSpans { region, are_all_selected });
                }
            }
        }
        found
    }

    /// Whether a time on a track, given by its first and last moment, overlaps the selected region.
    fn meets_region(&self, track: usize, first_ns: u64, last_ns: u64) -> bool {
        self.filter.region.is_none()
            || self.region_from(track, first_ns).is_some_and(|times| times.start <= last_ns)
    }

    /// The first stretch of the selected region on a track that has not ended by a time.
    fn region_from(&self, track: usize, time_ns: u64) -> Option<&Range<u64>> {
        let stretches = &self.selected_region[track];
        stretches.get(stretches.partition_point(|times| times.end <= time_ns))
    }
}

impl Filter {
    fn keeps(&self, process: &ProcessTrack) -> bool {
        self.programs.is_empty() || self.programs.iter().any(|name| is_program(process, name))
    }
}

/// The kernel cuts a process's name to 15 bytes.
fn is_program(process: &ProcessTrack, name: &str) -> bool {
    process.name == name || (process.name.len() == 15 && name.starts_with(&process.name))
}

fn check_names(profile: &Profile, filter: &Filter) -> Result<(), NotFound> {
    let is_missing = |name: &&String| !profile.processes.iter().any(|process| is_program(process, name));
    if let Some(name) = filter.programs.iter().find(is_missing) {
        let known = profile.processes.iter().map(|process| &*process.name);
        return Err(NotFound::among("program", name, known, "it has no processes"));
    }
    let markers = || profile.threads().flat_map(|thread| &thread.markers);
    let known = || {
        markers().filter_map(|marker| match &marker.kind {
            MarkerKind::Region(name) | MarkerKind::RegionCount(RegionCount { name, .. }) => Some(&**name),
            _ => None,
        })
    };
    match &filter.region {
        Some(name) if !known().any(|known| known == name) => {
            Err(NotFound::among("region", name, known(), "no process wrote a marker file"))
        }
        _ => Ok(()),
    }
}
