//! What is read from a thread's memory while it stands still after a sample, and what guides that reading.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::ids::Task;
use crate::runtimes::interpreter::{Interpreter, ScriptStack};
use crate::unwind::Piece;

/// It belongs to a sample only once it is proven that the thread did not run in between.
pub(crate) struct Peek {
    pub task: Task,
    /// When the reading began and ended.
    pub span: Range<u64>,
    /// Whether its reader preempts every other thread at once.
    pub is_real_time: bool,
    /// The first bytes of the stack, to compare with those in the sample.
    pub top: Piece,
    pub script: Option<(Arc<dyn Interpreter>, ScriptStack)>,
    /// The stack beyond the sample's copy.
    pub pieces: Vec<Piece>,
    pub _charge: Charge,
}

/// Counts towards a backlog while it lives.
#[derive(Default)]
pub(crate) struct Charge {
    backlog: Arc<AtomicUsize>,
    bytes: usize,
}

impl Charge {
    pub fn new(backlog: &Arc<AtomicUsize>, bytes: usize) -> Self {
        backlog.fetch_add(bytes, Ordering::Relaxed);
        Self { backlog: backlog.clone(), bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.backlog.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// Stands for the code that a process runs: its executable, or a huge library for which that is only a front.
/// So `rustc` and `rustdoc` are one program.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ProgramId {
    pub path_hash: u64,
    pub is_huge: bool,
}

/// Which part of a thread's deep stack the unwinder has been needing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StackHint {
    /// Just above the root.
    pub top: u64,
    /// The inside of a large frame; empty if there is none.
    pub gap: Range<u64>,
}

/// What the tracker has learnt of deep stacks.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum DepthNews {
    Program { program: ProgramId, is_deep: bool },
    Thread { task: Task, hint: StackHint },
}
