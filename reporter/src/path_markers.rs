//! Puts the critical path into a profile as markers, for the viewer. Reports work it out anew.

use std::ops::Range;
use std::rc::Rc;

use forkprof_profile::model::{Marker, MarkerKind, Profile, WaitKind};

use crate::command_lines::brief;
use crate::critical_path::{PathFinder, steps};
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
    let markers: Vec<_> = steps(&path, PARTS).into_iter().map(marker).collect();
    if let Some(thread) = profile.processes.first_mut().and_then(|process| process.threads.first_mut()) {
        thread.markers.extend(markers);
        thread.markers.sort_by_key(|marker| marker.start_ns);
    }
}
