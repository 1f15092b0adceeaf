//! Recycling: a task that has ended gives its place to the next of the same name.

use std::sync::Arc;

use super::lane::{Lane, Vacancies};
use forkprof_profile::model::MemorySample;

/// Past the budget, a task of a new name goes here, unless it used this much CPU time.
const OTHER_PROGRAMS: &str = "[other programs]";
const OTHER_THREADS: &str = "[other threads]";
const NOTABLE_CPU_NS: u64 = 100_000_000;

/// One process, or several of one name.
pub struct Track {
    /// Has the process's name, pid and lifetime.
    pub main: Lane,
    pub others: Lanes,
    pub memory: Vec<MemorySample>,
    /// The latest command, and since when the track has held no other.
    pub command: (Arc<str>, u64),
}

#[derive(Default)]
pub struct Lanes {
    pub all: Vec<Lane>,
    vacancies: Vacancies,
}

/// The count of lanes, and the rules for making more.
pub struct Quota {
    recycles: bool,
    limit: usize,
    used: usize,
    /// Whether tasks have had to share a lane that they would not have otherwise.
    pub was_exceeded: bool,
}

pub struct Tracks {
    pub all: Vec<Track>,
    vacancies: Vacancies,
    pub quota: Quota,
}

impl Quota {
    /// Finds a place to share, or makes room for a new one. May rename `lane` to `overflow`.
    fn place(&mut self, vacancies: &mut Vacancies, lane: &mut Lane, overflow: &str) -> Option<usize> {
        let is_full = self.used >= self.limit;
        let mut found =
            (self.recycles || is_full).then(|| vacancies.take(&lane.name, lane.start_ns, false)).flatten();
        if is_full && (found.is_none() || !self.recycles) {
            self.was_exceeded = true;
            found = found.or_else(|| vacancies.take(&lane.name, lane.start_ns, true));
            if found.is_none() && (lane.cpu_ns < NOTABLE_CPU_NS || self.used >= 2 * self.limit) {
                lane.name = overflow.into();
                found = vacancies.take(overflow, lane.start_ns, true);
            }
        }
        self.used += usize::from(found.is_none());
        found
    }
}

impl Lanes {
    pub fn add(&mut self, mut lane: Lane, quota: &mut Quota, floor_ns: u64) {
        let index = quota.place(&mut self.vacancies, &mut lane, OTHER_THREADS).unwrap_or(self.all.len());
        match self.all.get_mut(index) {
            Some(shared) => shared.append(lane, floor_ns),
            None => self.all.push(lane),
        }
        self.vacancies.offer(self.all[index].name.clone(), self.all[index].end_ns, index);
    }
}

impl Track {
    pub fn lanes_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        [&mut self.main].into_iter().chain(&mut self.others.all)
    }
}

impl Tracks {
    pub fn new(recycles: bool, limit: usize) -> Self {
        let quota = Quota { recycles, limit, used: 0, was_exceeded: false };
        Self { all: Vec::new(), vacancies: Vacancies::default(), quota }
    }

    /// Takes a process that has ended, and tells where it went. Nothing is joined across `floor_ns`.
    pub fn add(&mut self, mut process: Track, floor_ns: u64) -> usize {
        let index = self
            .quota
            .place(&mut self.vacancies, &mut process.main, OTHER_PROGRAMS)
            .unwrap_or(self.all.len());
        match self.all.get_mut(index) {
            None => self.all.push(process),
            Some(track) => {
                if track.command.0 != process.command.0 {
                    track.command = process.command;
                }
                let floor_ns = floor_ns.max(track.command.1);
                track.main.append(process.main, floor_ns);
                track.memory.extend(process.memory);
                self.quota.used -= process.others.all.len();
                for lane in process.others.all {
                    track.others.add(lane, &mut self.quota, floor_ns);
                }
            }
        }
        let main = &self.all[index].main;
        self.vacancies.offer(main.name.clone(), main.end_ns, index);
        index
    }
}
