//! A view of every track, of the tasks that have ended and of those that are alive.

use crate::tracks::{PendingProcessTrack, PendingThreadTrack};

/// A process track, with the threads that have not joined it yet because they are alive.
pub struct ProcessTracks<'a> {
    pub track: &'a mut PendingProcessTrack,
    pub live_threads: Vec<&'a mut PendingThreadTrack>,
}

impl ProcessTracks<'_> {
    pub fn threads(&mut self) -> impl Iterator<Item = &mut PendingThreadTrack> {
        self.track.threads_mut().chain(self.live_threads.iter_mut().map(|thread| &mut **thread))
    }
}

pub struct AllTracks<'a> {
    pub processes: Vec<ProcessTracks<'a>>,
}

impl AllTracks<'_> {
    pub fn threads(&mut self) -> impl Iterator<Item = &mut PendingThreadTrack> {
        self.processes.iter_mut().flat_map(ProcessTracks::threads)
    }
}
