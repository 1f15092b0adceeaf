//! Reads a profile of format 55.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

pub struct Profile {
    pub json: Value,
    pub stacks: Vec<Stack>,
    pub markers: Vec<Marker>,
    /// What `record` printed, if it is known.
    pub summary: String,
}

/// The time that one track spent in one call path.
#[derive(Debug, Clone)]
pub struct Stack {
    pub program: String,
    pub thread: String,
    /// Root first.
    pub frames: Vec<String>,
    /// Of the leaf.
    pub category: String,
    /// Or events, in a profile of counts.
    pub ms: f64,
}

#[derive(Debug)]
pub struct Marker {
    pub program: String,
    /// Its index among the profile's threads.
    pub track: usize,
    pub name: String,
    pub start_ms: f64,
    pub end_ms: f64,
    /// With the text in place of each index of a string.
    pub data: Value,
}

impl Stack {
    /// Whether `names` stand in this order, with any frames between them.
    pub fn has(&self, names: &[&str]) -> bool {
        let mut rest = self.frames.iter();
        names.iter().all(|name| rest.any(|frame| frame == name))
    }
}

impl Profile {
    pub fn read(path: &Path) -> Self {
        let bytes = std::fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let json: Value = match bytes.starts_with(b"{") {
            true => serde_json::from_slice(&bytes).unwrap(),
            false => {
                serde_json::from_reader(std::io::BufReader::new(flate2::read::GzDecoder::new(&bytes[..])))
                    .unwrap()
            }
        };
        let threads = || list(&json["threads"]).iter();
        let weight_type =
            if json["meta"]["forkprof"]["counted"].is_null() { "tracing-ms" } else { "samples" };
        assert!(threads().all(|thread| thread["samples"]["weightType"] == weight_type));
        let stacks = threads().flat_map(|thread| stacks(thread, &json["meta"]["categories"])).collect();
        let markers = threads().enumerate().flat_map(|(track, thread)| markers(track, thread)).collect();
        Self { json, stacks, markers, summary: String::new() }
    }

    pub fn threads(&self) -> &[Value] {
        list(&self.json["threads"])
    }

    /// The time in stacks that hold `names` in order; with none, in all stacks.
    pub fn ms(&self, names: &[&str]) -> f64 {
        self.ms_where(|stack| stack.has(names))
    }

    pub fn ms_where(&self, holds: impl Fn(&Stack) -> bool) -> f64 {
        self.stacks.iter().filter(|stack| holds(stack)).map(|stack| stack.ms).sum()
    }

    #[track_caller]
    pub fn assert_ms(&self, names: &[&str], expected: f64, tolerance: f64) {
        crate::assert_near(
            &format!("{}\n{}", self.summary, names.join(" > ")),
            self.ms(names),
            expected,
            tolerance,
        );
    }

    /// The markers of one type, in order of start.
    pub fn markers_of(&self, kind: &str) -> Vec<&Marker> {
        let mut markers: Vec<_> = self.markers.iter().filter(|marker| marker.data["type"] == kind).collect();
        markers.sort_by(|a, b| a.start_ms.total_cmp(&b.start_ms));
        markers
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn at<'a>(table: &'a Value, index: &Value) -> &'a Value {
    &list(table)[index.as_u64().unwrap() as usize]
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn stacks(thread: &Value, categories: &Value) -> Vec<Stack> {
    let mut times = BTreeMap::<u64, f64>::new();
    for (stack, weight) in list(&thread["samples"]["stack"]).iter().zip(list(&thread["samples"]["weight"])) {
        *times.entry(stack.as_u64().unwrap()).or_default() += weight.as_f64().unwrap();
    }
    times.into_iter().map(|(leaf, ms)| stack(thread, categories, leaf, ms)).collect()
}

/// The waits that have stacks, each with its kind for a category.
pub fn waits_of(profile: &Profile) -> Vec<Stack> {
    let wait = |marker: &Marker| {
        let (leaf, ms) = (marker.data["cause"]["stack"].as_u64()?, marker.data["wall"].as_f64()?);
        let stack = stack(&profile.threads()[marker.track], &profile.json["meta"]["categories"], leaf, ms);
        Some(Stack { category: text(&marker.data["kind"]), ..stack })
    };
    profile.markers_of("Wait").into_iter().filter_map(wait).collect()
}

fn stack(thread: &Value, categories: &Value, leaf: u64, ms: f64) -> Stack {
    let (table, frames) = (&thread["stackTable"], &thread["frameTable"]);
    let name = |frame| {
        text(at(&thread["stringArray"], at(&thread["funcTable"]["name"], at(&frames["func"], frame))))
    };
    let path = std::iter::successors(Some(leaf), |&stack| table["prefix"][stack as usize].as_u64());
    let path: Vec<_> = path.map(|stack| &table["frame"][stack as usize]).collect();
    Stack {
        program: text(&thread["processName"]),
        thread: text(&thread["name"]),
        frames: path.iter().rev().map(|frame| name(frame)).collect(),
        category: text(&at(categories, at(&frames["category"], path[0]))["name"]),
        ms,
    }
}

fn markers(track: usize, thread: &Value) -> Vec<Marker> {
    let (table, strings) = (&thread["markers"], &thread["stringArray"]);
    let marker = |(row, data): (usize, &Value)| {
        let mut data = data.clone();
        for key in ["command", "function", "kind", "name"] {
            data.get_mut(key).into_iter().for_each(|index| *index = at(strings, index).clone());
        }
        Marker {
            program: text(&thread["processName"]),
            track,
            name: text(at(strings, &table["name"][row])),
            start_ms: table["startTime"][row].as_f64().unwrap(),
            end_ms: table["endTime"][row].as_f64().unwrap_or(0.0),
            data,
        }
    };
    list(&table["data"]).iter().enumerate().map(marker).collect()
}
