//! Follows processes, threads and mappings through ordered records, and turns them into events.
//!
//! It opens no mapped file and reads nothing of `/proc`: both reach it as records, so tests can script it. It does
//! read from the files that it is given, and from their debug files, when it needs their unwind tables.

mod address_space;
mod cpu_time;
mod depth;
mod frames;
mod jit;
mod loader;
mod processes;
mod scripts;
mod stacks;
#[cfg(test)]
mod tests;
mod threads;
mod waits;

use std::path::PathBuf;
use std::sync::Arc;

use crate::event::{Ending, Event};
use crate::ids::{Pid, Task};
use crate::record::{Body, BurstState, DepthNews, Look, Record, Sample, Trigger};
use crate::runtimes::hotspot::JavaName;
use crate::runtimes::{JitCode, JitEntry};
use cpu_time::{CpuTime, Timing};
use frames::{Frames, Output};
use processes::Processes;
use stacks::Stacks;
pub(crate) use threads::Reporting;
use threads::Threads;

/// What to put in the events, whatever the source of the records.
#[derive(Debug, Default, Clone)]
pub struct EventOptions {
    /// Leave out command lines.
    pub no_arguments: bool,
    /// Report each JIT compilation.
    pub jit_markers: bool,
    /// Report the modules of each sampled process.
    pub modules: bool,
    /// Where to look for debug files.
    pub symbol_dirs: Vec<PathBuf>,
}

#[derive(Default)]
pub(crate) struct TrackerOptions {
    pub event_options: EventOptions,
    /// The CPU time from one tick to the next.
    pub interval_ns: u64,
    /// 0 where there are no bursts.
    pub burst_period_ns: u64,
    pub kernel_sampled: bool,
    /// Whether switch records tell when threads run. Without them, samples alone tell the CPU time.
    pub has_switches: bool,
    pub reporting: Reporting,
    /// The recorder, whose own records and those of its children before their exec are passed over.
    pub own_pid: Option<Pid>,
}

pub(crate) struct Tracker {
    event_options: EventOptions,
    processes: Processes,
    stacks: Stacks,
    output: Output,
}

impl Tracker {
    pub fn new(options: TrackerOptions) -> Self {
        let TrackerOptions {
            event_options,
            interval_ns,
            burst_period_ns,
            kernel_sampled,
            has_switches,
            reporting,
            own_pid,
        } = options;
        let timing = Timing {
            tick_period_ns: interval_ns.max(1),
            burst_period_ns: burst_period_ns.max(1),
            kernel_sampled,
            bursts: BurstState::Off,
            speed_in_burst: 1.0,
        };
        let threads = Threads::new(CpuTime::new(timing, has_switches), reporting);
        Self {
            processes: Processes::new(threads, own_pid, event_options.modules),
            stacks: Stacks::new(Frames::new(event_options.symbol_dirs.as_slice().into())),
            output: Output::default(),
            event_options,
        }
    }

    pub fn apply(&mut self, Record { time, body }: Record) {
        let Self { processes, output, .. } = self;
        let threads = &mut processes.threads;
        match body {
            Body::Sample(sample) => self.sample(time, &sample),
            Body::Look(look) => self.look(&look),
            Body::SwitchIn { tid, cpu } => threads.switch_in(time, tid, cpu, output),
            Body::SwitchOut { tid, cpu, preempted } => threads.switch_out(time, tid, cpu, preempted, output),
            Body::Fork { task, parent } => processes.fork(time, task, parent, output),
            Body::Exit { task } => processes.exit(time, task, output),
            Body::Exec { task, cpu, name } => processes.exec(time, task.pid, cpu, name, output),
            Body::Rename { task, name } => processes.rename(time, task, name, output),
            Body::Map { pid, mapping } => processes.map(time, pid, *mapping, output),
            Body::Lost { cpu, records } => {
                output.push(Event::Lost { span: threads.cpu_time.lose(time, cpu, records), records });
            }
            Body::Throttled { cpu } => {
                threads.cpu_time.throttle(cpu);
                output.push(Event::Throttled { time });
            }
            Body::RingFull { cpu, shortage } => threads.cpu_time.ring_full(time, cpu, shortage),
            Body::Blind => processes.go_blind(),
            Body::Snapshot(snapshot) => processes.adopt(time, *snapshot, output),
            Body::CaughtUp { alive } => processes.catch_up(time, &alive, output),
            Body::Arguments { pid, read_from, arguments } => {
                if processes.accept_arguments(pid, read_from, &arguments, output)
                    && !self.event_options.no_arguments
                {
                    output.push(Event::Arguments { pid, arguments: arguments.into() });
                }
            }
            Body::JitEntry { task, entry } => self.jit_entry(time, task, *entry),
            Body::Residents { pid, residents } => {
                if let Some(process) = processes.get_mut(pid) {
                    process.space.residents = *residents;
                }
            }
            Body::JavaNames { pid, names } => self.name_java(time, pid, names),
            Body::Memory { pid, resident_kib, peak_kib } => {
                output.push(Event::Memory { time, pid, resident_kib, peak_kib });
            }
            Body::Sampling { on } => threads.set_sampling(time, on, output),
            Body::Bursts(state) => threads.cpu_time.set_bursts(time, state, output),
            Body::BurstSpeed(speed) => threads.cpu_time.set_speed_in_burst(speed),
            Body::Polling { on } => threads.cpu_time.set_polling(time, on),
            Body::Ran { tid, since, usage } => threads.polled(since..time, tid, usage, output),
            Body::RunStarted { launches } => {
                processes.set_launching(launches);
                output.push(Event::RunStarted { time });
            }
            Body::RunEnded { pid, exit_status, charged_ns } => {
                processes.end(time, pid, Ending::StillRunning, output);
                output.push(Event::RunEnded { time, pid, exit_status, charged_ns });
            }
            Body::Used(usage) => output.push(Event::Used(usage)),
            Body::Note(note) => output.push(Event::Note(note)),
        }
    }

