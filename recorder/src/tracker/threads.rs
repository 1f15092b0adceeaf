//! The threads that are alive: their names, their latest stacks, and their waits.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cpu_time::CpuTime;
use super::depth::HintState;
use super::frames::Output;
use super::waits::{Absence, State, Waits};
use crate::event::{Event, FrameId, StackChange};
use crate::ids::{Pid, Task, Tid};
use crate::record::{Cpu, Sample, Trigger, Usage};

pub(super) struct Threads {
    live: FxHashMap<Tid, Thread>,
    /// It has a clock for each live thread.
    pub cpu_time: CpuTime,
    reporting: Reporting,
    /// Those that may have blocked with no record of that, at which a look is wanted.
    pub unseen: Vec<Task>,
}

/// What is told of the time that threads spend off their CPUs.
#[derive(Default, Clone, Copy)]
pub(crate) struct Reporting {
    /// Long waits, and sums of the short ones.
    pub waits: bool,
    /// Each block, as a sample. It needs `waits`.
    pub off_cpu: bool,
}

pub(super) struct Thread {
    pub pid: Pid,
    pub name: Arc<str>,
    start: u64,
    /// Root first.
    last_stack: Vec<FrameId>,
    pub waits: Waits,
    /// From the kernel, at the last switch. Leaf first; empty where it gave none.
    pub blocking_stack: Vec<FrameId>,
    pub hints: HintState,
    /// The id of the perf event whose samples count, by CPU and trigger: attaching can give a new thread two.
    event_ids: Vec<(Cpu, Trigger, u64)>,
}

impl Threads {
    pub fn new(cpu_time: CpuTime, reporting: Reporting) -> Self {
        Self { live: FxHashMap::default(), cpu_time, reporting, unseen: Vec::new() }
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
        let state = match (self.cpu_time.is_sampling(), self.follows_waits(), is_newborn) {
            (false, ..) => State::Unobserved(time),
            (_, false, _) => State::Running,
            (.., true) => State::Queued(time),
            (.., false) => {
                self.unseen.push(Task { pid, tid });
                State::PerhapsBlocked(time)
            }
        };
        let thread = Thread {
            pid,
            name,
            start: time,
            last_stack: Vec::new(),
            waits: Waits::new(state),
            blocking_stack: Vec::new(),
            hints: HintState::default(),
            event_ids: Vec::new(),
        };
        self.live.insert(tid, thread);
    }

    /// Gives the thread's process, if the thread was alive.
    pub fn end(&mut self, time: u64, tid: Tid, output: &mut Output) -> Option<Pid> {
        let mut thread = self.live.remove(&tid)?;
        thread.enter(time, tid, State::Running, self.reporting, output);
        thread.waits.flush();
        thread.report_waits(tid, self.reporting, output);
        self.cpu_time.end_thread(time, tid, output);
        Some(thread.pid)
    }

    /// The thread has just been started by an exec on this CPU.
    pub fn exec(&mut self, time: u64, tid: Tid, cpu: Cpu) {
        self.cpu_time.exec(time, tid, cpu);
        if let Some(thread) = self.with_waits(tid) {
            thread.waits = Waits::new(State::Running);
        }
    }

    pub fn switch_in(&mut self, time: u64, tid: Tid, cpu: Cpu, output: &mut Output) {
        let reporting = self.reporting;
        if let Some(thread) = self.with_waits(tid) {
            thread.enter(time, tid, State::Running, reporting, output);
        }
        self.cpu_time.switch_in(time, tid, cpu);
    }

    pub fn switch_out(&mut self, time: u64, tid: Tid, cpu: Cpu, preempted: bool, output: &mut Output) {
        self.cpu_time.switch_out(time, tid, cpu, output);
        if let Some(thread) = self.with_waits(tid) {
            thread.waits.find_running(time);
            thread.waits.enter(time, if preempted { State::Queued(time) } else { State::Blocked(time) });
        }
    }

    /// Takes note that the sampled thread is running, and tells whether the sample is one that counts.
    pub fn reach_sample(&mut self, time: u64, sample: &Sample) -> bool {
        let (follows_waits, thread) = (self.follows_waits(), self.live.get_mut(&sample.raw.task.tid));
        let Some(thread) = thread.and_then(|thread| thread.accepts_event_of(sample).then_some(thread)) else {
            return false;
        };
        if follows_waits {
            thread.waits.find_running(time);
        }
        self.cpu_time.reach_sample(time, sample);
        true
    }

    /// Takes a reading from `/proc`, for a `span` in which there were no records of switches.
    pub fn polled(&mut self, span: Range<u64>, tid: Tid, usage: Usage, output: &mut Output) {
        self.cpu_time.polled(span.end, tid, usage.cpu_ns, output);
        if let Some(thread) = self.live.get_mut(&tid).filter(|thread| thread.start <= span.start) {
            let switches = usage.switches.try_into().unwrap_or(u32::MAX);
            thread.waits.poll(span, usage.cpu_ns, usage.queued_ns, switches);
            thread.report_waits(tid, self.reporting, output);
        }
    }

    pub fn set_sampling(&mut self, time: u64, on: bool, output: &mut Output) {
        if self.reporting.waits && on != self.cpu_time.is_sampling() {
            for (&tid, thread) in &mut self.live {
                let next = if on { State::PerhapsBlocked(time) } else { State::Unobserved(time) };
                thread.enter(time, tid, next, self.reporting, output);
                self.unseen.extend(on.then_some(Task { pid: thread.pid, tid }));
            }
        }
        self.cpu_time.set_sampling(time, on);
    }

    fn follows_waits(&self) -> bool {
        self.reporting.waits && self.cpu_time.follows_switches()
    }

    /// The thread, if its waits are being followed.
    fn with_waits(&mut self, tid: Tid) -> Option<&mut Thread> {
        self.follows_waits().then(|| self.live.get_mut(&tid))?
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

    fn enter(&mut self, time: u64, tid: Tid, next: State, reporting: Reporting, output: &mut Output) {
        let mut frames = std::mem::take(&mut self.blocking_stack);
        if let Some(since) = self.waits.blocked_since().filter(|_| reporting.off_cpu) {
            if frames.is_empty() {
                frames.extend(self.waits.frames());
            }
            let stack = (!frames.is_empty()).then(|| self.change_stack(&frames));
            output.push(Event::Blocked { span: since..time, tid, stack });
        }
        self.waits.enter(time, next);
        self.report_waits(tid, reporting, output);
    }

    fn report_waits(&mut self, tid: Tid, reporting: Reporting, output: &mut Output) {
        for Absence { span, kind, waited_ns, count, frames } in std::mem::take(&mut self.waits.ended) {
            if reporting.waits {
                let stack = (!frames.is_empty()).then(|| self.change_stack(&frames));
                output.push(Event::Waited { span, tid, kind, waited_ns, count, stack });
            }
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
