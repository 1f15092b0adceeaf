//! Turns each of a file's records into the tracker's, and holds them until they are in order.

use perf_event_open_sys::bindings as sys;

use super::counters::{Counter, Counters};
use super::facts::Facts;
use super::files::{self, Files};
use super::jit::{self, JitFileReader};
use super::kernel::Kernel;
use super::stream::Entry;
use super::{Options, PerfDataError, weight};
use crate::cursor::Cursor;
use crate::ids::{Pid, Task};
use crate::kernel::records::{MapRequest, Parsed};
use crate::record::{Body, Mapping, Record, Sample, Snapshot, Trigger};
use crate::runtimes::{Format, JitEntry};
use crate::source::order::Orderer;

const DEFERRED_CALLCHAIN: u32 = 22;
/// The kinds from here on are perf's own.
const ATTRIBUTES: u32 = 64;
const BUILD_ID: u32 = 67;
const THREAD_MAP: u32 = 73;
const FEATURE: u32 = 80;

const KERNEL: Pid = Pid(u32::MAX);
const IDLE: Pid = Pid(0);
/// perf's name for its child, before that runs the command.
const LAUNCHER: &str = "perf-exec";

pub(super) struct Intake {
    pub counters: Counters,
    pub facts: Facts,
    pub files: Files,
    pub kernel: Kernel,
    pub is_system_wide: bool,
    /// The latest time that the kernel has given.
    pub newest: u64,
    pub held: usize,
    orderer: Orderer,
    /// The last process that perf found running, and its parent.
    found: Option<(Pid, Pid)>,
    has_met_idle: bool,
    has_deferred_chains: bool,
    unreadable_samples: u64,
}

impl Intake {
    pub fn new(counters: Counters, facts: Facts, options: &Options) -> Self {
        Self {
            counters,
            facts,
            files: Files::new(options),
            kernel: Kernel::default(),
            is_system_wide: false,
            newest: 0,
            held: 0,
            orderer: Orderer::default(),
            found: None,
            has_met_idle: false,
            has_deferred_chains: false,
            unreadable_samples: 0,
        }
    }

    /// Once the header has been read.
    pub fn choose(&mut self, event: Option<&str>) -> Result<Counter, PerfDataError> {
        match &*self.facts.arch {
            _ if self.facts.is_directory => Err(PerfDataError::Directory),
            "" | std::env::consts::ARCH => self.counters.choose(event),
            other => Err(PerfDataError::OtherArchitecture(other.into())),
        }
    }

    /// Tells whether the record was one of perf's own.
    pub fn take_description(&mut self, entry: &Entry) -> bool {
        let body = entry.body();
        let word = |offset| Cursor::at(body, offset).u64();
        // Damage here costs only what the record would have told.
        let _: Option<()> = match entry.kind {
            ATTRIBUTES => word(0)
                .and_then(|kind_and_size| body.split_at_checked((kind_and_size >> 32) as usize))
                .and_then(|(attributes, ids)| self.counters.add(attributes, ids)),
            FEATURE => word(0).and_then(|feature| self.facts.learn(feature, &body[8..], &mut self.counters)),
            BUILD_ID => self.facts.learn_build_id(entry.bytes()),
            THREAD_MAP => word(8).map(|first| self.is_system_wide = first as i32 == -1),
            _ => None,
        };
        entry.kind >= ATTRIBUTES
    }

    pub fn take(&mut self, entry: &Entry) {
        if self.take_description(entry) {
            return;
        }
        self.has_deferred_chains |= entry.kind == DEFERRED_CALLCHAIN;
        let parsed = self.counters.of_record(entry.kind, entry.bytes()).and_then(|counter| {
            Some((counter.layout.parse(&entry.buffer.bytes, entry.range.clone(), 0)?, counter))
        });
        let Some(((time, parsed), counter)) = parsed else {
            self.unreadable_samples += u64::from(entry.kind == sys::PERF_RECORD_SAMPLE);
            return;
        };
        let has_times = counter.layout.sample_type & u64::from(sys::PERF_SAMPLE_TIME) != 0;
        let body = match parsed {
            Parsed::Map(request) => {
                let is_monotonic = counter.is_monotonic;
                return self.map(time, &request, is_monotonic);
            }
            Parsed::Sample(mut raw) => {
                counter.samples += 1;
                // Each CPU has an id of its own, and the samples of all of them count.
                raw.id = None;
                // The weight is still in the event's own unit.
                let weight_ns = raw.period.unwrap_or_else(|| weight::usual_period(counter));
                let (task, buffer) = (raw.task, entry.buffer.clone());
                let sample = Sample { raw, cpu: 0, trigger: Trigger::Tick, weight_ns, buffer, peek: None };
                let is_chosen = counter.is_chosen;
                if is_chosen && task.pid == IDLE && !std::mem::replace(&mut self.has_met_idle, true) {
                    self.push(0, Body::Rename { task, name: "swapper".into() });
                }
                is_chosen.then(|| Body::Sample(Box::new(sample)))
            }
            Parsed::Complete(Body::SwitchIn { .. } | Body::SwitchOut { .. }) => None,
            Parsed::Complete(body) if time == 0 => self.describe_running(body),
            Parsed::Complete(body) => Some(body),
        };
        // Forks and exits have times even where nothing else does, but must keep their place in the file.
        let time = if has_times { time } else { 0 };
        self.newest = self.newest.max(time);
        body.into_iter().for_each(|body| self.push(time, body));
    }

