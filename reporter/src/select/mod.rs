//! The part of a profile that a view is about.

mod family;
pub(crate) mod regions;

use forkprof_converter::model::{Coverage, ProcessTrack, Profile, Sample, ThreadTrack};

pub(crate) use self::family::{Family, Run};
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
    pub(crate) family: Family<'a>,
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
        let family = Family::of(profile);
        let regions = regions::by_track(profile, &family);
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
        Ok(Self { profile, filter, family, threads, regions, self_ns, coverage, off_cpu_ns })
    }

    pub(crate) fn total_ns(&self) -> u64 {
        if self.filter.off_cpu { self.off_cpu_ns } else { self.coverage.cpu_ns }
    }

    /// The processes of the selected programs that lived during the selected region, by index.
    pub(crate) fn runs(&self) -> impl Iterator<Item = (usize, &Run<'a>)> {
        let named =
            |spans: &[Span], name: &String| regions::merged(spans.iter().filter(|span| span.name == name));
        let region = self.filter.region.as_ref();
        let spans: Option<Vec<_>> =
            region.map(|name| self.regions.iter().map(|spans| named(spans, name)).collect());
        self.family.runs.iter().enumerate().filter(move |(_, run)| {
            let overlaps = |spans: &Vec<Vec<(u64, u64)>>| {
                let next = spans[run.track].partition_point(|&(_, end)| end <= run.start_ns);
                spans[run.track].get(next).is_some_and(|&(start, _)| start <= run.end_ns)
            };
            self.filter.keeps(&self.profile.processes[run.track]) && spans.as_ref().is_none_or(overlaps)
        })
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
