use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::model::{Coverage, MarkerKind};

/// One small profile, laid out as the given format does.
fn file(format: u64) -> Value {
    let mut thread = json!({
        "name": "app", "processName": "app", "isMainThread": true, "pid": "7.1", "tid": 7,
        "stringArray": ["main", "work", "app.c", "app --fast", "round", "app"],
        "resourceTable": {"lib": [0]},
        "funcTable": {"name": [0, 1], "isJS": [false, false], "resource": [0, 0], "fileName": [null, 2]},
        "frameTable": {"func": [0, 1], "address": [16, -1], "line": [null, 12], "category": [0, 0]},
        "stackTable": {"frame": [0, 1], "prefix": [null, 0]},
        "samples": {"stack": [1, 0, 1], "timeDeltas": [1, 2, 2], "weight": null, "weightType": "samples"},
        "markers": {
            "name": [0, 4, 0], "startTime": [0, 1, 2], "endTime": [6, 4, null], "phase": [1, 1, 0],
            "data": [{"type": "Process", "command": 3, "pid": 7, "parent": 1, "cpu": 6}, {"type": "Region"}, null],
        },
    });
    let mut shared = json!({});
    let take = |from: &mut Value, key: &str| from.as_object_mut().unwrap().remove(key).unwrap();
    if format >= 56 {
        shared["stringArray"] = take(&mut thread, "stringArray");
    }
    if format >= 58 {
        take(&mut thread["funcTable"], "fileName");
        thread["funcTable"]["source"] = json!([null, 0]);
        shared["sources"] = json!({"filename": [2]});
    }
    if format >= 60 {
        for table in ["resourceTable", "funcTable", "frameTable", "stackTable"] {
            shared[table] = take(&mut thread, table);
        }
    }
    if format >= 66 {
        shared["stackTable"] = json!({"frame": [0, 1], "prefixOffset": [0, 1]});
    }
    if format >= 70 {
        shared["resourceTable"] = json!({});
        shared["frameTable"]["lib"] = json!([0, 0]);
    }
    if format >= 71 {
        shared["resourceTable"]["name"] = json!([5]);
        shared["frameTable"] = json!({
            "func": [0, 1], "flags": [2 | 4, 4 | 16], "address": [16, 0], "line": [0, 12], "category": [0, 0], "lib": [0, 0],
        });
    }
    if format >= 75 {
        shared["funcTable"] =
            json!({"name": [0, 1], "flags": [4, 4 | 8], "resource": [0, 0], "source": [0, 0]});
    }
    json!({
        "meta": {
            "preprocessedProfileVersion": format, "interval": 2, "product": "app", "categories": [{"name": "User"}],
            "markerSchema": [{"name": "Process", "fields": [{"key": "command", "format": "unique-string"}]}],
        },
        "libs": [{"name": "app", "path": "/bin/app", "codeId": "0aff"}], "shared": shared, "threads": [thread],
    })
}

