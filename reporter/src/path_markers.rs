//! Puts the critical path into a profile as markers, for the viewer. Reports work it out anew.

use std::ops::Range;
use std::rc::Rc;

use forkprof_profile::model::{Marker, MarkerKind, Profile, WaitKind};

use crate::command_lines::brief;
use crate::critical_path::{Activity, PathFinder, Stretch};
use crate::process_tree::ProcessTree;
use crate::timeline::Timeline;

/// A step that is shorter than one part in this many of the path is joined with its neighbours.
const PARTS: u64 = 500;

pub fn mark_critical_path(profile: &mut Profile) {
    let timeline = Timeline::of(profile, Rc::new(ProcessTree::of(profile)));
    if !timeline.has_waits {
        return;
    }
    let path = PathFinder::new(&timeline).of_runs();
    let least_ns = path.iter().map(|stretch| stretch.ns).sum::<u64>() / PARTS;
    let key = |stretch: &Stretch| match stretch.activity {
        Activity::Waiting(kind, _) if kind != WaitKind::Cpu => (stretch.task, Some(kind)),
        _ => (stretch.task, None),
    };
    // Of stretches that share a span, the largest stands for it.
    let spans = path
        .chunk_by(|a, b| a.span == b.span)
        .filter_map(|shared| shared.iter().max_by_key(|stretch| stretch.ns));
    let spans: Vec<_> = spans.collect();
    let mut steps: Vec<(Range<u64>, Option<_>)> = Vec::new();
    for alike in spans.chunk_by(|a, b| key(a) == key(b) && a.span.end == b.span.start) {
        let span = alike[0].span.start..alike[alike.len() - 1].span.end;
        let key = (span.end - span.start >= least_ns).then(|| key(alike[0]));
        match steps.last_mut() {
            Some((last, None)) if key.is_none() && last.end == span.start => last.end = span.end,
            _ => steps.push((span, key)),
        }
    }
    let name = |(task, kind): (usize, Option<WaitKind>)| {
        let task = &timeline.tasks[task];
        let track = &profile.processes[task.track];
        let command =
            task.process.map_or(&*track.name, |process| &timeline.tree.processes[process].marker.command);
        let thread = (task.thread > 0).then(|| format!("({})", track.threads[task.thread].name));
        let words = [Some(brief(command)), thread, kind.map(|kind| kind.label().to_owned())];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    let marker = |(span, key): (Range<u64>, Option<_>)| {
        let kind = MarkerKind::PathStep(key.map_or_else(|| "[short steps]".to_owned(), name).into());
        Marker { start_ns: span.start, end_ns: span.end, kind }
    };
    let markers: Vec<_> =
        steps.into_iter().filter(|(span, _)| span.end - span.start >= least_ns).map(marker).collect();
    if let Some(thread) = profile.processes.first_mut().and_then(|process| process.threads.first_mut()) {
        thread.markers.extend(markers);
        thread.markers.sort_by_key(|marker| marker.start_ns);
    }
}
