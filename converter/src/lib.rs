//! Builds a profile from the recorder's events, as they come.
//!
//! This crate is a part of the `forkprof` command, whose versions it follows exactly. It has no stable API.

mod accounting;
mod budget;
mod command;
mod finish;
mod lane;
mod losses;
mod names;
mod perf_maps;
mod processes;
mod stacks;
#[cfg(test)]
mod tests;
mod threads;
mod tracks;

use std::io;
use std::path::PathBuf;

use forkprof_recorder::event::{Event, Setup};
use forkprof_recorder::{Pid, Tid};
use rustc_hash::FxHashMap;

pub use budget::Budget;
pub use command::quote;

use accounting::Run;
use budget::Ledger;
use forkprof_binary::symbols::SymbolOptions;
use forkprof_profile::model::{MarkerKind, Profile};
use losses::Losses;
use names::Names;
use perf_maps::PerfMaps;
use processes::{BeforeExec, Process, Root};
use stacks::Stacks;
use threads::Thread;
use tracks::Tracks;

/// No time or duration is taken to be longer, about 52 days, so that thousands can be added.
const MAX_NS: u64 = 1 << 52;
/// A damaged or hostile input could bring any number.
const MAX_NOTES: usize = 50;

#[derive(Debug, Default, Clone)]
pub struct Options {
    /// Give every process and thread a track of its own.
    pub no_recycle: bool,
    pub symbols: SymbolOptions,
    /// An existing folder for the symbols of each sampled process.
    pub perf_maps: Option<PathBuf>,
    pub budget: Budget,
}

pub struct Converter {
    setup: Setup,
    names: Names,
    stacks: Stacks,
    processes: FxHashMap<Pid, Process>,
    threads: FxHashMap<Tid, Thread>,
    /// What the process that has just ended in an exec hands on to the program that it ran.
    before_exec: Option<BeforeExec>,
    /// The ended processes of this run whose parents were never part of it.
    roots: FxHashMap<Pid, Root>,
    processes_seen: u64,
    tracks: Tracks,
    runs: Vec<Run>,
    losses: Losses,
    ledger: Ledger,
    perf_maps: Option<PerfMaps>,
    samples: u64,
    latest_ns: u64,
    notes: Vec<String>,
}

pub struct Converted {
    pub profile: Profile,
    /// Whether [`Options::perf_maps`] could be written.
    pub perf_maps: io::Result<()>,
}

impl Converter {
    pub fn new(options: Options) -> Self {
        Self {
            setup: Setup { interval_ns: 1, ..Setup::default() },
            perf_maps: options.perf_maps.map(|folder| PerfMaps::new(folder, options.symbols.clone())),
            names: Names::new(options.symbols),
            stacks: Stacks::new(options.budget.stacks),
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            before_exec: None,
            roots: FxHashMap::default(),
            processes_seen: 0,
            tracks: Tracks::new(!options.no_recycle, options.budget.tracks),
            runs: Vec::new(),
            losses: Losses::default(),
            ledger: Ledger::new(options.budget),
            samples: 0,
            latest_ns: 0,
            notes: Vec::new(),
        }
    }

    /// Takes the next events. Any that contradict the earlier ones are passed over.
    pub fn add(&mut self, events: impl IntoIterator<Item = Event>) {
        events.into_iter().for_each(|event| self.apply(event));
        self.names.exchange();
        self.keep_to_budget();
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Start(setup) => {
                self.names.set_kernel_is_ours(setup.boot_id == forkprof_recorder::boot_id());
                self.setup = Setup { interval_ns: setup.interval_ns.clamp(1, MAX_NS), ..*setup };
            }
            Event::Image(info) => self.names.add_image(*info),
            Event::ImageRetired(image) => {
                self.names.retire(image);
                self.perf_maps.iter().for_each(|maps| maps.retire(image));
            }
            Event::Frame(place) => self.names.add_frame(place),
            Event::JitName { frame, since, name, source } => {
                let since = self.relative(since);
                self.names.name_generated(frame, since, &name, source);
            }
            Event::ProcessStarted { time, pid, parent, name, origin } => {
                let time = self.advance(time);
                self.start_process(time, pid, parent, name, origin);
            }
            Event::ProcessNamed { pid, name } => self.name_process(pid, name),
            Event::Arguments { pid, arguments } => self.set_arguments(pid, &arguments),
            Event::ProcessEnded { time, pid, ending } => {
                let time = self.advance(time);
                self.end_process(time, pid, ending);
            }
            Event::ThreadStarted { time, pid, tid, name } => {
                let time = self.advance(time);
                self.start_thread(time, pid, tid, name);
            }
            Event::ThreadNamed { tid, name } => self.name_thread(tid, name),
            Event::ThreadEnded { time, tid, cpu_ns, switches } => {
                let time = self.advance(time);
                self.end_thread(time, tid, Some(cpu_ns.min(MAX_NS)), switches);
            }
            Event::Sample { time, tid, kind, weight_ns, stack } => {
                let time = self.advance(time);
                self.sample(time, tid, kind, weight_ns.min(MAX_NS), &stack);
            }
            Event::Unsampled { time, tid, cpu_ns, reason } => {
                let time = self.advance(time);
                self.unsampled(time, tid, cpu_ns.min(MAX_NS), reason);
            }
            Event::EarlyTime { tid, cpu_ns, in_burst_ns, .. } => {
                self.set_early_time(tid, cpu_ns.min(MAX_NS), in_burst_ns.min(MAX_NS));
            }
            Event::Blocked { span, tid, stack } => {
                let span = self.relative(span.start)..self.advance(span.end);
                self.blocked(span, tid, stack.as_ref());
            }
            Event::Lost { span, records } => {
                self.losses.lose(self.relative(span.start)..self.relative(span.end), records)
            }
            Event::Throttled { time } => self.losses.throttle(self.relative(time)),
            Event::Region { span, pid, tid, name } => {
                self.mark(
                    self.relative(span.start)..self.relative(span.end),
                    pid,
                    tid,
                    MarkerKind::Region(name),
                );
            }
            Event::Compiled { time, pid, name } => {
                let (time, name) = (self.relative(time), names::readable_jit_name(&name));
                self.mark(time..time, pid, pid.leader(), MarkerKind::Compilation(name));
            }
            Event::Memory { time, pid, resident_kib, peak_kib } => {
                self.memory(self.relative(time), pid, resident_kib, peak_kib);
            }
            Event::Modules { pid, modules } => {
                if let Some(maps) = &self.perf_maps {
                    maps.write(pid, modules, |id| self.names.image(id));
                }
            }
            Event::RunStarted { time } => {
                let time = self.advance(time);
                self.start_run(time);
            }
            Event::RunEnded { time, pid, exit_status, charged_ns } => {
                let time = self.advance(time);
                self.end_run(time, pid, exit_status, charged_ns);
            }
            Event::Note(note) => self.note(note),
        }
    }

    fn relative(&self, time: u64) -> u64 {
        time.saturating_sub(self.setup.start_time).min(MAX_NS)
    }

    /// As `relative`, for a time that the recording has reached.
    fn advance(&mut self, time: u64) -> u64 {
        let time = self.relative(time);
        self.latest_ns = self.latest_ns.max(time);
        time
    }

    fn note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

/// Adds durations without overflow.
fn total(durations: impl IntoIterator<Item = u64>) -> u64 {
    durations.into_iter().fold(0, u64::saturating_add)
}
