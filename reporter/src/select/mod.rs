//! The part of a profile that a view is about.

mod process_tree;
pub(crate) mod regions;

use forkprof_profile::model::{Coverage, ProcessTrack, Profile, Sample, ThreadTrack};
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

impl<'a> Selection<'a> {
    pub fn new(profile: &'a Profile, filter: Filter) -> Result<Self, NotFound> {
        let tree = ProcessTree::of(profile);
        let regions = regions::by_track(profile, &tree);
        check_names(profile, &filter, &regions)?;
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
                samples.iter().for_each(|sample| both_ns[sample.stack as usize] += sample.weight_ns);
                samples.retain(|sample| profile.is_off_cpu(sample.stack) == filter.off_cpu);
                threads.push(SelectedThread { track, process, thread, samples });
            }
        }
        let coverage = Coverage::of(profile, &both_ns);
        let off_cpu_ns = both_ns.iter().sum::<u64>() - coverage.cpu_ns;
        let selected = |(stack, ns)| if profile.is_off_cpu(stack) == filter.off_cpu { ns } else { 0 };
        let self_ns = (0..).zip(both_ns).map(selected).collect();
        Ok(Self { profile, filter, tree, threads, regions, self_ns, coverage, off_cpu_ns })
    }

    pub(crate) fn total_ns(&self) -> u64 {
        if self.filter.off_cpu { self.off_cpu_ns } else { self.coverage.cpu_ns }
    }

    /// The processes of the selected programs that lived during the selected region, by index.
    pub(crate) fn processes(&self) -> impl Iterator<Item = (usize, &Process<'a>)> {
        let meets_region = self.meets_region();
        self.tree.processes.iter().enumerate().filter(move |(_, process)| {
            self.filter.keeps(&self.profile.processes[process.track])
                && meets_region(process.track, process.start_ns, process.end_ns)
        })
    }

    /// The spans within the selected region that the selected programs marked. For a name that none of
    /// them marked, those of all programs, since they can only have inherited it.
    pub(crate) fn marked_spans(&self) -> impl Iterator<Item = &Span<'a>> {
        let meets_region = self.meets_region();
        let marked = (0..).zip(&self.regions).flat_map(|(track, spans)| {
            let is_kept = self.filter.keeps(&self.profile.processes[track]);
            spans.iter().filter(|span| !span.inherited).map(move |span| (track, is_kept, span))
        });
        let own: FxHashSet<_> =
            marked.clone().filter(|&(_, is_kept, _)| is_kept).map(|(.., span)| span.name).collect();
        marked
            .filter(move |&(track, is_kept, span)| {
                let last_ns = span.end_ns.saturating_sub(1).max(span.start_ns);
                (is_kept || !own.contains(span.name)) && meets_region(track, span.start_ns, last_ns)
            })
            .map(|(.., span)| span)
    }

    /// Tells whether a time on a track, given by its first and last moment, overlaps the selected region.
    fn meets_region(&self) -> impl Fn(usize, u64, u64) -> bool {
        let named =
            |spans: &[Span], name: &String| regions::union_of(spans.iter().filter(|span| span.name == name));
        let region = self.filter.region.as_ref();
        let by_track: Option<Vec<_>> =
            region.map(|name| self.regions.iter().map(|spans| named(spans, name)).collect());
        move |track, first_ns, last_ns| {
            by_track.as_ref().is_none_or(|by_track| {
                let next = by_track[track].partition_point(|&(_, end)| end <= first_ns);
                by_track[track].get(next).is_some_and(|&(start, _)| start <= last_ns)
            })
        }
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

fn check_names(profile: &Profile, filter: &Filter, regions: &[Vec<Span>]) -> Result<(), NotFound> {
    let is_missing = |name: &&String| !profile.processes.iter().any(|process| is_program(process, name));
    if let Some(name) = filter.programs.iter().find(is_missing) {
        let known = profile.processes.iter().map(|process| &*process.name);
        return Err(NotFound::among("program", name, known, "it has no processes"));
    }
    let known = || regions.iter().flatten().map(|span| span.name);
    match &filter.region {
        Some(name) if !known().any(|known| known == name) => {
            Err(NotFound::among("region", name, known(), "no process wrote a marker file"))
        }
        _ => Ok(()),
    }
}
