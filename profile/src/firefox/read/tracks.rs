//! Builds the model's processes and threads from the file's flat list of threads.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::markers::{MarkerReader, number};
use super::tables::Merger;
use super::{CheckedSum, ReadCause, Result, at, damaged, nanoseconds, raw};
use crate::model::{
    Category, MemorySample, Meta, ProcessTrack, Profile, Sample, StackIndex, ThreadTrack, labels,
};

struct SampleReader {
    merger: Merger,
    /// What a weight of 1 is, unless the weights are milliseconds.
    sample_ms: f64,
    /// Other profilers sample blocked threads too, and tell so only by a CPU delta of 0.
    zero_cpu_is_blocked: bool,
    weights: CheckedSum,
}

pub fn build(file: raw::File) -> Result<Profile> {
    let raw::File { meta, libs, shared, threads, counters } = file;
    let interval_ms =
        meta.interval.filter(|&ms| ms > 0.0).ok_or_else(|| damaged("it has no meta.interval"))?;
    let counted = meta.forkprof.as_ref().and_then(|recording| recording.counted.as_ref());
    if counted.is_some_and(|counted| !counted.is_sound()) {
        return Err(damaged("meta.forkprof.counted.nsPerEvent is out of range"));
    }
    let event_ms = counted.map(|counted| counted.ns_per_event / 1e6);
    let mut cpu_deltas =
        threads.iter().flat_map(|thread| thread.samples.cpu_delta.iter().flatten().flatten());
    let mut reader = SampleReader {
        merger: Merger::new(libs, meta.categories.as_deref().unwrap_or_default()),
        sample_ms: event_ms.unwrap_or(interval_ms),
        zero_cpu_is_blocked: meta.forkprof.is_none() && cpu_deltas.any(|&delta| delta > 0.0),
        weights: CheckedSum::default(),
    };
    let mut markers = MarkerReader::new(meta.marker_schema.as_deref().unwrap_or_default(), event_ms);
    let shared_strings: &[Arc<str>] = shared.string_array.as_deref().unwrap_or_default();
    let shared_stacks = reader.merger.add(&shared, shared_strings, &shared.sources)?;

    let mut processes: Vec<ProcessTrack> = Vec::new();
    let (mut by_pid, mut with_main) = (FxHashMap::default(), FxHashSet::default());
    for mut thread in threads {
        let tables = thread.take_tables();
        let strings = tables.string_array.as_deref().unwrap_or(shared_strings);
        let own_stacks = reader.merger.add(&tables, strings, &shared.sources)?;
        let stacks = if tables.stack_table.is_some() { &own_stacks } else { &shared_stacks };
        let samples = reader.read(&thread.samples, stacks)?;
        let (markers, waits) = markers.read(&thread.markers, strings, stacks)?;
        let track = ThreadTrack {
            name: thread.name.clone().unwrap_or_default(),
            tid: number(&thread.tid) as u32,
            start_ns: thread.register_time.map_or(0, nanoseconds),
            end_ns: thread.unregister_time.map_or(samples.last().map_or(0, |last| last.time_ns), nanoseconds),
            markers,
            waits,
            samples,
        };
        let index = *by_pid.entry(thread.pid.to_string()).or_insert_with(|| {
            processes.push(process_of(&thread));
            processes.len() - 1
        });
        let process = &mut processes[index];
        if thread.process_shutdown_time.is_none() {
            process.end_ns = process.end_ns.max(track.end_ns);
        }
        process.threads.push(track);
        if thread.is_main_thread == Some(true) && with_main.insert(index) {
            process.threads.rotate_right(1);
        }
    }
    for counter in counters.iter().filter(|counter| counter.category == "Memory") {
        if let Some(&index) = by_pid.get(&counter.pid.to_string()) {
            counter.samples.check()?;
            processes[index].memory = memory(&counter.samples);
        }
    }
    let meta = Meta {
        name: meta.product.unwrap_or_default(),
        start_unix_ms: meta.start_time.unwrap_or(0.0),
        interval_ns: nanoseconds(interval_ms),
        is_unsymbolicated: meta.symbolicated == Some(false),
        recording: meta.forkprof,
    };
    Ok(Profile { meta, processes, ..reader.merger.finish() })
}

fn process_of(thread: &raw::Thread) -> ProcessTrack {
    ProcessTrack {
        name: thread.process_name.as_ref().or(thread.name.as_ref()).cloned().unwrap_or_default(),
        pid: number(&thread.pid) as u32,
        start_ns: thread.process_startup_time.map_or(0, nanoseconds),
        end_ns: thread.process_shutdown_time.map_or(0, nanoseconds),
        ..ProcessTrack::default()
    }
}

impl SampleReader {
    fn read(&mut self, table: &raw::Samples, stacks: &[StackIndex]) -> Result<Vec<Sample>> {
        table.check()?;
        let unit_ms = match table.weight_type.as_deref() {
            None | Some("samples") => self.sample_ms,
            Some("tracing-ms") => 1.0,
            Some(_) => return Err(ReadCause::NotTime("they are weighted in another unit, such as bytes")),
        };
        let times = times(&table.time, &table.time_deltas);
        let mut samples = Vec::with_capacity(table.stack.len());
        for (row, stack) in table.stack.iter().enumerate() {
            let weight = table.weight.as_ref().map_or(1.0, |weights| weights[row]);
            if weight < 0.0 {
                return Err(ReadCause::NotTime(
                    "some are negative, as in the viewer's comparison of two profiles",
                ));
            }
            let stack = stack.index().map(|index| at(stacks, index, "stackTable").copied()).transpose()?;
            let cpu_delta = table.cpu_delta.as_ref().and_then(|deltas| deltas[row]);
            // A thread's first sample has no earlier one to take a delta from.
            let stack = if self.zero_cpu_is_blocked && row > 0 && cpu_delta == Some(0.0) {
                self.merger.label(stack, labels::OFF_CPU, Category::OffCpu)
            } else {
                stack.unwrap_or_else(|| self.merger.label(None, labels::UNKNOWN, Category::NoStack))
            };
            let time_ns = *at(&times, row, "samples.time")?;
            samples.push(Sample { time_ns, stack, weight_ns: self.weights.add(weight * unit_ms)? });
        }
        samples.sort_by_key(|sample| sample.time_ns);
        Ok(samples)
    }
}

fn times(absolute: &raw::Column<f64>, deltas: &raw::Column<f64>) -> Vec<u64> {
    match absolute {
        Some(times) => times.iter().copied().map(nanoseconds).collect(),
        None => running_sum(deltas.iter().flatten().copied()).map(nanoseconds).collect(),
    }
}

fn running_sum(deltas: impl Iterator<Item = f64>) -> impl Iterator<Item = f64> {
    deltas.scan(0.0, |sum, delta| {
        *sum += delta;
        Some(*sum)
    })
}

fn memory(table: &raw::CounterSamples) -> Vec<MemorySample> {
    let levels = running_sum(table.count.iter().map(|delta| delta.unwrap_or(0.0)));
    let points = times(&table.time, &table.time_deltas).into_iter().zip(levels);
    points.map(|(time_ns, bytes)| MemorySample { time_ns, resident_bytes: bytes as u64 }).collect()
}
