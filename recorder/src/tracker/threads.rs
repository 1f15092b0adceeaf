//! The threads that are alive: their names, their latest stacks, and their waits.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cpu_time::CpuTime;
use super::depth::HintState;
use super::frames::Output;
use crate::event::{Event, FrameId, StackChange};
use crate::ids::{Pid, Task, Tid};
use crate::record::{Cpu, Sample, Trigger};

pub(super) struct Threads {
    live: FxHashMap<Tid, Thread>,
    /// It has a clock for each live thread.
    pub cpu_time: CpuTime,
    reports_waits: bool,
}

pub(super) struct Thread {
    pub pid: Pid,
    pub name: Arc<str>,
    /// Root first.
    last_stack: Vec<FrameId>,
    blocked_since: Option<u64>,
    /// Leaf first; empty where the kernel gave none.
    pub blocking_stack: Vec<FrameId>,
    pub hints: HintState,
    /// The id of the perf event whose samples count, by CPU and trigger: attaching can give a new thread two.
    event_ids: Vec<(Cpu, Trigger, u64)>,
}

impl Threads {
    pub fn new(cpu_time: CpuTime, reports_waits: bool) -> Self {
        Self { live: FxHashMap::default(), cpu_time, reports_waits }
    }

    pub fn get(&self, tid: Tid) -> Option<&Thread> {
        self.live.get(&tid)
    }

    pub fn get_mut(&mut self, tid: Tid) -> Option<&mut Thread> {
        self.live.get_mut(&tid)
    }

    pub fn start(
        &mut self,
        time: u64,
        Task { pid, tid }: Task,
        name: Arc<str>,
        is_newborn: bool,
        output: &mut Output,
    ) {
        output.push(Event::ThreadStarted { time, pid, tid, name: name.clone() });
        self.cpu_time.start_thread(time, tid, is_newborn);
        let thread = Thread {
            pid,
            name,
            last_stack: Vec::new(),
            blocked_since: None,
            blocking_stack: Vec::new(),
            hints: HintState::default(),
            event_ids: Vec::new(),
        };
        self.live.insert(tid, thread);
    }

    /// Gives the thread's process, if the thread was alive.
    pub fn end(&mut self, time: u64, tid: Tid, output: &mut Output) -> Option<Pid> {
        let mut thread = self.live.remove(&tid)?;
        thread.end_wait(time, tid, output);
        self.cpu_time.end_thread(time, tid, output);
        Some(thread.pid)
    }

    pub fn switch_in(&mut self, time: u64, tid: Tid, cpu: Cpu, output: &mut Output) {
        if let Some(thread) = self.with_waits(tid) {
            thread.end_wait(time, tid, output);
        }
        self.cpu_time.switch_in(time, tid, cpu);
    }

    pub fn switch_out(&mut self, time: u64, tid: Tid, cpu: Cpu, preempted: bool, output: &mut Output) {
        self.cpu_time.switch_out(time, tid, cpu, output);
        if let Some(thread) = self.with_waits(tid) {
            thread.blocked_since = (!preempted).then_some(time);
        }
    }

    /// Takes note that the sampled thread is running, and tells whether the sample is one that counts.
    pub fn reach_sample(&mut self, time: u64, sample: &Sample) -> bool {
        let thread = self.live.get_mut(&sample.raw.task.tid);
        let Some(thread) = thread.and_then(|thread| thread.accepts_event_of(sample).then_some(thread)) else {
            return false;
        };
        thread.blocked_since = None;
        self.cpu_time.reach_sample(time, sample);
        true
    }

    pub fn set_sampling(&mut self, time: u64, on: bool, output: &mut Output) {
        if self.reports_waits && on != self.cpu_time.is_sampling() {
            for (&tid, thread) in &mut self.live {
                thread.end_wait(time, tid, output);
                // Each is waiting, unless its first record shows that it was running.
                thread.blocked_since = on.then_some(time);
            }
        }
        self.cpu_time.set_sampling(time, on);
    }

    /// The thread, if its waits are being followed.
    fn with_waits(&mut self, tid: Tid) -> Option<&mut Thread> {
        (self.reports_waits && self.cpu_time.follows_switches()).then(|| self.live.get_mut(&tid))?
    }
}

impl Thread {
    pub fn change_stack(&mut self, leaf_first: &[FrameId]) -> StackChange {
        let kept =
            self.last_stack.iter().zip(leaf_first.iter().rev()).take_while(|(old, new)| old == new).count();
        self.last_stack.truncate(kept);
        self.last_stack.extend(leaf_first.iter().rev().skip(kept));
        StackChange { kept: kept as u32, added: self.last_stack[kept..].to_vec() }
    }

    fn end_wait(&mut self, time: u64, tid: Tid, output: &mut Output) {
        let frames = std::mem::take(&mut self.blocking_stack);
        if let Some(since) = self.blocked_since.take() {
            let stack = (!frames.is_empty()).then(|| self.change_stack(&frames));
            output.push(Event::Blocked { span: since..time, tid, stack });
        }
    }

    fn accepts_event_of(&mut self, sample: &Sample) -> bool {
        let Some(id) = sample.raw.id else { return true };
        match self.event_ids.iter().find(|&&(cpu, trigger, _)| (cpu, trigger) == (sample.cpu, sample.trigger))
        {
            Some(&(.., first)) => first == id,
            None => {
                self.event_ids.push((sample.cpu, sample.trigger, id));
                true
            }
        }
    }
}
