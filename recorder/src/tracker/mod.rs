//! Follows processes, threads and mappings through ordered records, and turns them into events.
//!
//! It does no I/O of its own: files and `/proc` reach it as records, so tests can script it.

mod address_space;
mod clock;
mod frames;
mod jit;
mod lifecycle;
mod range_map;
mod recovery;
mod samples;
mod scheduling;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::event::{Ending, Event, FrameId};
use crate::ids::{Pid, Task, Tid};
use crate::record::{Body, Cpu, Record, Storm, Trigger};
use crate::runtimes::JitEntry;
use address_space::AddressSpace;
use clock::{Clock, Timing};
use frames::{Frames, Output};

/// What to put in the events, whatever the source of the records.
#[derive(Debug, Default, Clone)]
pub struct Content {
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
    pub content: Content,
    pub interval_ns: u64,
    pub kernel_sampled: bool,
    /// Whether switch records tell when threads run. Without them, samples alone tell the CPU time.
    pub has_switches: bool,
    pub off_cpu: bool,
    /// The recorder, whose own records and those of its children before their exec are passed over.
    pub own_pid: Option<Pid>,
}

pub(crate) struct Tracker {
    options: TrackerOptions,
    processes: FxHashMap<Pid, Process>,
    threads: FxHashMap<Tid, Thread>,
    cpus: Vec<CpuState>,
    /// The command has been forked, or is about to be, and its exec has not come yet.
    is_launching: bool,
    timing: Timing,
    /// `None` while sampling is off.
    sampling_since: Option<u64>,
    is_polling: bool,
    is_blind: bool,
    /// Processes that showed up unannounced, of which a snapshot is wanted.
    strangers: Vec<Pid>,
    frames: Frames,
    output: Output,
    scratch: Vec<FrameId>,
}

struct Process {
    parent: Pid,
    name: Arc<str>,
    start: u64,
    threads: FxHashSet<Tid>,
    space: AddressSpace,
    /// Within exec, the user registers are still those of the old program.
    is_in_exec: bool,
    was_sampled: bool,
}

struct Thread {
    pid: Pid,
    name: Arc<str>,
    start: u64,
    clock: Clock,
    last_stack: Vec<FrameId>,
    blocked_since: Option<u64>,
    /// Leaf first; empty where the kernel gave none.
    blocking_stack: Vec<FrameId>,
    /// The event whose samples count, by CPU and trigger: attaching can give a new thread two.
    sources: Vec<(Cpu, Trigger, u64)>,
}

#[derive(Default, Clone, Copy)]
struct CpuState {
    occupant: Option<Tid>,
    last_record: u64,
    /// Ticks are being dropped or throttled here, until the next sample.
    drops_samples: bool,
    /// Its ring has no room for switches, so nothing would stop a clock that started here.
    is_full: bool,
    /// Who ran here when the ring filled, and when that was.
    interrupted: Option<(Tid, u64)>,
    /// Records were lost just before the next one.
    pending_loss: u64,
}

impl CpuState {
    /// A record of a thread here shows that its ring takes at least switches again.
    fn hear(&mut self, time: u64) {
        (self.last_record, self.is_full, self.interrupted, self.pending_loss) = (time, false, None, 0);
    }
}

impl Tracker {
    pub fn new(options: TrackerOptions) -> Self {
        Self {
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            cpus: Vec::new(),
            is_launching: false,
            timing: Timing {
                interval_ns: options.interval_ns.max(1),
                kernel_sampled: options.kernel_sampled,
                storm: Storm::Calm,
            },
            sampling_since: Some(0),
            is_polling: false,
            is_blind: false,
            strangers: Vec::new(),
            frames: Frames::new(options.content.symbol_dirs.as_slice().into()),
            output: Output::default(),
            scratch: Vec::new(),
            options,
        }
    }

    pub fn apply(&mut self, Record { time, body }: Record) {
        match body {
            Body::Sample(sample) => self.sample(time, &sample),
            Body::SwitchIn { tid, cpu } => self.switch_in(time, tid, cpu),
            Body::SwitchOut { tid, cpu, preempted } => self.switch_out(time, tid, cpu, preempted),
            Body::Fork { task, parent } => self.fork(time, task, parent),
            Body::Exit { task } => self.exit(time, task),
            Body::Exec { task, cpu, name } => self.exec(time, task.pid, cpu, name),
            Body::Rename { task, name } => self.rename(time, task, name),
            Body::Map { pid, mapping } => self.map(time, pid, *mapping),
            Body::Lost { cpu, records } => self.lost(time, cpu, records),
            Body::Throttled { cpu } => {
                self.cpu(cpu).drops_samples = true;
                self.output.push(Event::Throttled { time });
            }
            Body::RingFull { cpu, shortage } => self.ring_full(time, cpu, shortage),
            Body::Blind => (self.is_blind, self.is_launching) = (true, false),
            Body::Snapshot(snapshot) => self.adopt(time, *snapshot),
            Body::CaughtUp { alive } => self.catch_up(time, &alive),
            Body::Arguments { pid, read_from, arguments } => self.arguments(pid, read_from, arguments.into()),
            Body::JitEntry { task, entry } => self.announce(time, task, *entry),
            Body::Memory { pid, resident_kib, peak_kib } => {
                self.output.push(Event::Memory { time, pid, resident_kib, peak_kib });
            }
            Body::Sampling { on } => self.set_sampling(time, on),
            Body::Storm(storm) => {
                self.charge_all(time);
                self.timing.storm = storm;
            }
            Body::Polling { on } => self.set_polling(time, on),
            Body::Ran { tid, cpu_ns } => self.ran(time, tid, cpu_ns),
            Body::RunStarted { launches } => {
                self.is_launching = launches;
                self.output.push(Event::RunStarted { time });
            }
            Body::RunEnded { pid, exit_status, charged_ns } => {
                self.end_process(time, pid, Ending::StillRunning);
                self.output.push(Event::RunEnded { time, pid, exit_status, charged_ns });
            }
            Body::Note(note) => self.output.push(Event::Note(note)),
        }
    }

    pub fn waiting_events(&self) -> usize {
        self.output.events.len()
    }

    /// Takes the events so far. Every record up to `time` has been applied.
    pub fn flush(&mut self, time: u64) -> Vec<Event> {
        self.charge_all(time);
        self.frames.retire_unused(&mut self.output);
        std::mem::take(&mut self.output.events)
    }

    /// Ends whatever still runs, and takes the last events.
    pub fn finish(mut self, time: u64) -> Vec<Event> {
        let mut alive: Vec<_> = self.processes.keys().copied().collect();
        alive.sort_unstable();
        for pid in alive {
            self.end_process(time, pid, Ending::StillRunning);
        }
        self.output.events
    }

    pub fn take_unknown_processes(&mut self) -> Vec<Pid> {
        std::mem::take(&mut self.strangers)
    }

    fn announce(&mut self, time: u64, Task { pid, tid }: Task, entry: JitEntry) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        match entry {
            JitEntry::Region { span, name } => self.output.push(Event::Region { span, pid, tid, name }),
            JitEntry::Moved { from, to } => process.space.jit.relocate(from, to, time, &mut self.output),
            JitEntry::Code { start, code } => {
                if self.options.content.jit_markers {
                    self.output.push(Event::Compiled { time, pid, name: code.name.clone() });
                }
                process.space.jit.load(start, code, time, &mut self.output);
            }
        }
    }
}