fn read_json(file: &Value) -> Result<Profile> {
    read_bytes(file.to_string().as_bytes())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn refusal(format: u64, pointer: &str, value: Value) -> String {
    let mut file = file(format);
    *file.pointer_mut(pointer).unwrap() = value;
    read_json(&file).unwrap_err().to_string()
}

#[test]
fn every_format_gives_the_same_profile() {
    let profile = read_json(&file(55)).unwrap();
    let thread = &profile.processes[0].threads[0];
    let last = thread.samples[2];
    assert_eq!((last.time_ns, last.weight_ns, profile.processes[0].pid), (5_000_000, 2_000_000, 7));
    let names: Vec<_> = profile.frames_of(last.stack).map(|frame| &*profile.function(frame).name).collect();
    assert_eq!(names, ["work", "main"]);
    let leaf = profile.leaf(last.stack);
    assert_eq!((profile.function(leaf).file.as_deref(), leaf.line), (Some("app.c"), Some(12)));
    assert_eq!(profile.libraries[0].build_id, [0x0a, 0xff]);
    assert!(matches!(&thread.markers[0].kind, MarkerKind::Process(run) if &*run.command == "app --fast"));
    assert_eq!(thread.markers[1].kind, MarkerKind::Region("round".into()));
    for format in FORMATS {
        assert_eq!(read_json(&file(format)).unwrap(), profile, "format {format}");
    }
}

#[test]
fn a_file_cut_anywhere_is_refused_as_cut() {
    let plain = file(55).to_string().into_bytes();
    for bytes in [gzip(&plain), plain] {
        assert!(read_bytes(&bytes).is_ok());
        for length in 2..bytes.len() {
            let result = read_bytes(&bytes[..length]);
            assert!(matches!(result, Err(ReadCause::Cut)), "{length} bytes: {result:?}");
        }
    }
}

#[test]
fn refusals_name_the_cause() {
    assert!(refusal(70, "/meta/preprocessedProfileVersion", json!(76)).contains("76, is newer"));
    assert!(refusal(55, "/meta/preprocessedProfileVersion", json!(54)).contains("54, is older"));
    assert!(refusal(55, "/meta/preprocessedProfileVersion", json!("55")).contains("plain integer"));
    assert!(refusal(55, "/meta", json!({"version": 30})).contains("not a processed"));
    let ours = json!({"preprocessedProfileVersion": 55, "forkprof": {"version": 99, "samples": []}});
    assert!(refusal(55, "/meta", ours).contains("upgrade forkprof"));
    assert!(refusal(55, "/threads/0/stackTable/prefix/1", json!(1)).contains("before its caller"));
    assert!(refusal(66, "/shared/stackTable/prefixOffset/1", json!(2)).contains("before the table"));
    assert!(refusal(60, "/threads/0/samples/stack/0", json!(9)).contains("stackTable has no entry 9"));
    assert!(refusal(55, "/threads/0/samples/weightType", json!("bytes")).contains("not times"));
    assert!(refusal(55, "/threads/0/samples/weight", json!([1e300, 1, 1])).contains("decades"));
}

#[test]
fn a_column_of_another_length_is_refused_by_name() {
    let mut whole = file(55);
    whole["threads"][0]["samples"]["weight"] = json!([1, 1, 1]);
    whole["threads"][0]["samples"]["threadCPUDelta"] = json!([1, 1, 1]);
    whole["counters"] =
        json!([{"category": "Memory", "pid": "7.1", "samples": {"time": [1, 2], "count": [8, 8]}}]);
    let tables = ["samples", "markers", "stackTable", "frameTable", "funcTable"];
    let tables =
        tables.map(|name| format!("/threads/0/{name}")).into_iter().chain(["/counters/0/samples".into()]);
    let mut refusals = 0;
    for pointer in tables {
        let table = whole.pointer(&pointer).unwrap().as_object().unwrap();
        for (key, cells) in table.iter().filter_map(|(key, column)| Some((key, column.as_array()?))) {
            for (length, is_stated) in [(cells.len() - 1, false), (cells.len() + 1, false), (0, true)] {
                let mut file = whole.clone();
                let table = file.pointer_mut(&pointer).unwrap();
                table[key] = cells.iter().cycle().take(length).cloned().collect();
                table["length"] = is_stated.then_some(cells.len()).into();
                let message = read_json(&file).unwrap_err().to_string();
                let column = format!("{}.{key} has {length}", pointer.rsplit('/').next().unwrap());
                assert!(message.contains(&column), "{column}: {message}");
                refusals += 1;
            }
        }
    }
    assert_eq!(refusals, 3 * 21);
}

#[test]
fn a_byte_order_mark_and_utf16_change_nothing() {
    let mut file = file(55);
    file["meta"]["product"] = "naïve 𝄞".into();
    let marked = format!("\u{feff}{file:#}\n").replace('\n', "\r\n");
    let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [gzip(marked.as_bytes()), marked.into_bytes(), little, big] {
        assert_eq!(read_bytes(&bytes).unwrap(), read_json(&file).unwrap());
    }
}

/// Reads a gzip file of `start` and then `item` without end, and tells how many bytes that took.
fn read_endless(start: &str, item: &str) -> (ReadCause, usize) {
    let start = format!(r#"{{"meta": {{"preprocessedProfileVersion": 55, "interval": 1}}, {start}"#);
    let file = [gzip(start.as_bytes()), gzip(item.repeat(100_000).as_bytes()).repeat(1000)].concat();
    let mut rest = &file[..];
    (read_stream(&mut rest).unwrap_err(), file.len() - rest.len())
}

#[test]
fn a_small_file_that_stands_for_gigabytes_is_refused_early() {
    let (cause, bytes) = read_endless(r#""threads": ["#, r#"{"samples": {"stack": []}},"#);
    assert!(matches!(cause, ReadCause::TooManyThreads) && bytes < 100_000, "{cause} after {bytes} bytes");
    for (start, item) in [(r#""libs": ["#, "{},"), (r#""pages": "#, "[[[")] {
        let (cause, bytes) = read_endless(start, item);
        assert!(
            matches!(cause, ReadCause::OutOfProportion) && bytes < 100_000,
            "{cause} after {bytes} bytes"
        );
    }
}

#[test]
fn another_profilers_samples_without_cpu_are_blocked_time() {
    let mut file = file(55);
    file["threads"][0]["samples"]["threadCPUDelta"] = json!([0, 2000, 0]);
    let profile = read_json(&file).unwrap();
    let samples = &profile.processes[0].threads[0].samples;
    let blocked: Vec<bool> = samples.iter().map(|sample| profile.is_off_cpu(sample.stack)).collect();
    assert_eq!(blocked, [false, false, true]);
}

fn pointers(value: &Value, path: String, found: &mut Vec<String>) {
    match value {
        Value::Object(map) => {
            map.iter().for_each(|(key, item)| pointers(item, format!("{path}/{key}"), found))
        }
        Value::Array(list) => {
            list.iter().enumerate().for_each(|(i, item)| pointers(item, format!("{path}/{i}"), found))
        }
        _ => {}
    }
    found.push(path);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_refused_or_consistent(format in FORMATS, place: prop::sample::Index, damage in 0..8usize) {
        let mut file = file(format);
        let mut places = Vec::new();
        pointers(&file, String::new(), &mut places);
        let damages = json!([null, -1, 1, 5, 4294967295u32, 1e308, [], "x"]);
        *file.pointer_mut(place.get::<String>(&places)).unwrap() = damages[damage].clone();
        if let Ok(profile) = read_json(&file) {
            let self_ns = profile.self_ns_by_stack();
            prop_assert!(Coverage::of(&profile, &self_ns).cpu_ns <= self_ns.iter().sum());
            let mut libraries = profile.functions.iter().filter_map(|function| function.library);
            prop_assert!(libraries.all(|index| (index as usize) < profile.libraries.len()));
        }
    }
}