    /// perf describes each task that it finds running as a fork and then a name, with no time.
    fn describe_running(&mut self, body: Body) -> Option<Body> {
        match body {
            Body::Fork { task, parent } if task.is_leader() => {
                self.found = Some((task.pid, parent.pid));
                None
            }
            Body::Rename { name, .. } if &*name == LAUNCHER && !self.is_system_wide => None,
            Body::Rename { task, name } => Some(match self.found.take() {
                Some((pid, parent)) if task.pid == pid && task.is_leader() => {
                    let threads = vec![(task.tid, name.clone())];
                    Body::Snapshot(Box::new(Snapshot { pid, parent, name, threads, mappings: Vec::new() }))
                }
                _ => Body::Rename { task, name },
            }),
            body => Some(body),
        }
    }

    fn map(&mut self, time: u64, request: &MapRequest<'_>, is_monotonic: bool) {
        let (task, path) = (request.task, request.plain_path());
        let is_injected = jit::is_injected(path);
        // `perf inject` makes the generation up.
        let request =
            &MapRequest { generation: if is_injected { 0 } else { request.generation }, ..request.clone() };
        self.newest = self.newest.max(if is_injected { 0 } else { time });
        if task.pid == KERNEL {
            self.kernel.map(request);
        } else if let Some(format) = Format::of_mapped(path) {
            // On another clock, a function's name is still good, but a region's span is not.
            if let Some(file) =
                files::open_inode(request).filter(|_| is_monotonic || format == Format::Jitdump)
            {
                JitFileReader::new(format).read(&file, &mut |stated, entry| {
                    self.push_jit_entry(stated.filter(|_| is_monotonic).unwrap_or(0).max(time), task, entry);
                });
            }
        } else if is_injected
            && let Some(code) = self.files.find(request, &self.facts).as_ref().and_then(jit::injected_code)
        {
            self.push_jit_entry(time, task, JitEntry::Code { start: request.addresses.start, code });
        } else if request.is_executable {
            let file = self.files.open(time, request, &self.facts);
            let mapping = Mapping::new(request.addresses.clone(), request.file_offset, file);
            self.push(time, Body::Map { pid: task.pid, mapping: Box::new(mapping) });
        }
    }

    fn push_jit_entry(&mut self, time: u64, task: Task, entry: JitEntry) {
        self.push(time, Body::JitEntry { task, entry: Box::new(entry) });
    }

    fn push(&mut self, time: u64, body: Body) {
        self.orderer.push(Record { time, body });
        self.held += 1;
    }

    pub fn release(&mut self, watermark: u64) -> Vec<Record> {
        // What a JIT file says of the time after the last record would only stretch the profile.
        let is_of_use =
            |record: &Record| record.time <= self.newest || !matches!(record.body, Body::JitEntry { .. });
        let records: Vec<_> = self.orderer.release(watermark).filter(is_of_use).collect();
        // The entries of JIT files come far ahead of their time, and have to be held whatever their number.
        self.held = if watermark < self.newest { self.held.saturating_sub(records.len()) } else { 0 };
        records
    }

    /// What to say once the whole file has been read.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let list = |is_chosen: bool| {
            let counters = self.counters.iter().filter(|counter| counter.is_chosen == is_chosen);
            let counters = counters.filter(|counter| is_chosen || counter.samples > 0);
            counters.map(|counter| &*counter.name).collect::<Vec<_>>().join(", ")
        };
        let (chosen, others, unreadable) = (list(true), list(false), self.unreadable_samples);
        let is_empty = !self.counters.iter().any(|counter| counter.is_chosen && counter.samples > 0);
        [
            is_empty.then(|| format!("the file holds no samples of {chosen}")),
            (!others.is_empty()).then(|| {
                format!("the profile shows {chosen}; --event picks another of the file's: {others}")
            }),
            (unreadable > 0).then(|| format!("{unreadable} damaged samples are left out")),
            self.has_deferred_chains
                .then(|| "deferred call chains are not read; record without `defer` for whole stacks".into()),
            self.files.note(),
        ]
        .into_iter()
        .flatten()
    }
}
