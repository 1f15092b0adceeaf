//! The markers' schemas and payloads.

use fxprof_processed_profile as fx;
use fxprof_processed_profile::MarkerFieldFormat as Format;

use super::tables::{timestamp, weight};
use crate::model::{Counted, Marker, MarkerKind, ProcessMarker, Profile, Wait, WaitKind};

pub struct Markers {
    counted: Option<Counted>,
    process: fx::MarkerTypeHandle,
    /// The fields of a process that only some profiles need, which cost bytes in each of thousands.
    optional: Vec<Reading>,
    thread: fx::MarkerTypeHandle,
    wait: fx::MarkerTypeHandle,
    path_step: fx::MarkerTypeHandle,
    iteration: fx::MarkerTypeHandle,
    region: fx::MarkerTypeHandle,
    region_count: fx::MarkerTypeHandle,
    compilation: fx::MarkerTypeHandle,
    loss: fx::MarkerTypeHandle,
    throttled: fx::MarkerTypeHandle,
}

/// A marker whose only text, if it has any, is its first field.
struct Payload {
    kind: fx::MarkerTypeHandle,
    name: fx::StringHandle,
    text: Option<fx::StringHandle>,
    numbers: Vec<f64>,
}

type Reading = fn(&ProcessMarker) -> f64;
type Field = (&'static str, &'static str, Format);

impl Markers {
    pub fn new(file: &mut fx::Profile, profile: &Profile) -> Self {
        let markers = || profile.threads().flat_map(|thread| &thread.markers);
        let any = |holds: fn(&ProcessMarker) -> bool| {
            markers().any(|marker| matches!(&marker.kind, MarkerKind::Process(process) if holds(process)))
        };
        let optional: [(bool, Field, Reading); 5] = [
            (
                any(|process| process.is_fork.is_some()),
                ("fork", "Forked without an exec", Format::Integer),
                |process| u8::from(process.is_fork == Some(true)).into(),
            ),
            (
                any(|process| process.parent_tid.is_some()),
                ("thread", "Started by thread", Format::Integer),
                |process| process.parent_tid.unwrap_or(process.parent_pid).into(),
            ),
            (
                any(|process| process.count > 1),
                ("count", "Processes merged here", Format::Integer),
                |process| process.count.into(),
            ),
            (
                any(|process| process.peak_resident_kib > 0),
                ("peakResident", "Peak resident memory", Format::Bytes),
                |process| f64::from(process.peak_resident_kib) * 1024.0,
            ),
            (
                any(|process| process.setuid),
                ("setuid", "Not followed after a setuid exec", Format::Integer),
                |process| u8::from(process.setuid).into(),
            ),
        ];
        let mut process = vec![
            ("command", "Command", Format::String),
            ("pid", "PID", Format::Integer),
            ("parent", "Parent PID", Format::Integer),
            match profile.counted() {
                Some(_) => ("events", "Sampled events", Format::Integer),
                None => ("cpu", "CPU time", Format::Duration),
            },
            ("wall", "Wall time", Format::Duration),
        ];
        let needed = optional.into_iter().filter(|(is_needed, ..)| *is_needed);
        let (fields, optional): (Vec<_>, _) = needed.map(|(_, field, value)| (field, value)).unzip();
        process.extend(fields);
        let iteration = [("number", "Run", Format::Integer), ("status", "Exit status", Format::Integer)];
        let thread = [
            ("tid", "TID", Format::Integer),
            ("pid", "PID", Format::Integer),
            ("thread", "Started by thread", Format::Integer),
        ];
        let wait = [
            ("kind", "Kind", Format::String),
            ("wall", "Time waited", Format::Duration),
            ("count", "Waits", Format::Integer),
        ];
        Self {
            counted: profile.counted().cloned(),
            thread: register(file, "Thread", "Thread {marker.data.tid}", &thread),
            wait: register(file, "Wait", "{marker.data.kind}: {marker.data.wall}", &wait),
            path_step: register(
                file,
                "CriticalPath",
                "{marker.data.name}",
                &[("name", "Held up by", Format::String)],
            ),
            process: register(file, "Process", "{marker.data.command}", &process),
            optional,
            iteration: register(file, "Iteration", "Run {marker.data.number}", &iteration),
            region: register(file, "Region", "{marker.name}", &[]),
            region_count: register(
                file,
                "RegionCount",
                "{marker.data.count} spans of {marker.name} that are not shown",
                &[("count", "Spans", Format::Integer), ("wall", "Their wall time", Format::Duration)],
            ),
            compilation: register(
                file,
                "Compilation",
                "{marker.data.function}",
                &[("function", "Function", Format::String)],
            ),
            loss: register(
                file,
                "Loss",
                "{marker.data.records} records lost",
                &[("records", "Records", Format::Integer)],
            ),
            throttled: register(file, "Throttled", "The kernel held sampling back", &[]),
        }
    }

