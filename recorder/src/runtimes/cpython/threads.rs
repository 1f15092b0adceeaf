//! Finds the `PyThreadState` of a sampled thread.
//!
//! From 3.11 on, a state has the kernel's id of its thread, though as its own pid namespace counts it. Otherwise the
//! `pthread_t` tells: the C library puts what that points to just above the thread's stack. Only the first thread's stack
//! has none above it.

use rustc_hash::FxHashMap;

use super::frames::innermost_frame;
use super::layout::Layout;
use crate::ids::{Task, Tid};
use crate::runtimes::memory::Memory;

/// Of interpreters and threads together. A longer list is taken for a loop.
const MAX_STATES: usize = 8192;
/// The lists are searched again after this many reads, since a thread may enter another interpreter.
const READS_PER_SEARCH: u32 = 32;

#[derive(Clone, Copy)]
pub(super) struct Thread {
    pub state: u64,
    /// If not, it may be the state of a neighbour, and the sampled thread has none.
    pub is_certain: bool,
    thread_id: u64,
    reads_left: u32,
}

pub(super) struct Threads {
    layout: Layout,
    runtime: u64,
    found: FxHashMap<Tid, Thread>,
}

impl Threads {
    pub fn new(layout: Layout, runtime: u64) -> Self {
        Self { layout, runtime, found: FxHashMap::default() }
    }

    /// The inner `None` is for a thread that runs no Python code.
    pub fn find(&mut self, memory: &mut dyn Memory, task: Task, sp: u64) -> Option<Option<Thread>> {
        if let Some(thread) = self.found.get_mut(&task.tid)
            && thread.reads_left > 0
            && memory.u64(thread.state, self.layout.thread_id) == Some(thread.thread_id)
            && runs_code(memory, &self.layout, thread.state)
        {
            thread.reads_left -= 1;
            return Some(Some(*thread));
        }
        let Some(thread) = self.search(memory, task, sp)? else { return Some(None) };
        if self.found.len() >= MAX_STATES {
            self.found.clear();
        }
        self.found.insert(task.tid, thread);
        Some(Some(thread))
    }

    fn search(&self, memory: &mut dyn Memory, task: Task, sp: u64) -> Option<Option<Thread>> {
        let layout = &self.layout;
        let (mut threads, mut own_id) = (Vec::new(), None);
        for state in self.states(memory)? {
            let thread_id = memory.u64(state, layout.thread_id)?;
            if layout.native_thread_id.and_then(|offset| memory.u64(state, offset)) == Some(task.tid.0.into())
            {
                own_id = Some(thread_id);
            }
            threads.push((state, thread_id));
        }
        let next_above = threads.iter().map(|&(_, id)| id).filter(|&id| id > sp).min();
        let oldest = threads.last().map(|&(_, id)| id).filter(|_| task.is_leader());
        let Some(thread_id) = own_id.or(next_above).or(oldest) else { return Some(None) };
        let is_certain = own_id.is_some();
        // Any other thread may get a state of its own at any moment, so a guess for it is not kept.
        let reads_left = if is_certain || next_above.is_none() { READS_PER_SEARCH } else { 0 };
        // A thread has a state in each interpreter that it has entered, and the newest comes first.
        let own = threads.iter().find(|&&(state, id)| id == thread_id && runs_code(memory, layout, state));
        Some(own.map(|&(state, _)| Thread { state, is_certain, thread_id, reads_left }))
    }

    /// Newest first.
    fn states(&self, memory: &mut dyn Memory) -> Option<Vec<u64>> {
        let (mut states, mut steps) = (Vec::new(), 0..MAX_STATES);
        let mut interpreter = memory.u64(self.runtime, self.layout.first_interpreter)?;
        while interpreter != 0 {
            steps.next()?;
            let mut state = memory.u64(interpreter, self.layout.first_thread)?;
            while state != 0 {
                steps.next()?;
                states.push(state);
                state = memory.u64(state, self.layout.next_thread)?;
            }
            interpreter = memory.u64(interpreter, self.layout.next_interpreter)?;
        }
        Some(states)
    }
}

fn runs_code(memory: &mut dyn Memory, layout: &Layout, state: u64) -> bool {
    let Some(frame) = innermost_frame(memory, layout, state).filter(|&frame| frame != 0) else {
        return false;
    };
    // From 3.15 on, every chain ends in a frame that runs nothing.
    layout.minor < 15 || memory.u64(frame, layout.previous_frame) != Some(0)
}
