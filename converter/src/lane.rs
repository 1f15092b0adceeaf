//! The time of one thread, or of several of one name that ran one after another.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::stacks::{Label, Path};
use forkprof_profile::model::Marker;

/// When lanes are joined, time without a stack is added to an earlier slice at most this far back.
const JOINING_REACH_NS: u64 = 10_000_000;
const JOINING_REACH_SLICES: usize = 32;

#[derive(Debug, Clone, Copy)]
pub struct Slice {
    pub time_ns: u64,
    pub weight_ns: u64,
    pub path: Path,
    pub kind: Kind,
    /// How many slices the budget has merged into this one, itself included.
    pub merged: u16,
}

/// What a slice's weight means, until the accounting has settled them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Tick,
    /// CPU time that was measured, and that no sample stands for.
    Unsampled,
    Blocked,
    /// The whole CPU time of short tasks. Either their ticks or their bursts will stand for it.
    ShortTask,
    ShortTaskTick,
    Burst,
    /// What is expected to have passed outside the task's own clock.
    Overhead,
    /// Stands for whatever a process did after the kernel stopped reporting on it.
    Unfollowed,
    /// The time that one short task ran within bursts.
    InBurst,
}

impl Slice {
    pub fn new(time_ns: u64, weight_ns: u64, path: Path, kind: Kind) -> Self {
        Self { time_ns, weight_ns, path, kind, merged: 1 }
    }

    pub fn label(time_ns: u64, weight_ns: u64, label: Label, kind: Kind) -> Self {
        Self::new(time_ns, weight_ns, label.path(), kind)
    }
}

pub struct Lane {
    pub name: Arc<str>,
    pub tid: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    pub slices: Vec<Slice>,
    pub markers: Vec<Marker>,
    pub cpu_ns: u64,
}

impl Lane {
    pub fn new(name: Arc<str>, tid: u32, start_ns: u64) -> Self {
        Self { name, tid, start_ns, end_ns: start_ns, slices: Vec::new(), markers: Vec::new(), cpu_ns: 0 }
    }

    /// Slices from before `floor_ns` are left as they are.
    pub fn append(&mut self, other: Self, floor_ns: u64) {
        self.start_ns = self.start_ns.min(other.start_ns);
        self.end_ns = self.end_ns.max(other.end_ns);
        self.cpu_ns = self.cpu_ns.saturating_add(other.cpu_ns);
        self.markers.extend(other.markers);
        for slice in other.slices {
            let is_joinable = matches!(slice.kind, Kind::Unsampled | Kind::ShortTask | Kind::Overhead);
            let since = floor_ns.max(slice.time_ns.saturating_sub(JOINING_REACH_NS));
            let reach = if is_joinable && slice.time_ns == other.end_ns { JOINING_REACH_SLICES } else { 0 };
            self.add_or_join(slice, since, reach);
        }
    }

    /// Adds the weight to one of the last `reach` slices, if one is alike and not from before `since`.
    pub fn add_or_join(&mut self, slice: Slice, since: u64, reach: usize) {
        let mut recent = self.slices.iter_mut().rev().take(reach);
        match recent.find(|old| {
            (old.path, old.kind) == (slice.path, slice.kind) && (since..=slice.time_ns).contains(&old.time_ns)
        }) {
            Some(old) => old.weight_ns = old.weight_ns.saturating_add(slice.weight_ns),
            None => self.slices.push(slice),
        }
    }
}

/// Tells which of the lanes or tracks of a name are free at a time.
#[derive(Default)]
pub struct Vacancies(FxHashMap<Arc<str>, BTreeSet<(u64, usize)>>);

impl Vacancies {
    /// Takes the one that ended last before `start_ns`, which keeps their number at its least.
    /// Failing that, and if they `may_overlap`, the one that ends first.
    pub fn take(&mut self, name: &str, start_ns: u64, may_overlap: bool) -> Option<usize> {
        let ends = self.0.get_mut(name)?;
        let best =
            *ends.range(..=(start_ns, usize::MAX)).next_back().or(ends.first().filter(|_| may_overlap))?;
        ends.take(&best).map(|(_, index)| index)
    }

    pub fn offer(&mut self, name: Arc<str>, end_ns: u64, index: usize) {
        self.0.entry(name).or_default().insert((end_ns, index));
    }
}
