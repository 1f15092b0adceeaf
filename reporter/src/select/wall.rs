//! Turns the critical path into samples, so that every view can show elapsed time.

use std::collections::BTreeMap;

use forkprof_profile::model::{
    Category, Frame, Function, Profile, Sample, Stack, StackIndex, WaitKind, labels,
};
use rustc_hash::FxHashMap;

use crate::critical_path::{Activity, PathFinder, Stretch};
use crate::suites::{Owner, Ownership, Suites};
use crate::timeline::{Timeline, part_of};

/// The time from a fork to its exec has its samples on another track. This much is taken for that.
const LAUNCH_NS: u64 = 2_000_000;

/// The stacks that end in the labels of waits, which a profile lacks until they are added.
#[derive(Debug)]
pub struct WaitStacks {
    of_waits: FxHashMap<(WaitKind, Option<StackIndex>), StackIndex>,
    start_and_exit: StackIndex,
}

impl WaitStacks {
    /// They hold until the profile's stacks are changed.
    pub fn add_to(profile: &mut Profile) -> Self {
        let mut label = |name: &str, category| {
            profile.functions.push(Function {
                name: name.into(),
                library: None,
                file: None,
                is_script: false,
            });
            let function = profile.functions.len() as u32 - 1;
            profile.frames.push(Frame::new(function, category));
            profile.frames.len() as u32 - 1
        };
        let category = |kind| if kind == WaitKind::NotSampled { Category::NoStack } else { Category::OffCpu };
        let frames = WaitKind::ALL.map(|kind| label(kind.label(), category(kind)));
        let start_and_exit = label(labels::START_AND_EXIT, Category::NoStack);
        let Profile { processes, stacks, .. } = profile;
        let mut push = |parent, frame| {
            stacks.push(Stack { parent, frame });
            stacks.len() as StackIndex - 1
        };
        let waits = processes.iter().flat_map(|process| &process.threads).flat_map(|thread| &thread.waits);
        let mut of_waits = FxHashMap::default();
        for (kind, stack) in WaitKind::ALL
            .map(|kind| (kind, None))
            .into_iter()
            .chain(waits.map(|wait| (wait.kind, wait.stack)))
        {
            of_waits.entry((kind, stack)).or_insert_with(|| push(stack, frames[kind as usize]));
        }
        Self { of_waits, start_and_exit: push(None, start_and_exit) }
    }

    /// The stack of a wait that was inferred from a blocked sample has its label already.
    fn of(&self, kind: WaitKind, stack: Option<StackIndex>) -> StackIndex {
        self.of_waits.get(&(kind, stack)).copied().or(stack).unwrap_or(self.start_and_exit)
    }
}

/// What each test that is `wanted` was waiting for while it ran. Each stretch comes with its test, and with whether
/// it is in the process that ran that.
pub fn of_tests(
    timeline: &Timeline,
    suites: &Suites,
    wanted: impl Fn(usize) -> bool,
) -> Vec<(Stretch, Owner, bool)> {
    let (finder, mut found) = (PathFinder::new(timeline), Vec::new());
    let mut spans: Vec<_> = suites.spans().filter(|(_, span, _)| wanted(span.owner.test)).collect();
    spans.sort_by_key(|(_, span, _)| span.time.start);
    // A Go test's goroutines run side by side, and a moment counts only once.
    let mut reached = FxHashMap::default();
    for (root, span, is_go) in spans {
        let (test, mut time) = (span.owner.test, span.time.clone());
        if is_go {
            let reached_ns = reached.entry(test).or_insert(0);
            time.start = time.start.max(*reached_ns).min(time.end);
            *reached_ns = time.end.max(*reached_ns);
        }
        let is_own = |task, time_ns| {
            task == root || matches!(suites.at(task, time_ns), Ownership::Test(owner) if owner.test == test)
        };
        for stretch in finder.walk(root, time, &is_own) {
            let is_at_home = timeline.tasks[stretch.task].main == timeline.tasks[root].main;
            found.push((stretch, span.owner, is_at_home));
        }
    }
    found
}

/// By process track and thread track, in order of time. They add up to the stretches.
///
/// A short task's samples are right only in sum with those of its like, so each track is scaled as a whole. Samples
/// are only ever scaled down, and the time that they leave gets a label.
pub fn samples<'s>(
    timeline: &Timeline,
    stacks: &WaitStacks,
    stretches: impl Iterator<Item = &'s Stretch>,
) -> BTreeMap<(usize, usize), Vec<Sample>> {
    #[derive(Default)]
    struct Track {
        exact: Vec<Sample>,
        running_ns: u64,
        seen: Vec<Sample>,
        unseen: Vec<Sample>,
    }
    let mut tracks: BTreeMap<_, Track> = BTreeMap::new();
    for Stretch { task, span, ns, activity } in stretches {
        let own = &timeline.tasks[*task];
        let track = tracks.entry((own.track, own.thread)).or_default();
        let sample = |stack, weight_ns| Sample { time_ns: span.start, stack, weight_ns };
        match *activity {
            Activity::Waiting(kind, stack) => track.exact.push(sample(stacks.of(kind, stack), *ns)),
            Activity::StartOrExit => track.exact.push(sample(stacks.start_and_exit, *ns)),
            Activity::Running => {
                let (ran_ns, mut unseen_ns) = ((own.busy_ns(span) - own.queued_ns(span)).max(*ns), *ns);
                for seen in
                    own.samples_in(span).iter().filter(|sample| !timeline.profile.is_off_cpu(sample.stack))
                {
                    let weight_ns = part_of(seen.weight_ns, *ns, ran_ns);
                    track.seen.push(Sample { weight_ns, time_ns: seen.time_ns.min(span.end - 1), ..*seen });
                    unseen_ns = unseen_ns.saturating_sub(weight_ns);
                }
                let is_launch = own.main == *task && span.start == own.life.start && unseen_ns <= LAUNCH_NS;
                let label =
                    if is_launch { stacks.start_and_exit } else { stacks.of(WaitKind::NotSampled, None) };
                track.unseen.push(sample(label, unseen_ns));
                track.running_ns += ns;
            }
        }
    }
    let finish = |Track { mut exact, running_ns, seen, unseen }| {
        let seen_ns = total(&seen).min(running_ns);
        exact.extend(scaled(seen, seen_ns).chain(scaled(unseen, running_ns - seen_ns)));
        exact.retain(|sample| sample.weight_ns > 0);
        exact.sort_by_key(|sample| sample.time_ns);
        exact
    };
    tracks.into_iter().map(|(key, track)| (key, finish(track))).collect()
}

fn total(samples: &[Sample]) -> u64 {
    samples.iter().fold(0, |sum, sample| sample.weight_ns.saturating_add(sum))
}

/// Adds up to exactly `goal_ns`.
fn scaled(samples: Vec<Sample>, goal_ns: u64) -> impl Iterator<Item = Sample> {
    let (whole_ns, mut passed_ns, mut given_ns) = (total(&samples), 0u64, 0);
    samples.into_iter().map(move |sample| {
        passed_ns = passed_ns.saturating_add(sample.weight_ns);
        let due_ns = part_of(goal_ns, passed_ns, whole_ns);
        Sample { weight_ns: due_ns - std::mem::replace(&mut given_ns, due_ns), ..sample }
    })
}