    pub fn add(&self, file: &mut fx::Profile, thread: fx::ThreadHandle, marker: &Marker) {
        let (kind, name, text, numbers) = match &marker.kind {
            MarkerKind::Process(process) => {
                let weight = weight(self.counted.as_ref(), process.cpu_ns);
                let always = [process.pid.into(), process.parent_pid.into(), weight, ms(process.wall_ns)];
                let numbers = always.into_iter().chain(self.optional.iter().map(|value| value(process)));
                (self.process, "Process", Some(&process.command), numbers.collect())
            }
            MarkerKind::Thread(thread) => {
                let ids = [thread.tid, thread.pid, thread.parent_tid.unwrap_or(0)];
                (self.thread, "Thread", None, ids.map(f64::from).into())
            }
            MarkerKind::PathStep(name) => (self.path_step, "Critical path", Some(name), Vec::new()),
            MarkerKind::Run { number, exit_status } => {
                (self.iteration, "Iteration", None, vec![(*number).into(), (*exit_status).into()])
            }
            MarkerKind::Region(name) => (self.region, &**name, None, Vec::new()),
            MarkerKind::RegionCount(counted) => {
                (self.region_count, &*counted.name, None, vec![counted.count as f64, ms(counted.wall_ns)])
            }
            MarkerKind::Compilation(function) => {
                (self.compilation, "Compilation", Some(function), Vec::new())
            }
            MarkerKind::Loss { records } => (self.loss, "Lost records", None, vec![*records as f64]),
            MarkerKind::Throttled => (self.throttled, "Throttled", None, Vec::new()),
        };
        let payload = Payload {
            kind,
            name: file.intern_string(name),
            text: text.map(|text| file.intern_string(text)),
            numbers,
        };
        let timing = match marker.kind {
            MarkerKind::Compilation(_) if marker.start_ns == marker.end_ns => {
                fx::MarkerTiming::Instant(timestamp(marker.start_ns))
            }
            _ => fx::MarkerTiming::Interval(timestamp(marker.start_ns), timestamp(marker.end_ns)),
        };
        file.add_marker(thread, timing, payload);
    }

    pub fn add_wait(
        &self,
        file: &mut fx::Profile,
        thread: fx::ThreadHandle,
        wait: &Wait,
        stack: Option<fx::StackHandle>,
    ) {
        // The viewer gives each name a row of its own.
        let name = match wait {
            Wait { kind: WaitKind::Cpu, .. } => "Waits for a CPU",
            Wait { count: 2.., .. } => "Repeated waits",
            _ => "Wait",
        };
        let payload = Payload {
            kind: self.wait,
            name: file.intern_string(name),
            text: Some(file.intern_string(wait.kind.name())),
            numbers: vec![ms(wait.waited_ns), wait.count.into()],
        };
        let timing = fx::MarkerTiming::Interval(timestamp(wait.start_ns), timestamp(wait.end_ns));
        let marker = file.add_marker(thread, timing, payload);
        file.set_marker_stack(thread, marker, stack);
    }
}

fn ms(ns: u64) -> f64 {
    ns as f64 / 1e6
}

fn register(file: &mut fx::Profile, name: &str, label: &str, fields: &[Field]) -> fx::MarkerTypeHandle {
    let field = |(key, label, format): &Field| fx::RuntimeSchemaMarkerField {
        key: (*key).to_owned(),
        label: (*label).to_owned(),
        format: format.clone(),
        flags: if *format == Format::String {
            fx::MarkerFieldFlags::SEARCHABLE
        } else {
            fx::MarkerFieldFlags::empty()
        },
    };
    let mut locations = fx::MarkerLocations::MARKER_CHART | fx::MarkerLocations::MARKER_TABLE;
    locations.set(
        fx::MarkerLocations::TIMELINE_OVERVIEW,
        matches!(name, "Loss" | "Throttled" | "Region" | "CriticalPath"),
    );
    file.register_marker_type(fx::RuntimeSchemaMarkerSchema {
        type_name: name.to_owned(),
        description: None,
        locations,
        chart_label: Some(label.to_owned()),
        tooltip_label: Some(label.to_owned()),
        table_label: Some(label.to_owned()),
        fields: fields.iter().map(field).collect(),
        graphs: Vec::new(),
    })
}

impl fx::Marker for Payload {
    fn marker_type(&self, _: &mut fx::Profile) -> fx::MarkerTypeHandle {
        self.kind
    }

    fn name(&self, _: &mut fx::Profile) -> fx::StringHandle {
        self.name
    }

    fn category(&self, _: &mut fx::Profile) -> fx::CategoryHandle {
        fx::CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> fx::StringHandle {
        self.text.unwrap_or(self.name)
    }

    fn number_field_value(&self, field: u32) -> f64 {
        self.numbers[field as usize - usize::from(self.text.is_some())]
    }
}
