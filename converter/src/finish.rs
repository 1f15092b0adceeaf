//! Turns the tracks into a profile that holds only what its samples use.

use forkprof_profile::interned::Interned;
use forkprof_profile::model::{
    Frame, Function, MarkerKind, Meta, ProcessTrack, Profile, Sample, Stack, StackIndex, ThreadTrack, Wait,
};

use crate::durations::{GRAIN_NS, MAX_NS, coarse};
use crate::names::Names;
use crate::stacks::{FinishedTree, RawStack};
use crate::tracks::{PendingProcessTrack, PendingThreadTrack};

/// The tracks' weights must be settled, and the names complete.
pub fn build_profile(
    meta: Meta,
    tracks: Vec<PendingProcessTrack>,
    tree: FinishedTree,
    names: &Names,
) -> Profile {
    let mut builder = Builder::new(tree, names);
    let processes = tracks.into_iter().map(|track| builder.process(track)).collect();
    let mut profile = Profile { meta, stacks: builder.stacks.items, processes, ..Profile::default() };
    copy_used_names(names, &mut profile);
    profile
}

struct Builder<'a> {
    tree: FinishedTree,
    names: &'a Names,
    stacks: Interned<Stack>,
    /// By raw stack, for those whose names hold at all times.
    named: Vec<Option<StackIndex>>,
    unnamed: Vec<RawStack>,
}

impl<'a> Builder<'a> {
    fn new(tree: FinishedTree, names: &'a Names) -> Self {
        Self { named: vec![None; tree.size()], tree, names, stacks: Interned::default(), unnamed: Vec::new() }
    }

    fn process(
        &mut self,
        PendingProcessTrack { main, mut others, mut memory, .. }: PendingProcessTrack,
    ) -> ProcessTrack {
        others.sort_by_key(|thread| thread.start_ns);
        memory.sort_by_key(|sample| sample.time_ns);
        for sample in &mut memory {
            sample.time_ns = coarse(sample.time_ns);
        }
        let threads: Vec<_> = [main].into_iter().chain(others).map(|thread| self.thread(thread)).collect();
        let ThreadTrack { name, tid, start_ns, end_ns, .. } = &threads[0];
        ProcessTrack { name: name.clone(), pid: *tid, start_ns: *start_ns, end_ns: *end_ns, memory, threads }
    }

    fn thread(
        &mut self,
        PendingThreadTrack { name, tid, start_ns, end_ns, samples, mut waits, mut markers, .. }: PendingThreadTrack,
    ) -> ThreadTrack {
        // What one sample loses to rounding goes to the next.
        let mut carry_ns = GRAIN_NS / 2;
        let samples = samples.into_iter().filter_map(|sample| {
            let exact_ns = sample.weight_ns.min(MAX_NS) + carry_ns;
            carry_ns = exact_ns % GRAIN_NS;
            let stack = self.stack(sample.stack, sample.time_ns)?;
            Some(Sample { time_ns: coarse(sample.time_ns), stack, weight_ns: coarse(exact_ns) })
        });
        let samples = samples.filter(|sample| sample.weight_ns > 0).collect();
        waits.sort_by_key(|wait| wait.start_ns);
        let waits = waits.into_iter().map(|Wait { start_ns, end_ns, kind, stack, waited_ns, count }| {
            let stack = stack.and_then(|stack| self.stack(stack, start_ns));
            let (start_ns, end_ns) = (coarse(start_ns), coarse(end_ns));
            let waited_ns = if count == 1 { u64::MAX } else { coarse(waited_ns) }.min(end_ns - start_ns);
            Wait { start_ns, end_ns, kind, stack, waited_ns, count }
        });
        let waits = waits.collect();
        markers.sort_by_key(|marker| marker.start_ns);
        for marker in &mut markers {
            (marker.start_ns, marker.end_ns) = (coarse(marker.start_ns), coarse(marker.end_ns));
            if let MarkerKind::Process(process) = &mut marker.kind {
                process.cpu_ns = coarse(process.cpu_ns.min(MAX_NS) + GRAIN_NS / 2);
                process.wall_ns = coarse(process.wall_ns.min(MAX_NS));
            }
        }
        ThreadTrack {
            name: name.to_string(),
            tid,
            start_ns: coarse(start_ns),
            end_ns: coarse(end_ns),
            samples,
            waits,
            markers,
        }
    }

    fn stack(&mut self, leaf: RawStack, time_ns: u64) -> Option<StackIndex> {
        let mut next = Some(leaf);
        while let Some(node) = next.filter(|node| self.named[node.0 as usize].is_none()) {
            self.unnamed.push(node);
            next = self.tree.node(node).0;
        }
        let (mut stack, mut always_holds) = (next.and_then(|node| self.named[node.0 as usize]), true);
        while let Some(node) = self.unnamed.pop() {
            let raw_frame = self.tree.node(node).1;
            for &frame in self.names.frames_at(raw_frame, time_ns) {
                stack = Some(self.stacks.index(Stack { parent: stack, frame }));
            }
            always_holds &= !self.names.changes_over_time(raw_frame);
            self.named[node.0 as usize] = stack.filter(|_| always_holds);
        }
        stack
    }
}

/// Fills the profile's tables with what its stacks refer to, and renumbers those references.
fn copy_used_names(names: &Names, profile: &mut Profile) {
    let (mut frames, mut functions, mut libraries) =
        (Interned::default(), Interned::default(), Interned::default());
    for stack in &mut profile.stacks {
        stack.frame = frames.index(stack.frame);
    }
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
