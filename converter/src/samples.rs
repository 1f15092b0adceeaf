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
    /// Part of the estimate for a pool of young tasks.
    Pooled(PoolId, Role),
    /// What is expected to have passed outside the task's own clock.
    Overhead,
    /// Stands for whatever a process did after the kernel stopped reporting on it.
    Unfollowed,
}

/// Which of a program's pools: the number of a stage in its tasks' youth, or that of its short tasks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct PoolId(pub u8);

impl PoolId {
    pub const SHORT_TASKS: Self = Self(u8::MAX);
}

/// What a sample tells its pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    /// The CPU time of its tasks.
    CpuTime,
    /// The time that one task ran within bursts.
    InBurst,
    /// The weight of the samples that were due in those bursts.
    Due,
    Tick,
    Burst,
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
