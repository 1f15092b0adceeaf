//! The single threads behind the recycled tracks: who started each, and when it ran or waited.

mod build;
mod gaps;
mod load;
mod task;

use std::ops::Range;
use std::rc::Rc;

use forkprof_profile::model::{MarkerKind, Profile};

use crate::process_tree::ProcessTree;
pub use load::Load;
pub use task::{Task, TaskIndex, overlap, part_of};

pub struct Timeline<'a> {
    pub profile: &'a Profile,
    pub tree: Rc<ProcessTree<'a>>,
    /// A task comes after the one that started it.
    pub tasks: Vec<Task<'a>>,
    /// By process track and thread track, in order of start.
    by_thread: Vec<Vec<Vec<TaskIndex>>>,
    /// If not, the waits are inferred from the gaps between samples.
    pub has_waits: bool,
}

impl<'a> Timeline<'a> {
    pub fn of(profile: &'a Profile, tree: Rc<ProcessTree<'a>>) -> Self {
        let has_waits = profile.meta.recording.as_ref().is_some_and(|recording| recording.waits);
        let (tasks, by_thread) = build::tasks(profile, &tree, has_waits);
        Self { profile, tree, tasks, by_thread, has_waits }
    }

    /// The task that a thread track stood for at a time: the latest to have begun, or else its first.
    pub fn task_at(&self, track: usize, thread: usize, time_ns: u64) -> Option<TaskIndex> {
        let tasks = &self.by_thread[track][thread];
        let begun = tasks.partition_point(|&task| self.tasks[task].life.start <= time_ns);
        tasks.get(begun.saturating_sub(1)).copied()
    }

    /// The elapsed time: each run of the command, or else all that was recorded.
    pub fn runs(&self) -> Vec<Range<u64>> {
        let markers = self.profile.threads().flat_map(|thread| &thread.markers);
        let runs = markers.filter(|marker| matches!(marker.kind, MarkerKind::Run { .. }));
        let mut runs: Vec<_> = runs.map(|run| run.start_ns..run.end_ns).collect();
        if runs.is_empty() {
            let lives = || self.tasks.iter().map(|task| &task.life);
            let (start, end) = (lives().map(|life| life.start).min(), lives().map(|life| life.end).max());
            runs.extend(start.zip(end).map(|(start, end)| start..end));
        }
        runs.sort_by_key(|run| run.start);
        // Those of a damaged profile may overlap, and so add up to any length.
        runs.dedup_by(|later, earlier| later.start < earlier.end);
        runs
    }

    /// The main task of the process that started this task's process.
    pub fn parent_process(&self, task: TaskIndex) -> Option<TaskIndex> {
        self.tasks[self.tasks[task].main].parent.map(|parent| self.tasks[parent].main)
    }
}
