//! What perf calls events: which there are, which a record belongs to, and which to take samples from.

use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;

use super::PerfDataError;
use crate::cursor::{Cursor, words};
use crate::kernel::records::Layout;

const MAX_COUNTERS: usize = 1 << 14;
const MAX_IDS: usize = 1 << 22;
const MIN_ATTRIBUTE_SIZE: usize = sys::PERF_ATTR_SIZE_VER0 as usize;

const EXCLUDE_KERNEL: u64 = 1 << 5;
const FREQUENCY: u64 = 1 << 10;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const USE_CLOCK_ID: u64 = 1 << 25;

/// The names of the generic events, by number, for a file that has lost its own.
const HARDWARE_NAMES: [&str; 6] =
    ["cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses"];
const SOFTWARE_NAMES: [&str; 7] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
];

/// What an event counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unit {
    Nanoseconds,
    Cycles,
    /// Of the processor, where they come by the million.
    HardwareEvents,
    KernelEvents,
    /// The event is there only for its forks and mappings.
    Nothing,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Pace {
    Period(u64),
    Frequency(u64),
}

#[derive(Clone)]
pub(super) struct Counter {
    pub name: String,
    pub unit: Unit,
    pub pace: Pace,
    pub layout: Layout,
    pub samples_kernel: bool,
    /// Whether its times are on the clock of jitdumps and marker files.
    pub is_monotonic: bool,
    pub is_chosen: bool,
    pub samples: u64,
}

impl Counter {
    /// Its name with no modifiers and no kind of core.
    pub fn event(&self) -> &str {
        split_name(&self.name).1
    }
}

#[derive(Default)]
pub(super) struct Counters {
    all: Vec<Counter>,
    by_id: FxHashMap<u64, usize>,
}

impl Counters {
    /// From a `perf_event_attr` of any size, and the ids of its instances. `None` for damage.
    pub fn add(&mut self, attributes: &[u8], ids: &[u8]) -> Option<()> {
        if attributes.len() < MIN_ATTRIBUTE_SIZE
            || self.all.len() >= MAX_COUNTERS
            || self.by_id.len() + ids.len() / 8 > MAX_IDS
        {
            return None;
        }
        let word = |offset| Cursor::at(attributes, offset).u64().unwrap_or(0);
        let (kind, config, flags) = (word(0) as u32, word(8), word(40));
        let (name, unit) = identify(kind, config);
        self.by_id.extend(words(ids).map(|id| (id, self.all.len())));
        self.all.push(Counter {
            name: name.map_or_else(|| format!("event-{kind}-{config:#x}"), str::to_owned),
            unit,
            pace: if flags & FREQUENCY == 0 { Pace::Period(word(16)) } else { Pace::Frequency(word(16)) },
            layout: Layout {
                sample_type: word(24),
                read_format: word(32),
                branch_sample_type: word(72),
                register_mask: word(80),
                sample_id_all: flags & SAMPLE_ID_ALL != 0,
            },
            samples_kernel: flags & EXCLUDE_KERNEL == 0,
            is_monotonic: flags & USE_CLOCK_ID != 0 && (word(88) >> 32) as i32 == libc::CLOCK_MONOTONIC,
            is_chosen: false,
            samples: 0,
        });
        Some(())
    }

    pub fn rename(&mut self, index: usize, name: String) {
        if let Some(counter) = self.all.get_mut(index).filter(|_| !name.is_empty()) {
            if matches!(split_name(&name).1, "cycles" | "cpu-cycles" | "cpu_cycles") {
                counter.unit = Unit::Cycles;
            }
            counter.name = name;
        }
    }

