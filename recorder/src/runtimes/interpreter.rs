//! What every interpreter whose frames are read from memory must tell. `cpython/` is one.

use std::sync::Arc;

use super::memory::Memory;
use crate::ids::Task;

/// An interpreter as one process has loaded it. Addresses are those in that process.
pub(crate) trait Interpreter: Send + Sync {
    /// What starts the names of its functions, as it would in a perf map.
    fn tag(&self) -> &'static str;
    /// Whether `pc` is in the native function that runs the program's code.
    fn evaluates(&self, pc: u64) -> bool;
    /// A reader has caches, so each thread that reads needs its own.
    fn new_reader(&self) -> Box<dyn StackReader>;
}

pub(crate) trait StackReader {
    /// The frames of a thread that is not running, and whose native stack pointer is `sp`.
    /// `None` unless they form a whole chain.
    fn read(&mut self, memory: &mut dyn Memory, task: Task, sp: u64) -> Option<ScriptStack>;
}

/// The interpreted part of a thread's stack.
#[derive(Debug, Default)]
pub(crate) struct ScriptStack {
    /// Leaf first.
    pub frames: Vec<ScriptFrame>,
    /// They divide the frames among them, in the same order.
    pub activations: Vec<Activation>,
    /// Whether these are known to be the sampled thread's frames. If not, its native stack must confirm that.
    pub is_own: bool,
}

/// One call of the native function that runs the program's code. It may run several nested frames.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Activation {
    pub frame_count: usize,
    /// An address within its native frame, if the interpreter keeps one.
    pub anchor: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ScriptFrame {
    pub function: Arc<ScriptFunction>,
    pub line: Option<u32>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ScriptFunction {
    pub name: String,
    pub file: Arc<str>,
    /// Where it starts, if its name lacks the classes and functions around it.
    pub unqualified_at: Option<u32>,
}

impl ScriptStack {
    /// Gives the frames that no activation has yet to a new one.
    pub(super) fn end_activation(&mut self, first_frame: &mut usize, anchor: Option<u64>) {
        let frame_count = self.frames.len() - std::mem::replace(first_frame, self.frames.len());
        if frame_count > 0 {
            self.activations.push(Activation { frame_count, anchor });
        }
    }
}
