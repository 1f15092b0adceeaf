//! Gathers one benchmark's samples on one side, from recordings that hold many runs of many benchmarks.

use std::ops::Range;

use forkprof_profile::interned::Interned;
use forkprof_profile::model::{
    Category, Frame, Function, Library, Marker, MarkerKind, Meta, ProcessTrack, Profile, Sample, Stack,
    StackIndex, ThreadTrack,
};
use rustc_hash::FxHashMap;

use crate::diff::harnesses;

const WAITING: &str = "[waiting]";

/// A profile, ready to be cut up.
pub struct Recorded<'a> {
    profile: &'a Profile,
    /// In order of time.
    runs: Vec<Range<u64>>,
    /// By stack.
    is_in_loop: Vec<bool>,
}

impl<'a> Recorded<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let markers = profile.threads().flat_map(|thread| &thread.markers);
        let runs = markers.filter(|marker| matches!(marker.kind, MarkerKind::Run { .. }));
        let mut runs: Vec<_> = runs.map(|run| run.start_ns..run.end_ns).collect();
        runs.sort_by_key(|run| run.start);
        Self { profile, runs, is_in_loop: harnesses::stacks_in_loop(profile) }
    }

    fn samples_in(&self, span: Range<u64>) -> Vec<Sample> {
        let of_thread = |thread: &'a ThreadTrack| {
            let index = |time_ns| thread.samples.partition_point(|sample| sample.time_ns < time_ns);
            &thread.samples[index(span.start)..index(span.end.max(span.start))]
        };
        let mut samples: Vec<_> = self.profile.threads().flat_map(of_thread).copied().collect();
        samples.sort_by_key(|sample| sample.time_ns);
        samples
    }
}

#[derive(Default)]
pub struct Rounds {
    meta: Option<Meta>,
    libraries: Interned<Library>,
    functions: Interned<Function>,
    frames: Interned<Frame>,
    stacks: Interned<Stack>,
    pub(super) rounds: Vec<Round>,
}

pub(super) struct Round {
    /// For one iteration, as the harness has measured it.
    pub ns: f64,
    /// From the first sample in the harness's loop to the last.
    pub span: Range<u64>,
    /// Each says whether it is in that loop. The others are of helper threads, or of the harness itself.
    samples: Vec<(Sample, bool)>,
}

impl Round {
    pub fn cpu_ns(&self, only_loop: bool) -> u64 {
        self.samples(only_loop).map(|sample| sample.weight_ns).sum()
    }

    fn samples(&self, only_loop: bool) -> impl Iterator<Item = Sample> {
        self.samples
            .iter()
            .filter(move |(_, is_in_loop)| *is_in_loop || !only_loop)
            .map(|(sample, _)| *sample)
    }
}

impl Rounds {
    pub fn count(&self) -> usize {
        self.rounds.len()
    }

    pub(super) fn runs_scripts(&self) -> bool {
        self.functions.items.iter().any(|function| function.is_script)
    }

    /// Adds a round from the recording's run of this index. `part` counts from the start of that run, and tells when
    /// this benchmark ran if there were others.
    pub fn add(&mut self, recorded: &Recorded, run: usize, part: Option<Range<u64>>, ns: f64) {
        let source = recorded.profile;
        let run = recorded.runs.get(run).cloned().unwrap_or_default();
        let mut span =
            part.map_or(run.clone(), |part| run.start + part.start..run.end.min(run.start + part.end));
        let mut samples = recorded.samples_in(span.clone());
        let is_in_loop = |sample: &Sample| recorded.is_in_loop[sample.stack as usize];
        let ends = samples.iter().position(is_in_loop).zip(samples.iter().rposition(is_in_loop));
        if let Some((first, last)) = ends {
            span = samples[first].time_ns..samples[last].time_ns + source.meta.interval_ns;
            samples = samples[first..=last].to_vec();
        }
        let meta = self.meta.get_or_insert_with(|| Meta { recording: None, ..source.meta.clone() });
        // Rounds are laid end to end, since the recordings each have a start of their own.
        let start_ns = self.rounds.last().map_or(0, |last| last.span.end + meta.interval_ns);
        if meta.recording.is_none() {
            meta.recording = source.meta.recording.as_ref().map(|all| forkprof_profile::model::Recording {
                source: all.source.clone(),
                os: all.os.clone(),
                cpu_model: all.cpu_model.clone(),
                version: all.version,
                cpu_count: all.cpu_count,
                kernel_sampled: all.kernel_sampled,
                jit: all.jit,
                ..Default::default()
            });
        }
        let mut copied = FxHashMap::default();
        let copy = |sample: &Sample| {
            // Nothing tells where the time with no stack was, and nearly all of the span is the loop's.
            let is_own = ends.is_none()
                || is_in_loop(sample)
                || source.leaf(sample.stack).category == Category::NoStack;
            let stack = self.copy_stack(source, sample.stack, &mut copied);
            (
                Sample {
                    time_ns: start_ns + sample.time_ns - span.start,
                    stack,
                    weight_ns: sample.weight_ns,
                },
                is_own,
            )
        };
        let samples = samples.iter().map(copy).collect();
        self.rounds.push(Round {
            ns,
            span: start_ns..start_ns + span.end.saturating_sub(span.start),
            samples,
        });
    }

