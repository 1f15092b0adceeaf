//! The kernel's names for tasks. It reuses them, so each is unique only among tasks alive together.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pid(pub u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tid(pub u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Task {
    pub pid: Pid,
    pub tid: Tid,
}

impl Pid {
    /// The thread that the process began with.
    pub fn leader(self) -> Tid {
        Tid(self.0)
    }
}

impl Task {
    pub fn is_leader(self) -> bool {
        self.tid == self.pid.leader()
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
