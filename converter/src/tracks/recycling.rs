//! Chooses the track that a task goes to when it ends: if possible, one that a task of its name has left.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::thread::PendingThreadTrack;

/// Past the budget, a task of a new name still gets its own track if it used this much CPU time.
const NOTABLE_CPU_NS: u64 = 100_000_000;

/// For each name, its tracks' ends and indexes, so that one can be found that is free at a time.
#[derive(Default)]
pub struct FreeTracks(FxHashMap<Arc<str>, BTreeSet<(u64, usize)>>);

impl FreeTracks {
    /// Takes the one that ended last before `start_ns`, which keeps their number at its least.
    /// Failing that, and if they `may_overlap`, the one that ends first.
    fn take(&mut self, name: &str, start_ns: u64, may_overlap: bool) -> Option<usize> {
        let ends = self.0.get_mut(name)?;
        let best =
            *ends.range(..=(start_ns, usize::MAX)).next_back().or(ends.first().filter(|_| may_overlap))?;
        ends.take(&best).map(|(_, index)| index)
    }

    pub fn offer(&mut self, track: &PendingThreadTrack, index: usize) {
        self.0.entry(track.name.clone()).or_default().insert((track.end_ns, index));
    }
}

/// The count of thread tracks, and the rules for making more.
pub struct Recycler {
    recycles: bool,
    limit: usize,
    used: usize,
    /// Whether tasks have had to share a track that they would not have otherwise.
    pub exceeded_limit: bool,
}

impl Recycler {
    pub fn new(recycles: bool, limit: usize) -> Self {
        Self { recycles, limit, used: 0, exceeded_limit: false }
    }

    /// Finds a track to share, or counts a new one. Past the limit, may rename `task` to `overflow`.
    pub fn place(
        &mut self,
        free: &mut FreeTracks,
        task: &mut PendingThreadTrack,
        overflow: &str,
    ) -> Option<usize> {
        let is_full = self.used >= self.limit;
        let mut found =
            (self.recycles || is_full).then(|| free.take(&task.name, task.start_ns, false)).flatten();
        if is_full && (found.is_none() || !self.recycles) {
            self.exceeded_limit = true;
            found = found.or_else(|| free.take(&task.name, task.start_ns, true));
            if found.is_none() && (task.cpu_ns < NOTABLE_CPU_NS || self.used >= 2 * self.limit) {
                task.name = overflow.into();
                found = free.take(overflow, task.start_ns, true);
            }
        }
        self.used += usize::from(found.is_none());
        found
    }

    /// Takes back the count of tracks that are about to be placed again.
    pub fn release(&mut self, count: usize) {
        self.used -= count;
    }
}
