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
                    });
                }
            }
        }
        processes.sort_by_key(|process| process.start_ns);
        let mut by_track = vec![Vec::new(); profile.processes.len()];
        let mut latest_with_pid = FxHashMap::default();
        for (index, process) in processes.iter_mut().enumerate() {
            process.parent = latest_with_pid.get(&process.marker.parent_pid).copied();
            latest_with_pid.insert(process.marker.pid, index);
            by_track[process.track].push(index);
        }
        Self { processes, by_track }
    }

    /// A process that ran several programs, one after another, counts once.
    pub fn process_count(&self) -> u64 {
        let mut ends = FxHashMap::default();
        let mut is_new =
            |process: &&Process| ends.insert(process.marker.pid, process.end_ns) != Some(process.start_ns);
        self.processes.iter().filter(&mut is_new).map(|process| u64::from(process.marker.count)).sum()
    }

    /// The process that a track stood for at a time: the latest to have begun, or else its first.
    pub fn process_at(&self, track: usize, time_ns: u64) -> Option<usize> {
        let processes = &self.by_track[track];
        let begun = processes.partition_point(|&process| self.processes[process].start_ns <= time_ns);
        processes.get(begun.saturating_sub(1)).copied()
    }
}