    /// Marks the event to take samples from, and its twins on the other kinds of core.
    pub fn choose(&mut self, wanted: Option<&str>) -> Result<Counter, PerfDataError> {
        let sampling = || self.all.iter().enumerate().filter(|(_, counter)| counter.unit != Unit::Nothing);
        let default = sampling().min_by_key(|(_, counter)| counter.unit.min(Unit::HardwareEvents));
        let default = default.ok_or(PerfDataError::NoEvents)?;
        let (index, first) = match wanted {
            None => default,
            Some(wanted) => sampling()
                .find(|(_, counter)| counter.name == wanted)
                .or_else(|| sampling().find(|(_, counter)| split_name(&counter.name).1 == wanted))
                .ok_or_else(|| PerfDataError::NoSuchEvent {
                    wanted: wanted.into(),
                    known: sampling().map(|(_, counter)| counter.name.clone()).collect(),
                })?,
        };
        let first = first.clone();
        let (core, event) = split_name(&first.name);
        let takes_twins = core.is_some() && wanted != Some(&first.name);
        for (other, counter) in self.all.iter_mut().enumerate() {
            let (other_core, other_event) = split_name(&counter.name);
            counter.is_chosen = other == index || takes_twins && other_event == event && other_core != core;
        }
        Ok(first)
    }

    /// The event that wrote `record`. perf lets events differ only if their ids lie at the same place.
    pub fn of_record(&mut self, kind: u32, record: &[u8]) -> Option<&mut Counter> {
        let layout = self.all.first()?.layout;
        let id = (self.all.len() > 1).then(|| id_offset(layout, kind, record.len())).flatten();
        let index = match id.and_then(|offset| Cursor::at(record, offset).u64()) {
            // Records that perf made up have no id.
            None | Some(0) => 0,
            Some(id) => *self.by_id.get(&id).or((kind != sys::PERF_RECORD_SAMPLE).then_some(&0))?,
        };
        self.all.get_mut(index)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Counter> {
        self.all.iter()
    }
}

fn identify(kind: u32, config: u64) -> (Option<&'static str>, Unit) {
    // The upper half tells the kind of core.
    let number = config as u32;
    let name = |names: &[&'static str]| names.get(number as usize).copied();
    match (kind, number) {
        (sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_CPU_CYCLES) => (name(&HARDWARE_NAMES), Unit::Cycles),
        (sys::PERF_TYPE_HARDWARE, _) => (name(&HARDWARE_NAMES), Unit::HardwareEvents),
        (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CPU_CLOCK | sys::PERF_COUNT_SW_TASK_CLOCK) => {
            (name(&SOFTWARE_NAMES), Unit::Nanoseconds)
        }
        (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_DUMMY) => (None, Unit::Nothing),
        (sys::PERF_TYPE_SOFTWARE, _) => (name(&SOFTWARE_NAMES), Unit::KernelEvents),
        (sys::PERF_TYPE_TRACEPOINT | sys::PERF_TYPE_BREAKPOINT, _) => (None, Unit::KernelEvents),
        _ => (None, Unit::HardwareEvents),
    }
}

/// The kind of core and the bare event, from `cycles:u`, `cpu-clock/freq=99/` or `cpu_atom/cycles/P`.
fn split_name(name: &str) -> (Option<&str>, &str) {
    match name.split_once('/') {
        Some((core, terms)) if core == "cpu" || core.starts_with("cpu_") || core.starts_with("armv") => {
            (Some(core), without_modifiers(terms.split('/').next().unwrap_or(terms)))
        }
        Some((event, _)) => (None, event),
        None => (None, without_modifiers(name)),
    }
}

fn without_modifiers(name: &str) -> &str {
    let are_modifiers = |letters: &str| letters.chars().all(|letter| "ukhIGHpPSDWeb".contains(letter));
    name.rsplit_once(':').filter(|(_, suffix)| are_modifiers(suffix)).map_or(name, |(event, _)| event)
}

fn id_offset(layout: Layout, kind: u32, record_size: usize) -> Option<usize> {
    let size = |fields: u32| 8 * (layout.sample_type & u64::from(fields)).count_ones() as usize;
    let (before, after) = if size(sys::PERF_SAMPLE_IDENTIFIER) > 0 {
        (0, 0)
    } else if size(sys::PERF_SAMPLE_ID) > 0 {
        (
            size(sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_ADDR),
            size(sys::PERF_SAMPLE_STREAM_ID | sys::PERF_SAMPLE_CPU),
        )
    } else {
        return None;
    };
    match kind {
        sys::PERF_RECORD_SAMPLE => Some(8 + before),
        _ => record_size.checked_sub(after + 8).filter(|_| layout.sample_id_all),
    }
}
