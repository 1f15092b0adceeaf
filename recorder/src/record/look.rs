//! What is read from a thread that has been blocked for a while.

use forkprof_profile::model::WaitKind;

use super::Sample;
use crate::ids::Task;

/// Its record has the time at which the reading ended.
pub(crate) struct Look {
    pub task: Task,
    pub read_from: u64,
    /// `None` if the thread had been woken.
    pub blockage: Option<Blockage>,
    /// Its registers and stack. They count only if it did not run during the reading.
    pub sample: Option<Sample>,
}

/// What a thread is blocked on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Blockage {
    pub kind: WaitKind,
    pub deadline: Option<Deadline>,
}

/// When a wait ends by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deadline {
    At(u64),
    /// This long after its start.
    After(u64),
}
