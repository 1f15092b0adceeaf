//! One test for each assumption about `fxprof-processed-profile`. They look at the JSON, as the viewer does.

use serde_json::{Value, json};

use crate::firefox::write_json;
use crate::model::*;

const MS: u64 = 1_000_000;

/// `main` calls `parse`, into which `scan` is inlined, and then a second `parse` from another file.
/// The first has two copies. The samples meet the frames in another order than the model's.
fn profile() -> Profile {
    let function = |name: &str, file: &str| Function {
        name: name.into(),
        library: Some(0),
        file: Some(file.into()),
        is_script: false,
    };
    let frame = |function, start, line, inline_depth| Frame {
        function,
        category: Category::User,
        address: Some(start + line),
        function_start: Some(start),
        line: Some(line),
        inline_depth,
    };
    let stack = |parent, frame| Stack { parent, frame };
    let sample = |ms, stack, weight_ns| Sample { time_ns: ms * MS, stack, weight_ns };
    let samples = vec![sample(1, 2, 250_000), sample(2, 3, 1_500_000), sample(2, 4, 750_000)];
    Profile {
        meta: Meta { interval_ns: MS, recording: Some(Recording::default()), ..Meta::default() },
        libraries: vec![Library { name: "app".into(), ..Library::default() }],
        functions: vec![
            function("parse", "b.c"),
            function("scan", "scan.h"),
            function("parse", "a.c"),
            function("main", "a.c"),
        ],
        frames: vec![
            frame(0, 0x3000, 31, 0),
            frame(1, 0x1200, 7, 1),
            frame(2, 0x1200, 21, 0),
            frame(3, 0x2000, 11, 0),
            frame(2, 0x1400, 22, 0),
        ],
        stacks: vec![
            stack(None, 3),
            stack(Some(0), 2),
            stack(Some(1), 1),
            stack(Some(0), 0),
            stack(Some(0), 4),
        ],
        processes: vec![ProcessTrack {
            threads: vec![ThreadTrack { samples, ..ThreadTrack::default() }],
            ..ProcessTrack::default()
        }],
    }
}

fn text(profile: &Profile) -> String {
    let mut bytes = Vec::new();
    write_json(&mut bytes, profile).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn file(profile: &Profile) -> Value {
    serde_json::from_str(&text(profile)).unwrap()
}

fn only_thread() -> Value {
    file(&profile())["threads"][0].take()
}

/// Looks each cell of a column up in a list.
fn through(column: &Value, list: &Value) -> Value {
    column.as_array().unwrap().iter().map(|cell| list[cell.as_u64().unwrap() as usize].clone()).collect()
}

#[test]
fn frames_get_their_rows_in_the_order_of_their_first_use() {
    let thread = only_thread();
    let frames = &thread["frameTable"];
    let names = through(&through(&frames["func"], &thread["funcTable"]["name"]), &thread["stringArray"]);
    assert_eq!(names, json!(["main", "parse", "scan", "parse", "parse"]));
    assert_eq!(frames["address"], json!([0x200b, 0x1215, 0x1207, 0x301f, 0x1416]));
    assert_eq!(frames["line"], json!([11, 21, 7, 31, 22]));
    assert_eq!(frames["inlineDepth"], json!([0, 0, 1, 0, 0]));
}

#[test]
fn symbols_get_their_rows_in_the_order_of_their_first_use() {
    let thread = only_thread();
    let of_frames = |key| through(&thread["frameTable"]["nativeSymbol"], &thread["nativeSymbols"][key]);
    let names = through(&of_frames("name"), &thread["stringArray"]);
    assert_eq!(names, json!(["main", "parse", "parse", "parse", "parse"]));
    assert_eq!(of_frames("address"), json!([0x2000, 0x1200, 0x1200, 0x3000, 0x1400]));
}

#[test]
fn samples_keep_their_order_and_are_not_merged() {
    let thread = only_thread();
    let leaves = through(&thread["samples"]["stack"], &thread["stackTable"]["frame"]);
    assert_eq!(through(&leaves, &thread["frameTable"]["line"]), json!([7, 31, 22]));
    assert_eq!(thread["samples"]["weight"], json!([0.25, 1.5, 0.75]));
}

#[test]
fn namesakes_in_two_files_are_two_functions_and_two_lines_are_one() {
    let thread = only_thread();
    let column = |key| through(&thread["funcTable"][key], &thread["stringArray"]);
    assert_eq!(column("name"), json!(["main", "parse", "scan", "parse"]));
    assert_eq!(column("fileName"), json!(["a.c", "a.c", "scan.h", "b.c"]));
}

#[test]
fn no_key_is_lost_or_written_twice_and_no_made_up_name_is_left() {
    let text = text(&profile());
    for key in ["funcTable", "stringArray", "fileName", "inlineDepth", "weight", "CPUName", "forkprof"] {
        assert_eq!(text.matches(&format!("\"{key}\":")).count(), 1, "{key}");
    }
    assert!(!text.contains("\\u0000"), "{text}");
}

#[test]
fn threads_are_written_in_the_order_of_their_starts() {
    // Ids and names run against the order of the starts, some of which are equal. A weight tells its thread.
    let thread = |tid: u32, start_ms: u64| ThreadTrack {
        name: format!("{tid}"),
        tid,
        start_ns: start_ms * MS,
        samples: vec![Sample { time_ns: 9 * MS, stack: 0, weight_ns: u64::from(tid) * MS }],
        ..ThreadTrack::default()
    };
    let process = |pid: u32, start_ms: u64| ProcessTrack {
        pid,
        start_ns: start_ms * MS,
        threads: vec![thread(pid, 7), thread(pid + 1, 6), thread(pid + 3, 5), thread(pid + 2, 5)],
        ..ProcessTrack::default()
    };
    let processes = vec![process(10, 2), process(30, 1), process(20, 1)];
    let file = file(&Profile { processes, ..profile() });
    let threads = file["threads"].as_array().unwrap();
    let tids: Vec<f64> =
        threads.iter().map(|thread| thread["tid"].as_str().unwrap().parse().unwrap()).collect();
    let weights: Vec<f64> =
        threads.iter().map(|thread| thread["samples"]["weight"][0].as_f64().unwrap()).collect();
    assert_eq!((tids.len(), tids), (12, weights));
}

#[test]
fn counts_are_written_as_counts_and_read_back() {
    let mut profile = profile();
    let counted = Counted { event: "page-faults".into(), ns_per_event: 1e4, follows_time: false };
    profile.meta.recording.as_mut().unwrap().counted = Some(counted);
    let samples = file(&profile)["threads"][0]["samples"].take();
    assert_eq!(
        (&samples["weight"], &samples["weightType"]),
        (&json!([25.0, 150.0, 75.0]), &json!("samples"))
    );
    assert!(samples.get("threadCPUDelta").is_none());
    let read = crate::firefox::read_bytes(text(&profile).as_bytes()).unwrap();
    let places = |profile: &Profile| {
        let place = |sample: &Sample| {
            let Frame { address, function_start, .. } = *profile.leaf(sample.stack);
            (sample.weight_ns, address, function_start)
        };
        Vec::from_iter(profile.processes[0].threads[0].samples.iter().map(place))
    };
    assert_eq!((places(&read), read.counted()), (places(&profile), profile.counted()));
}
