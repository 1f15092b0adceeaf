//! Samples whose frames have no names yet, and whose weights are not final.

use crate::stacks::{Label, RawStack};

#[derive(Debug, Clone, Copy)]
pub struct PendingSample {
    pub time_ns: u64,
    pub weight_ns: u64,
    pub stack: RawStack,
    pub kind: WeightKind,
    /// How many samples the budget has merged into this one, itself included.
    pub merged: u16,
}

/// What a sample's weight means, until the accounting has settled them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum WeightKind {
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

impl PendingSample {
    pub fn new(time_ns: u64, weight_ns: u64, stack: RawStack, kind: WeightKind) -> Self {
        Self { time_ns, weight_ns, stack, kind, merged: 1 }
    }

    /// Time that has a label in place of a stack.
    pub fn label(time_ns: u64, weight_ns: u64, label: Label, kind: WeightKind) -> Self {
        Self::new(time_ns, weight_ns, label.stack(), kind)
    }

    pub fn scale(&mut self, factor: f64) {
        self.weight_ns = (self.weight_ns as f64 * factor).round() as u64;
    }
}