    pub fn waiting_events(&self) -> usize {
        self.output.events.len()
    }

    /// Takes the events so far. Every record up to `time` has been applied.
    pub fn flush(&mut self, time: u64) -> Vec<Event> {
        self.processes.threads.cpu_time.charge_all(time, &mut self.output);
        self.report_modules();
        self.stacks.frames.retire_unused(&mut self.output);
        std::mem::take(&mut self.output.events)
    }

    /// Ends whatever still runs, and takes the last events.
    pub fn finish(mut self, time: u64) -> Vec<Event> {
        self.processes.end_all(time, &mut self.output);
        self.report_modules();
        self.output.events
    }

    /// The processes that were met without their forks, of which a snapshot is wanted.
    pub fn take_unknown_processes(&mut self) -> Vec<Pid> {
        std::mem::take(&mut self.processes.unknown)
    }

    /// The threads that may be blocked with no record of that, at which a look is wanted.
    pub fn take_unseen_threads(&mut self) -> Vec<Task> {
        std::mem::take(&mut self.processes.threads.unseen)
    }

    /// The time since the last call that threads spent before their first ticks, with no burst aimed at them.
    pub fn take_unseen_time(&mut self) -> u64 {
        self.processes.threads.cpu_time.take_unseen_time()
    }

    pub fn take_depth_news(&mut self) -> Vec<DepthNews> {
        std::mem::take(&mut self.stacks.depths.news)
    }

    fn sample(&mut self, time: u64, sample: &Sample) {
        let Self { processes, stacks, output, .. } = self;
        let task @ Task { pid, tid } = sample.raw.task;
        if !processes.threads.cpu_time.is_sampling() || processes.is_ours(pid) {
            return;
        }
        if sample.trigger == Trigger::Tick {
            processes.meet_task(time, task, output);
        }
        if !processes.threads.reach_sample(time, sample) {
            return;
        }
        if processes.is_blind() {
            processes.threads.cpu_time.discard_sample(tid);
            return output.push(Event::Lost { span: time..time, records: 1 });
        }
        let kind = processes.threads.cpu_time.count_sample(time, sample, output);
        if kind.is_none() && sample.trigger != Trigger::Switch {
            return;
        }
        let Some((thread, process)) = processes.task_mut(task) else { return };
        let frames = stacks.unwind(sample, process, &mut thread.hints, output);
        match kind {
            None => frames.clone_into(&mut thread.blocking_stack),
            Some(kind) => {
                let stack = thread.change_stack(frames);
                output.push(Event::Sample { time, tid, kind, weight_ns: sample.weight_ns, stack });
            }
        }
    }

    fn look(&mut self, look: &Look) {
        let Self { processes, stacks, output, .. } = self;
        let is_blind = processes.is_blind();
        let Some((thread, Some(process))) = processes.task_mut(look.task) else { return };
        thread.waits.look(look.read_from, look.blockage, || match &look.sample {
            Some(sample) if !is_blind && !process.is_in_exec => {
                stacks.unwind(sample, Some(process), &mut thread.hints, output).to_vec()
            }
            _ => Vec::new(),
        });
    }

    fn jit_entry(&mut self, time: u64, Task { pid, tid }: Task, entry: JitEntry) {
        let Some(process) = self.processes.get_mut(pid) else { return };
        match entry {
            JitEntry::Region { span, name } => self.output.push(Event::Region { span, pid, tid, name }),
            JitEntry::Moved { from, to } => process.space.jit.relocate(from, to, time, &mut self.output),
            JitEntry::Code { start, code } => {
                if self.event_options.jit_markers {
                    self.output.push(Event::Compiled { time, pid, name: code.name.clone() });
                }
                process.space.jit.load(start, code, time, &mut self.output);
            }
        }
    }

    fn name_java(&mut self, time: u64, pid: Pid, names: Vec<JavaName>) {
        let Some(space) = self.processes.get_mut(pid).map(|process| &mut process.space) else { return };
        for name in names {
            match name {
                JavaName::Method(address, name) => drop(space.java_methods.insert(address, name)),
                JavaName::Code(addresses, name) => {
                    let code = JitCode { size: addresses.end - addresses.start, name, ..JitCode::default() };
                    space.jit.load(addresses.start, Arc::new(code), time, &mut self.output);
                }
            }
        }
    }

    fn report_modules(&mut self) {
        for (pid, space) in self.processes.ended_spaces.iter_mut().flat_map(|spaces| spaces.drain(..)) {
            let modules = space.modules(&mut self.stacks.frames, &mut self.output);
            self.output.push(Event::Modules { pid, modules });
        }
    }
}
