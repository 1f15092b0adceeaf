//! The single processes behind the recycled tracks, and who started whom.

use forkprof_profile::model::{MarkerKind, ProcessMarker, Profile};
use rustc_hash::FxHashMap;

pub struct Run<'a> {
    pub track: usize,
    pub start_ns: u64,
    pub end_ns: u64,
    pub process: &'a ProcessMarker,
    /// Always an earlier run.
    pub parent: Option<usize>,
}

/// Empty for a profile without process markers.
pub struct Family<'a> {
    /// In order of start.
    pub runs: Vec<Run<'a>>,
    by_track: Vec<Vec<usize>>,
}

impl<'a> Family<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut runs = Vec::new();
        for (track, process) in profile.processes.iter().enumerate() {
            for marker in process.threads.iter().flat_map(|thread| &thread.markers) {
                if let MarkerKind::Process(process) = &marker.kind {
                    runs.push(Run {
                        track,
                        start_ns: marker.start_ns,
                        end_ns: marker.end_ns,
                        process,
                        parent: None,
                    });
                }
            }
        }
        runs.sort_by_key(|run| run.start_ns);
        let mut by_track = vec![Vec::new(); profile.processes.len()];
        let mut latest_with_pid = FxHashMap::default();
        for (index, run) in runs.iter_mut().enumerate() {
            run.parent = latest_with_pid.get(&run.process.parent_pid).copied();
            latest_with_pid.insert(run.process.pid, index);
            by_track[run.track].push(index);
        }
        Self { runs, by_track }
    }

    /// A process that ran several programs, one after another, counts once.
    pub fn process_count(&self) -> u64 {
        let mut ends = FxHashMap::default();
        let mut is_new = |run: &&Run| ends.insert(run.process.pid, run.end_ns) != Some(run.start_ns);
        self.runs.iter().filter(&mut is_new).map(|run| u64::from(run.process.count)).sum()
    }

    /// The process that a track stood for at a time: the latest to have begun, or else its first.
    pub fn run_at(&self, track: usize, time_ns: u64) -> Option<usize> {
        let runs = &self.by_track[track];
        let begun = runs.partition_point(|&run| self.runs[run].start_ns <= time_ns);
        runs.get(begun.saturating_sub(1)).copied()
    }
}
