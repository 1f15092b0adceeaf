//! The single processes behind the recycled tracks, and who started whom.

use forkprof_profile::model::{MarkerKind, ProcessMarker, Profile};
use rustc_hash::FxHashMap;

/// One program's life in one process: each exec starts another.
pub struct Process<'a> {
    pub track: usize,
    pub start_ns: u64,
    pub end_ns: u64,
    pub marker: &'a ProcessMarker,
    /// Always an earlier process.
    pub parent: Option<usize>,
    /// Whether it is a copy of its parent, such as a subshell or a worker, and so no run of its command.
    pub is_fork: bool,
    /// The program that the same process ran until this one's start.
    pub before_exec: Option<usize>,
}

impl Process<'_> {
    /// What it stands under in a tree: the program that ran it by an exec, or else its parent.
    pub fn starter(&self) -> Option<usize> {
        self.before_exec.or(self.parent)
    }
}

/// Empty for a profile without process markers.
pub struct ProcessTree<'a> {
    /// In order of start.
    pub processes: Vec<Process<'a>>,
    by_track: Vec<Vec<usize>>,
}

impl<'a> ProcessTree<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut processes = Vec::new();
        for (track, process) in profile.processes.iter().enumerate() {
            for marker in process.threads.iter().flat_map(|thread| &thread.markers) {
                if let MarkerKind::Process(process) = &marker.kind {
                    processes.push(Process {
                        track,
                        start_ns: marker.start_ns,
                        end_ns: marker.end_ns,
                        marker: process,
                        parent: None,
                        is_fork: false,
                        before_exec: None,
                    });
                }
            }
        }
        processes.sort_by_key(|process| process.start_ns);
        let mut by_track = vec![Vec::new(); profile.processes.len()];
        let mut latest_with_pid = FxHashMap::default();
        for index in 0..processes.len() {
            let Process { track, start_ns, marker, .. } = processes[index];
            let parent: Option<usize> = latest_with_pid.get(&marker.parent_pid).copied();
            let earlier = latest_with_pid.insert(marker.pid, index);
            let before_exec = earlier.filter(|&earlier| processes[earlier].end_ns == start_ns);
            // Where the marker does not say, a fork is known by having its parent's program and command line.
            let resembles = |parent: &Process| {
                parent.marker.command == marker.command
                    && profile.processes[parent.track].name == profile.processes[track].name
            };
            let is_fork = marker.is_fork.unwrap_or_else(|| {
                before_exec.is_none() && parent.is_some_and(|parent| resembles(&processes[parent]))
            });
            processes[index] = Process { parent, is_fork, before_exec, ..processes[index] };
            by_track[track].push(index);
        }
        Self { processes, by_track }
    }

    /// A process that ran several programs, one after another, counts once.
    pub fn process_count(&self) -> u64 {
        let first_programs = self.processes.iter().filter(|process| process.before_exec.is_none());
        first_programs.map(|process| u64::from(process.marker.count)).sum()
    }

    /// Each process's figure with those of its descendants.
    pub fn totals(&self, own: &[u64]) -> Vec<u64> {
        let mut totals = own.to_vec();
        for (index, process) in self.processes.iter().enumerate().rev() {
            if let Some(starter) = process.starter() {
                totals[starter] += totals[index];
            }
        }
        totals
    }

    /// In order of start.
    pub fn on_track(&self, track: usize) -> &[usize] {
        &self.by_track[track]
    }

    /// The process that a track stood for at a time: the latest to have begun, or else its first.
    pub fn process_at(&self, track: usize, time_ns: u64) -> Option<usize> {
        let processes = &self.by_track[track];
        let begun = processes.partition_point(|&process| self.processes[process].start_ns <= time_ns);
        processes.get(begun.saturating_sub(1)).copied()
    }
}
