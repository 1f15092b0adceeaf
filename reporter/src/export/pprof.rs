//! pprof's gzipped protocol buffer, `perftools.profiles.Profile`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use forkprof_profile::model::{self, FrameIndex};
use prost::Message;

use crate::names::Numbering;
use crate::select::Selection;
use crate::text::{Unit, plain};

pub fn write_pprof(selection: &Selection, out: impl Write) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&build(selection).encode_to_vec())?;
    gzip.finish().map(drop)
}

fn build(selection: &Selection) -> Profile {
    let profile = selection.profile;
    let mut strings = Numbering::default();
    let mut string = |text: &str| strings.number(plain(text).into_owned()) as i64;
    string("");

    let mut times = BTreeMap::new();
    for thread in &selection.threads {
        let names = (string(&thread.process.name), string(&thread.thread.name));
        for sample in &thread.samples {
            *times.entry((names, sample.stack)).or_insert(0) += sample.weight_ns;
        }
    }
    let (program_key, thread_key) = (string("program"), string("thread"));
    let counts = selection.unit();
    let value = |ns: u64| if counts.is_time() { ns } else { counts.whole_number(ns) } as i64;
    let mut locations = Numbering::default();
    let sample = |(((program, thread), stack), ns)| {
        let stacks = std::iter::successors(Some(stack), |&stack| profile.stacks[stack as usize].parent);
        let frames: Vec<FrameIndex> = stacks.map(|stack| profile.stacks[stack as usize].frame).collect();
        // One location is a called function with all that was inlined at that point.
        let calls = frames.split_inclusive(|&frame| profile.frames[frame as usize].inline_depth == 0);
        Sample {
            location_id: calls.map(|frames| locations.number(frames.to_vec()) as u64 + 1).collect(),
            value: vec![value(ns)],
            label: vec![Label { key: program_key, text: program }, Label { key: thread_key, text: thread }],
        }
    };
    let sample = times.into_iter().map(sample).collect();

    let (kind, unit) = match &counts {
        Unit::Events(counted) => (&*counted.event, "count"),
        _ => (selection.filter.time.name(), "nanoseconds"),
    };
    let unit = ValueType { kind: string(kind), unit: string(unit) };
    let function = |(id, function): (u64, &model::Function)| Function {
        id,
        name: string(&function.name),
        filename: string(function.file.as_deref().unwrap_or_default()),
    };
    let function = (1..).zip(&profile.functions).map(function).collect();
    // pprof takes the first mapping for the main binary, which a tree of processes does not have.
    let paths =
        std::iter::once(&profile.meta.name).chain(profile.libraries.iter().map(|library| &library.name));
    let mapping =
        (1..).zip(paths).map(|(id, path)| Mapping { id, filename: string(path), has_functions: true });
    let mapping = mapping.collect();
    Profile {
        sample_type: vec![unit],
        sample,
        mapping,
        location: (1..).zip(&locations.keys).map(|(id, frames)| location(profile, id, frames)).collect(),
        function,
        string_table: strings.keys,
        time_nanos: (profile.meta.start_unix_ms * 1e6) as i64,
        duration_nanos: profile.processes.iter().map(|process| process.end_ns).max().unwrap_or(0) as i64,
        period_type: Some(unit),
        period: value(profile.meta.interval_ns),
    }
}

fn location(profile: &model::Profile, id: u64, frames: &[FrameIndex]) -> Location {
    let frames = frames.iter().map(|&frame| &profile.frames[frame as usize]);
    let library = frames.clone().next_back().and_then(|frame| profile.function(frame).library);
    let line = |frame: &model::Frame| Line {
        function_id: u64::from(frame.function) + 1,
        line: frame.line.map_or(0, i64::from),
    };
    Location {
        id,
        mapping_id: library.map_or(1, |index| u64::from(index) + 2),
        line: frames.map(line).collect(),
    }
}

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    filename: i64,
    /// Keeps pprof from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}
