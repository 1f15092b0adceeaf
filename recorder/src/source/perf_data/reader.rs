//! Puts a file's records in order, in bounded memory, and yields the tracker's events.

use std::io::{Read, Seek};

use super::counters::Counter;
use super::header::Header;
use super::intake::Intake;
use super::replay::{Replay, State};
use super::stream::{Item, Stream};
use super::weight::Scale;
use super::{Options, PerfDataError};
use crate::event::{Event, Setup};
use crate::kernel::machine;
use crate::record::{Body, Record};
use crate::tracker::{Tracker, TrackerOptions};

/// Past either of these, the older records go on without waiting for perf's word that they may.
const MAX_BYTES_HELD: usize = 256 << 20;
const MAX_RECORDS_HELD: usize = 1 << 20;
/// This many samples are looked at before the first is weighed.
const FIRST_SAMPLES: usize = 1000;

/// Yields events in batches, the first of which starts with [`Event::Start`].
pub struct PerfDataReader<R> {
    source: Source<R>,
    /// `None` once the last events have been made.
    replay: Option<Replay>,
    first: Option<Vec<Event>>,
    is_unfinished: bool,
}

struct Source<R> {
    stream: Stream<R>,
    intake: Intake,
    /// The newest time at the end of the last round. Every ring has been emptied again since the one before.
    last_round: u64,
    watermark: u64,
    has_ended: bool,
}

impl<R: Read + Seek> PerfDataReader<R> {
    /// `file` may be a pipe, whose seeks fail.
    pub fn new(mut file: R, options: Options) -> Result<Self, PerfDataError> {
        let Header { counters, facts, data_size, is_unfinished } = Header::read(&mut file)?;
        let mut stream = Stream::new(file, data_size);
        let mut intake = Intake::new(counters, facts, &options);
        // In pipe mode the header goes on as records, up to the first that the kernel could have written.
        let first_record = stream.by_ref().find_map(|item| match item {
            Item::Record(entry) if !intake.take_description(&entry) => Some(entry),
            _ => None,
        });
        if intake.counters.iter().next().is_none() && !stream.was_whole() {
            return Err(PerfDataError::Header);
        }
        let counter = intake.choose(options.event.as_deref())?;
        log::info!("importing the samples of the event {:?}", counter.name);
        if let Some(entry) = &first_record {
            intake.take(entry);
        }

        let mut source = Source { stream, intake, last_round: 0, watermark: 0, has_ended: false };
        let first = source.first_records();
        let (setup, mut replay) = source.begin(&counter, &first, options);
        first.into_iter().for_each(|record| replay.apply(record));
        let counts = replay.scale.counted.clone().map(Event::Counts);
        let first = [Event::Start(Box::new(setup))].into_iter().chain(counts).chain(replay.flush()).collect();
        Ok(Self { source, replay: Some(replay), first: Some(first), is_unfinished })
    }
}

impl<R: Read> Source<R> {
    fn is_full(&self) -> bool {
        self.stream.bytes_held() > MAX_BYTES_HELD || self.intake.held > MAX_RECORDS_HELD
    }

    /// Reads until more records are known to be in order, and gives them.
    fn release(&mut self) -> Vec<Record> {
        let watermark = loop {
            if self.is_full() && self.intake.held > 0 {
                break self.watermark + (self.intake.newest - self.watermark).div_ceil(2);
            }
            match self.stream.next() {
                Some(Item::Record(entry)) => self.intake.take(&entry),
                Some(Item::Round) => break std::mem::replace(&mut self.last_round, self.intake.newest),
                None => {
                    self.has_ended = true;
                    break u64::MAX;
                }
            }
        };
        self.watermark = watermark.clamp(self.watermark, self.intake.newest);
        self.intake.release(watermark)
    }

    fn first_records(&mut self) -> Vec<Record> {
        let (mut first, mut samples) = (Vec::new(), 0);
        while samples < FIRST_SAMPLES && first.len() < MAX_RECORDS_HELD && !self.has_ended && !self.is_full()
        {
            let records = self.release();
            samples += records.iter().filter(|record| matches!(record.body, Body::Sample(_))).count();
            first.extend(records);
        }
        first
    }

    fn begin(&self, counter: &Counter, first: &[Record], options: Options) -> (Setup, Replay) {
        let Intake { facts, kernel, files, .. } = &self.intake;
        let scale = Scale::of(counter, first);
        let start_time = first.iter().map(|record| record.time).find(|&time| time > 0);
        let start_time = start_time.unwrap_or(self.watermark);
        let launched = first.iter().find_map(|record| match &record.body {
            Body::Exec { name, .. } if !self.intake.is_system_wide => Some(name.to_string()),
            _ => None,
        });
        let names_kernel = counter.samples_kernel && kernel.is_running(facts);
        let setup = Setup {
            name: facts.program.clone().or(launched).unwrap_or(options.name),
            source: "perf.data".into(),
            start_time,
            start_unix_ns: facts
                .latest_unix(start_time, files.written_unix)
                .unwrap_or_else(|| crate::kernel::time::to_unix(crate::kernel::time::now()) as u64),
            interval_ns: scale.interval_ns(counter.pace),
            kernel_sampled: counter.samples_kernel,
            os: format!("Linux {} {}", facts.os_release, facts.arch).trim_end().into(),
            cpu_model: facts.cpu_model.clone(),
            cpu_count: facts.cpu_count,
            boot_id: if names_kernel { machine::boot_id() } else { String::new() },
            ..Setup::default()
        };
        let tracker = Tracker::new(TrackerOptions {
            event_options: options.event_options,
            interval_ns: setup.interval_ns,
            kernel_sampled: setup.kernel_sampled,
            ..TrackerOptions::default()
        });
        let replay = Replay {
            tracker,
            scale,
            is_system_wide: self.intake.is_system_wide,
            stale_kernel: names_kernel.then(|| kernel.moved_modules()),
            now: start_time,
            state: State::default(),
        };
        (setup, replay)
    }
}

impl<R: Read> Iterator for PerfDataReader<R> {
    type Item = Vec<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.first.is_some() {
            return self.first.take();
        }
        while !self.source.has_ended {
            let replay = self.replay.as_mut()?;
            self.source.release().into_iter().for_each(|record| replay.apply(record));
            let events = replay.flush();
            if !events.is_empty() {
                return Some(events);
            }
        }
        let mut events = self.replay.take()?.finish();
        let cut = (self.is_unfinished || !self.source.stream.was_whole()).then(|| {
            "the file is cut short or damaged; the profile holds what came before that point".into()
        });
        events.extend(cut.into_iter().chain(self.source.intake.notes()).map(Event::Note));
        Some(events)
    }
}
