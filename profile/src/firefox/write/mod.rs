//! Writes a profile in format 55, which the viewer upgrades as it loads it.

mod columns;
mod markers;
mod rewrite;
mod tables;

use std::io::{self, BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use fxprof_processed_profile as fx;

use crate::file;
use crate::model::{ProcessTrack, Profile, ThreadTrack};
use markers::Markers;
use tables::Tables;

/// The viewer opens with the busiest tracks shown, and the others a click away.
const VISIBLE_TRACKS: usize = 16;
/// A track with less than this share of the busiest one's time starts hidden.
const LEAST_VISIBLE_SHARE: u64 = 100;
const GZIP_LEVEL: u32 = 2;

/// Writes the file whole or not at all; gzipped, unless its name ends in `.json`.
pub fn write(path: &Path, profile: &Profile) -> io::Result<()> {
    file::write(path, |out| {
        if path.extension().is_some_and(|extension| extension == "json") {
            return write_json(out, profile);
        }
        let mut gzip = GzEncoder::new(out, Compression::new(GZIP_LEVEL));
        write_json(&mut gzip, profile)?;
        gzip.try_finish()
    })
}

pub fn write_json(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let meta = &profile.meta;
    let start = fx::ReferenceTimestamp::from_millis_since_unix_epoch(meta.start_unix_ms);
    let mut file = fx::Profile::new(&meta.name, start, fx::SamplingInterval::from_nanos(meta.interval_ns));
    file.set_symbolicated(true);
    meta.recording.iter().for_each(|recording| file.set_os_name(&recording.os));
    let (tables, markers) = (Tables::new(&mut file, profile), Markers::new(&mut file, profile));
    let (mut rows, mut tracks) = (Vec::new(), Vec::new());
    for (process_start, process) in in_order(profile.processes.iter(), |process| process.start_ns) {
        let handle = file.add_process(&process.name, process.pid, process_start);
        file.set_process_end_time(handle, timestamp(process.end_ns));
        add_memory(&mut file, handle, process);
        let main = process.threads.first().map(|main| (timestamp(main.start_ns), main));
        let others = in_order(process.threads.iter().skip(1), |thread| thread.start_ns);
        for (index, (start, track)) in main.into_iter().chain(others).enumerate() {
            let thread = file.add_thread(handle, track.tid, start, index == 0);
            file.set_thread_name(thread, &track.name);
            file.set_thread_end_time(thread, timestamp(track.end_ns));
            rows.push(tables.add_samples(&mut file, thread, &track.samples));
            track.markers.iter().for_each(|marker| markers.add(&mut file, thread, marker));
            tracks.push((cpu_ns(profile, track), thread));
        }
    }
    open_on_busiest(&mut file, tracks);
    let mut out = BufWriter::with_capacity(64 << 10, out);
    serde_json::to_writer(&mut out, &columns::completed(&file, profile, &rows))?;
    out.into_inner().map(drop).map_err(io::IntoInnerError::into_error)
}

fn timestamp(ns: u64) -> fx::Timestamp {
    fx::Timestamp::from_nanos_since_reference(ns)
}

/// The crate sorts tracks by their starts. With ties a nanosecond apart, its order is known to be this one.
fn in_order<'a, T>(
    tracks: impl Iterator<Item = &'a T>,
    start_ns: impl Fn(&T) -> u64,
) -> Vec<(fx::Timestamp, &'a T)> {
    let mut tracks: Vec<_> = tracks.collect();
    tracks.sort_by_key(|track| start_ns(track));
    let mut earliest = 0;
    let with_start = |track| {
        earliest = start_ns(track).max(earliest) + 1;
        (timestamp(earliest - 1), track)
    };
    tracks.into_iter().map(with_start).collect()
}

fn cpu_ns(profile: &Profile, track: &ThreadTrack) -> u64 {
    let on_cpu = track.samples.iter().filter(|sample| !profile.is_off_cpu(sample.stack));
    on_cpu.map(|sample| sample.weight_ns).fold(0, u64::saturating_add)
}

/// Only one is selected, since the viewer drops the weights when it adds tracks up.
fn open_on_busiest(file: &mut fx::Profile, mut tracks: Vec<(u64, fx::ThreadHandle)>) {
    tracks.sort_by_key(|&(ns, _)| std::cmp::Reverse(ns));
    let Some(&(most_ns, busiest)) = tracks.first() else { return };
    let visible =
        tracks.iter().take(VISIBLE_TRACKS).take_while(|&&(ns, _)| ns >= most_ns / LEAST_VISIBLE_SHARE);
    visible.for_each(|&(_, thread)| file.add_initial_visible_thread(thread));
    file.add_initial_selected_thread(busiest);
}

fn add_memory(file: &mut fx::Profile, handle: fx::ProcessHandle, process: &ProcessTrack) {
    if process.memory.is_empty() {
        return;
    }
    let counter =
        file.add_counter(handle, "Resident memory", "Memory", "The resident set size of the process");
    let mut previous = 0.0;
    for sample in &process.memory {
        let bytes = sample.resident_bytes as f64;
        file.add_counter_sample(
            counter,
            timestamp(sample.time_ns),
            bytes - std::mem::replace(&mut previous, bytes),
            0,
        );
    }
}
