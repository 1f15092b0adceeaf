//! Reads the Python frames of a CPython thread.
//!
//! The goal is a stack that the thread really had, with a name, a file and a line for each frame. The thread stands
//! still while it is read, but at any instruction, and the other threads of its process run on. So the invariant is
//! that a stack is given only if its whole chain holds together, and that no name is taken from a cache without a look
//! at the memory that it came from.
//!
//! For example, `main` has called `sorted`, which has called `key`. From 3.12 on, the chain is this:
//!
//! ```text
//! _PyRuntime ─▶ interpreter ─▶ thread ─▶ key ─▶ entry frame ─▶ main ─▶ <module> ─▶ entry frame
//! ```
//!
//! An entry frame lies on the native stack, within a call of `_PyEval_EvalFrameDefault`. Its address so tells the
//! tracker that `key` belongs below the native frames of `sorted`, and the other two above them.

mod build;
mod code;
mod frames;
mod layout;
mod lines;
mod qualified_names;
mod running_test;
#[cfg(test)]
mod tests;
mod threads;

use std::sync::Arc;

pub(crate) use build::Build;
pub(crate) use qualified_names::QualifiedNames;

use super::interpreter::{Interpreter, ScriptStack, StackReader};
use super::memory::{Memory, Wrapping};
use crate::ids::{Pid, Task, Tid};
use code::CodeObjects;
use layout::Layout;
use threads::Threads;

#[derive(Clone)]
pub(crate) struct CPython {
    pub build: Arc<Build>,
    /// An address in the process, less the one that the file states.
    pub bias: u64,
}

struct Reader {
    layout: Layout,
    threads: Threads,
    code: CodeObjects,
    /// `None` for memory that no process has.
    python: Option<CPython>,
}

impl Interpreter for CPython {
    fn tag(&self) -> &'static str {
        "py::"
    }

    fn evaluates(&self, pc: u64) -> bool {
        self.build.evaluates(pc.wrapping_sub(self.bias))
    }

    fn new_reader(&self) -> Box<dyn StackReader> {
        Box::new(Reader::new(
            self.build.layout,
            self.build.runtime.wrapping_add(self.bias),
            Some(self.clone()),
        ))
    }
}

impl Reader {
    fn new(layout: Layout, runtime: u64, python: Option<CPython>) -> Self {
        Self { layout, threads: Threads::new(layout, runtime), code: CodeObjects::new(layout), python }
    }
}

impl StackReader for Reader {
    fn read(&mut self, memory: &mut dyn Memory, task: Task, sp: u64) -> Option<ScriptStack> {
        let Some(thread) = self.threads.find(memory, task, sp)? else { return Some(ScriptStack::default()) };
        self.code.distrust();
        let environment = |memory: &mut dyn Memory| {
            self.python.as_ref().and_then(|python| python.build.environment(memory, python.bias))
        };
        let stack = frames::walk(
            memory,
            &self.layout,
            thread.state,
            &mut self.code,
            |memory, frame, caller, callee| {
                running_test::of_pytest(memory, caller, environment)
                    .or_else(|| running_test::of_unittest(memory, &self.layout, frame, caller, callee))
            },
        )?;
        Some(ScriptStack { is_own: thread.is_certain, ..stack })
    }
}

/// Reads made-up memory as each version would, and tells how many frames that gave.
pub(super) fn read_any(bytes: &[u8]) -> usize {
    let copies = Some(layout::BytecodeCopies { index_in_frame: 72, array_in_code: 176 });
    let latest = Layout { minor: 14, copies, ..layout::V3_11 };
    let stated = Layout::from_debug_offsets(15, bytes);
    let layouts = (9..=12).filter_map(Layout::fixed).chain([latest]).chain(stated);
    let task = Task { pid: Pid(1), tid: Tid(1) };
    let read = |layout| Reader::new(layout, 0, None).read(&mut Wrapping(bytes), task, 0);
    qualified_names::scopes(&String::from_utf8_lossy(bytes));
    layouts.filter_map(read).map(|stack| stack.frames.len()).sum()
}
