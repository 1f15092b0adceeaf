//! The profile's tracks, while they are being filled. A task joins one when it ends.

mod recycling;
mod thread;

use std::sync::Arc;

use forkprof_profile::model::MemorySample;

use recycling::{FreeTracks, Recycler};
pub use thread::PendingThreadTrack;

/// Past the budget, tasks of new names go to tracks with these names.
const OTHER_PROGRAMS: &str = "[other programs]";
const OTHER_THREADS: &str = "[other threads]";

/// The track of one process, or of several of one name.
pub struct PendingProcessTrack {
    /// Has the process's name, pid and lifetime.
    pub main: PendingThreadTrack,
    pub others: Vec<PendingThreadTrack>,
    free_others: FreeTracks,
    pub memory: Vec<MemorySample>,
    /// Whether any of its processes started another.
    pub has_children: bool,
    /// The latest command line.
    pub command: Arc<str>,
    /// Since when the track has held no other command line.
    command_since_ns: u64,
}

impl PendingProcessTrack {
    pub fn new(main: PendingThreadTrack, command: Arc<str>) -> Self {
        Self {
            command_since_ns: main.start_ns,
            main,
            others: Vec::new(),
            free_others: FreeTracks::default(),
            memory: Vec::new(),
            has_children: false,
            command,
        }
    }

    pub fn threads_mut(&mut self) -> impl Iterator<Item = &mut PendingThreadTrack> {
        [&mut self.main].into_iter().chain(&mut self.others)
    }

    fn add_thread(&mut self, mut thread: PendingThreadTrack, recycler: &mut Recycler, floor_ns: u64) {
        let index =
            recycler.place(&mut self.free_others, &mut thread, OTHER_THREADS).unwrap_or(self.others.len());
        match self.others.get_mut(index) {
            Some(shared) => shared.append(thread, floor_ns),
            None => self.others.push(thread),
        }
        self.free_others.offer(&self.others[index], index);
    }
}

/// The tracks of the processes that have ended. No samples are joined across a `floor_ns`.
pub struct Tracks {
    pub all: Vec<PendingProcessTrack>,
    free: FreeTracks,
    recycler: Recycler,
}

impl Tracks {
    pub fn new(recycles: bool, limit: usize) -> Self {
        Self { all: Vec::new(), free: FreeTracks::default(), recycler: Recycler::new(recycles, limit) }
    }

    /// Whether tasks have had to share tracks because there were too many.
    pub fn exceeded_limit(&self) -> bool {
        self.recycler.exceeded_limit
    }

    /// Puts a thread that has ended beside the main thread of a process that is still alive.
    pub fn add_thread(
        &mut self,
        process: &mut PendingProcessTrack,
        thread: PendingThreadTrack,
        floor_ns: u64,
    ) {
        process.add_thread(thread, &mut self.recycler, floor_ns);
    }

    /// Takes a process that has ended, and tells the index of the track that it went to.
    pub fn add_process(&mut self, mut process: PendingProcessTrack, floor_ns: u64) -> usize {
        let index =
            self.recycler.place(&mut self.free, &mut process.main, OTHER_PROGRAMS).unwrap_or(self.all.len());
        match self.all.get_mut(index) {
            None => self.all.push(process),
            Some(track) => {
                if track.command != process.command {
                    track.command = process.command;
                    track.command_since_ns = process.command_since_ns;
                }
                let floor_ns = floor_ns.max(track.command_since_ns);
                track.main.append(process.main, floor_ns);
                track.has_children |= process.has_children;
                track.memory.extend(process.memory);
                self.recycler.release(process.others.len());
                for thread in process.others {
                    track.add_thread(thread, &mut self.recycler, floor_ns);
                }
            }
        }
        self.free.offer(&self.all[index].main, index);
        index
    }
}
