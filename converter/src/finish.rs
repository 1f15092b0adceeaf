//! Turns the tracks into a profile that holds only what its samples use.

use forkprof_recorder::event::Ending;

use super::lane::Lane;
use super::names::Names;
use super::perf_maps::PerfMaps;
use super::stacks::{Path, Tree};
use super::tracks::Track;
use super::{Converted, Converter, MAX_NS, accounting};
use forkprof_profile::interned::Interned;
use forkprof_profile::model::{
    Frame, Function, MarkerKind, Meta, ProcessTrack, Profile, Recording, Sample, Stack, StackIndex,
    ThreadTrack,
};

/// Times and weights are whole microseconds, which keeps the file small.
const GRAIN_NS: u64 = 1000;

impl Converter {
    /// Ends whatever still runs, and waits for the last names.
    pub fn finish(mut self) -> Converted {
        let mut alive: Vec<_> = self.processes.keys().copied().collect();
        alive.sort_unstable();
        alive.into_iter().for_each(|pid| self.end_process(self.latest_ns, pid, Ending::StillRunning));
        accounting::settle(&mut self.tracks.all, &self.runs, &self.setup, self.ledger.room_for_samples());
        self.tracks.all.sort_by_key(|track| track.main.start_ns);
        if let Some(first) = self.tracks.all.first_mut() {
            first.main.markers.extend(self.losses.markers());
        }
        let warnings = self.names.finish();
        self.budget_notes().chain(warnings).for_each(|note| self.note(note));

        let meta = self.meta();
        let mut builder = Builder::new(self.stacks.into_tree(), &self.names);
        let processes = self.tracks.all.into_iter().map(|track| builder.process(track)).collect();
        let mut profile = Profile { meta, stacks: builder.stacks.items, processes, ..Profile::default() };
        copy_used_names(&self.names, &mut profile);
        Converted { profile, perf_maps: self.perf_maps.map_or(Ok(()), PerfMaps::finish) }
    }

    fn meta(&self) -> Meta {
        let setup = self.setup.clone();
        let recording = Recording {
            version: Recording::VERSION,
            source: setup.source,
            os: setup.os,
            cpu_model: setup.cpu_model,
            cpu_count: setup.cpu_count,
            kernel_sampled: setup.kernel_sampled,
            off_cpu: setup.off_cpu,
            jit: setup.jit,
            samples: self.samples,
            lost_samples: self.losses.records(),
            throttles: self.losses.throttles(),
            losses: self.losses.list(),
            notes: self.notes.clone(),
        };
        let start_unix_ms = (setup.start_unix_ns / GRAIN_NS) as f64 / 1e3;
        Meta { name: setup.name, start_unix_ms, interval_ns: setup.interval_ns, recording: Some(recording) }
    }
}

struct Builder<'a> {
    tree: Tree,
    names: &'a Names,
    stacks: Interned<Stack>,
    /// By path, for those whose names hold at all times.
    known: Vec<Option<StackIndex>>,
    unknown_paths: Vec<Path>,
}

impl<'a> Builder<'a> {
    fn new(tree: Tree, names: &'a Names) -> Self {
        Self {
            known: vec![None; tree.size()],
            tree,
            names,
            stacks: Interned::default(),
            unknown_paths: Vec::new(),
        }
    }

    fn process(&mut self, Track { main, mut others, mut memory, .. }: Track) -> ProcessTrack {
        others.all.sort_by_key(|lane| lane.start_ns);
        memory.sort_by_key(|sample| sample.time_ns);
        memory.iter_mut().for_each(|sample| sample.time_ns = coarse(sample.time_ns));
        let threads: Vec<_> = [main].into_iter().chain(others.all).map(|lane| self.thread(lane)).collect();
        let ThreadTrack { name, tid, start_ns, end_ns, .. } = &threads[0];
        ProcessTrack { name: name.clone(), pid: *tid, start_ns: *start_ns, end_ns: *end_ns, memory, threads }
    }

    fn thread(&mut self, Lane { name, tid, start_ns, end_ns, slices, mut markers, .. }: Lane) -> ThreadTrack {
        // What one sample loses to rounding goes to the next.
        let mut carry_ns = GRAIN_NS / 2;
        let samples = slices.into_iter().filter_map(|slice| {
            let exact_ns = slice.weight_ns.min(MAX_NS) + carry_ns;
            carry_ns = exact_ns % GRAIN_NS;
            let stack = self.stack(slice.path, slice.time_ns)?;
            Some(Sample { time_ns: coarse(slice.time_ns), stack, weight_ns: coarse(exact_ns) })
        });
        let samples = samples.filter(|sample| sample.weight_ns > 0).collect();
        markers.sort_by_key(|marker| marker.start_ns);
        for marker in &mut markers {
            (marker.start_ns, marker.end_ns) = (coarse(marker.start_ns), coarse(marker.end_ns));
            if let MarkerKind::Process(process) = &mut marker.kind {
                process.cpu_ns = coarse(process.cpu_ns.min(MAX_NS) + GRAIN_NS / 2);
            }
        }
        ThreadTrack {
            name: name.to_string(),
            tid,
            start_ns: coarse(start_ns),
            end_ns: coarse(end_ns),
            samples,
            markers,
        }
    }

    fn stack(&mut self, leaf: Path, time_ns: u64) -> Option<StackIndex> {
        let mut next = Some(leaf);
        while let Some(path) = next.filter(|path| self.known[path.0 as usize].is_none()) {
            self.unknown_paths.push(path);
            next = self.tree.node(path).0;
        }
        let (mut stack, mut always_holds) = (next.and_then(|path| self.known[path.0 as usize]), true);
        while let Some(path) = self.unknown_paths.pop() {
            let site = self.tree.node(path).1;
            for &frame in self.names.frames_at(site, time_ns) {
                stack = Some(self.stacks.index(Stack { parent: stack, frame }));
            }
            always_holds &= !self.names.changes_over_time(site);
            self.known[path.0 as usize] = stack.filter(|_| always_holds);
        }
        stack
    }
}

fn coarse(ns: u64) -> u64 {
    ns - ns % GRAIN_NS
}

/// Fills the profile's tables with what its stacks refer to, and renumbers those references.
fn copy_used_names(names: &Names, profile: &mut Profile) {
    let (mut frames, mut functions, mut libraries) =
        (Interned::default(), Interned::default(), Interned::default());
    profile.stacks.iter_mut().for_each(|stack| stack.frame = frames.index(stack.frame));
    let frames = frames.items.into_iter().map(|frame| names.frames.items[frame as usize]);
    profile.frames =
        frames.map(|frame| Frame { function: functions.index(frame.function), ..frame }).collect();
    let functions =
        functions.items.into_iter().map(|function| names.functions.items[function as usize].clone());
    let renumber = |function: Function| Function {
        library: function.library.map(|old| libraries.index(old)),
        ..function
    };
    profile.functions = functions.map(renumber).collect();
    profile.libraries =
        libraries.items.into_iter().map(|old| names.libraries.items[old as usize].clone()).collect();
}
