//! Writes a profile in format 55, which the viewer upgrades as it loads it.

mod markers;
mod meta;
mod tables;
mod workaround;

use std::io::{self, BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use fxprof_processed_profile as fx;

use crate::file;
use crate::model::{ProcessTrack, Profile, ThreadTrack};
use markers::Markers;
use tables::timestamp;
use workaround::{SampleWriter, in_file_order};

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

/// Writes plain JSON.
pub fn write_json(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let meta = &profile.meta;
    let start = fx::ReferenceTimestamp::from_millis_since_unix_epoch(meta.start_unix_ms);
    let mut file = fx::Profile::new(&meta.name, start, fx::SamplingInterval::from_nanos(meta.interval_ns));
    file.set_symbolicated(true);
    if let Some(recording) = &meta.recording {
        file.set_os_name(&recording.os);
    }
    let mut samples = SampleWriter::new(&mut file, profile);
    let markers = Markers::new(&mut file, profile);
    let mut tracks = Vec::new();
    for (process_start, process) in in_file_order(profile.processes.iter(), |process| process.start_ns) {
        let handle = file.add_process(&process.name, process.pid, process_start);
        file.set_process_end_time(handle, timestamp(process.end_ns));
        add_memory(&mut file, handle, process);
        let main = process.threads.first().map(|main| (timestamp(main.start_ns), main));
        let others = in_file_order(process.threads.iter().skip(1), |thread| thread.start_ns);
        for (index, (start, track)) in main.into_iter().chain(others).enumerate() {
            let thread = file.add_thread(handle, track.tid, start, index == 0);
            file.set_thread_name(thread, &track.name);
            file.set_thread_end_time(thread, timestamp(track.end_ns));
            let wait_stacks = samples.add_thread(&mut file, thread, track);
            for (wait, stack) in track.waits.iter().zip(wait_stacks) {
                markers.add_wait(&mut file, thread, wait, stack);
            }
            for marker in &track.markers {
                markers.add(&mut file, thread, marker);
            }
            tracks.push((cpu_ns(profile, track), thread));
        }
    }
    open_on_busiest(&mut file, tracks);
    let mut out = BufWriter::with_capacity(64 << 10, out);
    serde_json::to_writer(&mut out, &samples.corrected(&file, &meta::additions(profile)))?;
    out.into_inner().map(drop).map_err(io::IntoInnerError::into_error)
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
    for &(_, thread) in visible {
        file.add_initial_visible_thread(thread);
    }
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
