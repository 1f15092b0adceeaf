//! The time that a thread spent off its CPU, and why.

use serde::{Deserialize, Serialize};

use super::{StackIndex, labels};

/// One wait, or the sum of several with the thread's work between them. `S` stands for a stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wait<S = StackIndex> {
    pub start_ns: u64,
    pub end_ns: u64,
    pub kind: WaitKind,
    /// Of a sum, the stack of one of its waits.
    pub stack: Option<S>,
    /// The whole span, unless `count` is above 1.
    pub waited_ns: u64,
    pub count: u32,
}

/// The spool encodes these by position, so a new one goes last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WaitKind {
    /// The thread was blocked, and nothing tells on what.
    Unknown,
    Sleep,
    /// A wait for something else, which ended because its time was up.
    Timeout,
    Child,
    /// A mutex, a condition, a queue, a thread's end or a file lock.
    Lock,
    Pipe,
    Socket,
    /// On several descriptors at once.
    Poll,
    Disk,
    /// For a signal or a terminal, or stopped.
    Other,
    /// The thread could have run, but had no CPU.
    Cpu,
    /// Sampling was off or its records were lost, so the thread may also have run.
    NotSampled,
}

impl WaitKind {
    pub const ALL: [Self; 12] = [
        Self::Unknown,
        Self::Sleep,
        Self::Timeout,
        Self::Child,
        Self::Lock,
        Self::Pipe,
        Self::Socket,
        Self::Poll,
        Self::Disk,
        Self::Other,
        Self::Cpu,
        Self::NotSampled,
    ];

    /// Its name in the file and in reports, and its frame.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Unknown => ("unknown", labels::OFF_CPU),
            Self::Sleep => ("sleep", "[sleep]"),
            Self::Timeout => ("timeout", "[timeout]"),
            Self::Child => ("child", "[waiting for a child]"),
            Self::Lock => ("lock", "[waiting for a lock]"),
            Self::Pipe => ("pipe", "[waiting for a pipe]"),
            Self::Socket => ("socket", "[waiting for a socket]"),
            Self::Poll => ("pipe or socket", "[waiting for a pipe or socket]"),
            Self::Disk => ("disk", "[waiting for a disk]"),
            Self::Other => ("other", "[other wait]"),
            Self::Cpu => ("CPU", "[waiting for a CPU]"),
            Self::NotSampled => ("not sampled", labels::NOT_SAMPLED),
        }
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// The frame that stands for such a wait.
    pub fn label(self) -> &'static str {
        self.words().1
    }

    /// Whether a clock ends it, and no other task.
    pub fn is_timed(self) -> bool {
        matches!(self, Self::Sleep | Self::Timeout)
    }
}