    fn copy_stack(
        &mut self,
        source: &Profile,
        leaf: StackIndex,
        copied: &mut FxHashMap<StackIndex, StackIndex>,
    ) -> StackIndex {
        let ancestry = std::iter::successors(Some(leaf), |&stack| source.stacks[stack as usize].parent);
        let new: Vec<_> = ancestry.take_while(|stack| !copied.contains_key(stack)).collect();
        for &stack in new.iter().rev() {
            let parent = source.stacks[stack as usize].parent.map(|parent| copied[&parent]);
            let frame = self.copy_frame(source, source.leaf(stack));
            copied.insert(stack, self.stacks.index(Stack { parent, frame }));
        }
        copied[&leaf]
    }

    fn copy_frame(&mut self, source: &Profile, frame: &Frame) -> u32 {
        let function = source.function(frame);
        let library = function.library.map(|index| source.libraries[index as usize].clone());
        if let Some(key) = library.clone().zip(frame.function_start)
            && let (Some(from), Some(Meta { recording: Some(to), .. })) =
                (&source.meta.recording, &mut self.meta)
        {
            to.code_hashes.extend(from.code_hashes.get(&key).map(|&hash| (key, hash)));
        }
        let function =
            Function { library: library.map(|library| self.libraries.index(library)), ..function.clone() };
        self.frames.index(Frame { function: self.functions.index(function), ..*frame })
    }

    /// A profile whose runs are the rounds.
    pub fn to_profile(&self, name: &str) -> Profile {
        self.profile(name, false, false)
    }

    /// `with_waits` adds the time in which no thread ran.
    pub(super) fn profile(&self, name: &str, only_loop: bool, with_waits: bool) -> Profile {
        let mut profile = Profile {
            meta: Meta { name: name.into(), ..self.meta.clone().unwrap_or_default() },
            libraries: self.libraries.items.clone(),
            functions: self.functions.items.clone(),
            frames: self.frames.items.clone(),
            stacks: self.stacks.items.clone(),
            processes: Vec::new(),
        };
        let waiting = with_waits.then(|| {
            let (function, frame) = (profile.functions.len() as u32, profile.frames.len() as u32);
            profile.functions.push(Function {
                name: WAITING.into(),
                library: None,
                file: None,
                is_script: false,
            });
            profile.frames.push(Frame::new(function, Category::Other));
            profile.stacks.push(Stack { parent: None, frame });
            profile.stacks.len() as StackIndex - 1
        });
        let end_ns = self.rounds.last().map_or(0, |last| last.span.end);
        let mut thread = ThreadTrack { name: name.into(), tid: 1, end_ns, ..ThreadTrack::default() };
        for (round, number) in self.rounds.iter().zip(1..) {
            let Range { start, end } = round.span;
            let weight_ns = (end - start).saturating_sub(round.cpu_ns(only_loop));
            thread.samples.extend(waiting.map(|stack| Sample { time_ns: start, stack, weight_ns }));
            thread.samples.extend(round.samples(only_loop));
            thread.markers.push(Marker {
                start_ns: start,
                end_ns: end,
                kind: MarkerKind::Run { number, exit_status: 0 },
            });
        }
        profile.processes.push(ProcessTrack {
            name: name.into(),
            pid: 1,
            end_ns,
            threads: vec![thread],
            ..Default::default()
        });
        profile
    }
}
