//! What must be read at the samples of each live process.
//!
//! A Python script may wait for minutes while the programs that it has started do the work. Their samples would wake the
//! readers for nothing, so after a while the readers *doze*. They are roused when a child of a watched process ends, and
//! at the latest by its next sample, which is then missed. Each such miss makes them slower to doze.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ids::{Pid, Task, Tid};
use crate::record::{DepthNews, ProgramId, StackHint};
use crate::runtimes::Residents;

/// The ends of threads are not followed here, so a process's hints start afresh at this many.
const MAX_HINTS: usize = 4096;
/// After this many wake-ups in a row that were not needed, the readers doze. Each miss makes it four times as many.
pub(super) const LEAST_PATIENCE: u32 = 128;

#[derive(Default)]
pub(in crate::source::live::pipeline) struct Watchlist {
    live: FxHashMap<Pid, Process>,
    /// Their later runs are read from the start.
    deep_programs: FxHashSet<ProgramId>,
    /// How many live processes need anything.
    watched: usize,
    dozing_since: Option<u64>,
    misses: u32,
}

#[derive(Default)]
struct Process {
    parent: Option<Pid>,
    program: Option<ProgramId>,
    residents: Residents,
    hints: FxHashMap<Tid, StackHint>,
    is_refused: bool,
}

/// What to read at one sample.
pub(super) struct Needs {
    pub residents: Residents,
    /// Its program, if that has deep stacks.
    pub deep_program: Option<ProgramId>,
    pub hint: Option<StackHint>,
}

impl Watchlist {
    pub fn fork(&mut self, pid: Pid, parent: Pid) {
        let Some(source) = self.live.get(&parent) else { return };
        let child = Process {
            parent: Some(parent),
            program: source.program,
            residents: source.residents.fork(),
            ..Process::default()
        };
        self.change(pid, |process| *process = child);
    }

    pub fn exec(&mut self, pid: Pid) {
        self.change(pid, |process| *process = Process { parent: process.parent, ..Process::default() });
    }

    pub fn end(&mut self, pid: Pid) {
        self.exec(pid);
        let parent = self.live.remove(&pid).and_then(|process| self.live.get(&process.parent?));
        if parent.is_some_and(|parent| parent.is_watched(&self.deep_programs)) {
            self.dozing_since = None;
        }
    }

    pub fn set_program(&mut self, pid: Pid, program: ProgramId) {
        self.change(pid, |process| process.program = Some(program));
    }

    pub fn set_residents(&mut self, pid: Pid, residents: Residents) {
        self.change(pid, |process| process.residents = residents);
    }

    pub fn learn(&mut self, news: DepthNews) {
        match news {
            DepthNews::Program { program, is_deep } => {
                if is_deep {
                    self.deep_programs.insert(program);
                    self.dozing_since = None;
                } else {
                    self.deep_programs.remove(&program);
                }
                self.watched =
                    self.live.values().filter(|process| process.is_watched(&self.deep_programs)).count();
            }
            DepthNews::Thread { task, hint } => {
                let Some(Process { hints, .. }) = self.live.get_mut(&task.pid) else { return };
                if hints.len() >= MAX_HINTS {
                    hints.clear();
                }
                hints.insert(task.tid, hint);
            }
        }
    }

    /// The kernel does not let us read this process.
    pub(super) fn refuse(&mut self, pid: Pid) {
        if self.knows(pid) {
            self.change(pid, |process| process.is_refused = true);
        }
    }

    pub(super) fn is_needed(&self) -> bool {
        self.watched > 0 && self.dozing_since.is_none()
    }

    pub(super) fn note_idle_wake_ups(&mut self, now: u64, count: u32) {
        if count >= LEAST_PATIENCE << (2 * self.misses.min(5)) {
            self.dozing_since.get_or_insert(now);
        }
    }

    pub(super) fn dozing_since(&self) -> Option<u64> {
        self.dozing_since
    }

    pub(super) fn note_miss(&mut self) {
        (self.dozing_since, self.misses) = (None, self.misses + 1);
    }

    pub(super) fn knows(&self, pid: Pid) -> bool {
        self.live.contains_key(&pid)
    }

    pub(super) fn needs(&self, task: Task) -> Option<Needs> {
        let process = self.live.get(&task.pid).filter(|process| process.is_watched(&self.deep_programs))?;
        Some(Needs {
            residents: process.residents.clone(),
            deep_program: process.program.filter(|_| process.is_deep(&self.deep_programs)),
            hint: process.hints.get(&task.tid).cloned(),
        })
    }

    fn change(&mut self, pid: Pid, change: impl FnOnce(&mut Process)) {
        let process = self.live.entry(pid).or_default();
        self.watched -= usize::from(process.is_watched(&self.deep_programs));
        change(process);
        if process.is_watched(&self.deep_programs) {
            (self.watched, self.dozing_since) = (self.watched + 1, None);
        }
    }
}

impl Process {
    fn is_deep(&self, deep_programs: &FxHashSet<ProgramId>) -> bool {
        self.program.is_some_and(|program| deep_programs.contains(&program))
    }

    fn is_watched(&self, deep_programs: &FxHashSet<ProgramId>) -> bool {
        !self.is_refused && (!self.residents.is_empty() || self.is_deep(deep_programs))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_are_needed_just_while_a_deep_program_runs() {
        let (mut list, program) = (Watchlist::default(), ProgramId { path_hash: 7, is_huge: false });
        list.set_program(Pid(1), program);
        assert!(!list.is_needed());
        list.learn(DepthNews::Program { program, is_deep: true });
        list.fork(Pid(2), Pid(1));
        list.end(Pid(1));
        assert!(list.is_needed());
        list.exec(Pid(2));
        assert!(!list.is_needed());
        list.set_program(Pid(2), program);
        assert!(list.is_needed());
        list.refuse(Pid(2));
        assert!(!list.is_needed());
    }

    #[test]
    fn readers_doze_while_a_watched_process_waits_for_its_child_and_less_readily_after_a_miss() {
        let (mut list, program) = (Watchlist::default(), ProgramId { path_hash: 7, is_huge: false });
        list.learn(DepthNews::Program { program, is_deep: true });
        list.set_program(Pid(1), program);
        list.fork(Pid(2), Pid(1));
        list.exec(Pid(2));
        list.note_idle_wake_ups(0, LEAST_PATIENCE);
        assert!(!list.is_needed());
        list.end(Pid(2));
        assert!(list.is_needed());
        list.note_miss();
        list.note_idle_wake_ups(0, 3 * LEAST_PATIENCE);
        assert!(list.is_needed());
        list.note_idle_wake_ups(0, 4 * LEAST_PATIENCE);
        assert!(!list.is_needed());
    }
}
