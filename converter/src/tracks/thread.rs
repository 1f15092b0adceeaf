//! The track of one thread, or of several of one name that ran one after another.

use std::sync::Arc;

use forkprof_profile::model::Marker;

use crate::samples::{PendingSample, Role, WeightKind};
use crate::waits::PendingWait;

/// When tracks are joined, time without a stack is added to an earlier sample at most this far back.
const JOINING_REACH_NS: u64 = 10_000_000;
const JOINING_REACH_SAMPLES: usize = 32;

pub struct PendingThreadTrack {
    pub name: Arc<str>,
    pub tid: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    pub samples: Vec<PendingSample>,
    pub waits: Vec<PendingWait>,
    pub markers: Vec<Marker>,
    pub cpu_ns: u64,
}

impl PendingThreadTrack {
    pub fn new(name: Arc<str>, tid: u32, start_ns: u64) -> Self {
        Self {
            name,
            tid,
            start_ns,
            end_ns: start_ns,
            samples: Vec::new(),
            waits: Vec::new(),
            markers: Vec::new(),
            cpu_ns: 0,
        }
    }

    /// Samples from before `floor_ns` are left as they are.
    pub fn append(&mut self, other: Self, floor_ns: u64) {
        self.start_ns = self.start_ns.min(other.start_ns);
        self.end_ns = self.end_ns.max(other.end_ns);
        self.cpu_ns = self.cpu_ns.saturating_add(other.cpu_ns);
        self.waits.extend(other.waits);
        self.markers.extend(other.markers);
        for sample in other.samples {
            let is_joinable = matches!(
                sample.kind,
                WeightKind::Unsampled
                    | WeightKind::Pooled(_, Role::CpuTime | Role::Due)
                    | WeightKind::Overhead
            );
            let since = floor_ns.max(sample.time_ns.saturating_sub(JOINING_REACH_NS));
            let reach = if is_joinable && sample.time_ns == other.end_ns { JOINING_REACH_SAMPLES } else { 0 };
            self.add_or_join(sample, since, reach);
        }
    }

    /// Adds the weight to one of the last `reach` samples, if one is alike and not from before `since`.
    pub fn add_or_join(&mut self, sample: PendingSample, since: u64, reach: usize) {
        let mut recent = self.samples.iter_mut().rev().take(reach);
        match recent.find(|old| {
            (old.stack, old.kind) == (sample.stack, sample.kind)
                && (since..=sample.time_ns).contains(&old.time_ns)
        }) {
            Some(old) => old.weight_ns = old.weight_ns.saturating_add(sample.weight_ns),
            None => self.samples.push(sample),
        }
    }
}
