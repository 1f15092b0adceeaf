//! Hands ordered records to the tracker, as a live recording would have.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::jit::{self, JitFileReader};
use super::weight::Scale;
use crate::event::{Event, Place};
use crate::ids::{Pid, Task};
use crate::kernel::time::MILLISECOND;
use crate::record::{Body, Record};
use crate::runtimes::Format;
use crate::tracker::Tracker;

/// A recording of whole CPUs goes on sampling a task after its exit record, while it frees its memory.
const DYING_NS: u64 = 100 * MILLISECOND;
const MAX_DYING: usize = 1024;

pub(super) struct Replay {
    pub tracker: Tracker,
    pub scale: Scale,
    pub is_system_wide: bool,
    /// The kernel addresses that the running kernel would misname; `None` for all.
    pub stale_kernel: Option<Vec<Range<u64>>>,
    pub now: u64,
    pub state: State,
}

#[derive(Default)]
pub(super) struct State {
    /// The processes that may have generated code.
    perf_maps: FxHashMap<Pid, JitFileReader>,
    dying: VecDeque<(u64, Task)>,
    has_stale_kernel_frames: bool,
    late_records: u64,
}

impl Replay {
    pub fn apply(&mut self, Record { time, mut body }: Record) {
        self.state.late_records += u64::from(time != 0 && time < self.now);
        self.now = self.now.max(time);
        while let Some(&(exit, task)) = self.state.dying.front()
            && (self.now - exit > DYING_NS || self.state.dying.len() > MAX_DYING)
        {
            self.state.dying.pop_front();
            self.tracker.apply(Record { time: exit, body: Body::Exit { task } });
        }
        let mut generates_code = None;
        match &mut body {
            Body::Sample(sample) => {
                sample.weight_ns = self.scale.weight_ns(sample.weight_ns);
                if time == 0 {
                    // With no times in the file, samples are laid end to end.
                    self.now = self.now.saturating_add(sample.weight_ns);
                }
            }
            &mut Body::Fork { task, parent } if task.is_leader() => {
                self.forget(task.pid);
                generates_code = self.state.perf_maps.contains_key(&parent.pid).then_some(task.pid);
            }
            Body::Fork { task, .. } => self.end_dying(|dying| dying.tid == task.tid),
            Body::Exec { task, .. } => self.forget(task.pid),
            Body::Map { pid, mapping } if mapping.file.is_none() => generates_code = Some(*pid),
            &mut Body::Exit { task } => {
                // The map has grown if perf is still recording into a pipe.
                if task.is_leader() {
                    self.read_perf_map(task.pid);
                }
                if self.is_system_wide {
                    return self.state.dying.push_back((self.now, task));
                }
            }
            _ => {}
        }
        self.tracker.apply(Record { time: self.now, body });
        if let Some(pid) = generates_code.filter(|pid| !self.state.perf_maps.contains_key(pid)) {
            self.state.perf_maps.insert(pid, JitFileReader::new(Format::PerfMap));
            self.read_perf_map(pid);
        }
    }

    /// The pid is about to stand for another process.
    fn forget(&mut self, pid: Pid) {
        self.state.perf_maps.remove(&pid);
        self.end_dying(|dying| dying.pid == pid);
    }

    fn end_dying(&mut self, is_due: impl Fn(Task) -> bool) {
        self.state.dying.retain(|&(time, task)| {
            if is_due(task) {
                self.tracker.apply(Record { time, body: Body::Exit { task } });
            }
            !is_due(task)
        });
    }

    fn read_perf_map(&mut self, pid: Pid) {
        if let Some(reader) = self.state.perf_maps.get_mut(&pid)
            && let Some(file) = jit::perf_map(pid)
        {
            let task = Task { pid, tid: pid.leader() };
            reader.read(&file, &mut |_, entry| {
                let body = Body::JitEntry { task, entry: Box::new(entry) };
                self.tracker.apply(Record { time: self.now, body });
            });
        }
    }

    pub fn flush(&mut self) -> Vec<Event> {
        // There is no `/proc` to ask about them.
        self.tracker.take_unknown_processes();
        let mut events = self.tracker.flush(self.now);
        for event in &mut events {
            let Event::Frame(Place::Kernel { address }) = event else { continue };
            match &self.stale_kernel {
                None => self.state.has_stale_kernel_frames = true,
                Some(modules) if modules.iter().any(|module| module.contains(address)) => {
                    self.state.has_stale_kernel_frames = true;
                    *event = Event::Frame(Place::Unknown);
                }
                Some(_) => {}
            }
        }
        events
    }

    pub fn finish(mut self) -> Vec<Event> {
        for pid in self.state.perf_maps.keys().copied().collect::<Vec<_>>() {
            self.read_perf_map(pid);
        }
        self.end_dying(|_| true);
        let mut events = self.flush();
        events.extend(self.tracker.finish(self.now));
        let State { has_stale_kernel_frames, late_records, .. } = self.state;
        let stale_kernel = match self.stale_kernel {
            Some(_) => "code in kernel modules that have since moved or gone is left unnamed",
            None => {
                "kernel code is left unnamed: the file does not show that the running kernel is the recorded \
                 one, or /proc/kallsyms hides its addresses"
            }
        };
        let notes = [
            has_stale_kernel_frames.then(|| stale_kernel.into()),
            (late_records > 0).then(|| {
                format!(
                    "{late_records} records lay too far out of order, and are shown later than they happened"
                )
            }),
        ];
        events.extend(notes.into_iter().flatten().map(Event::Note));
        events
    }
}
