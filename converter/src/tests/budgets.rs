use super::*;
use crate::Budget;
use forkprof_profile::model::labels::TRUNCATED;

fn script(budget: Budget) -> Script {
    Script::new(Options { budget, ..Options::default() })
}

#[track_caller]
fn assert_note(profile: &Profile, part: &str) {
    let notes = &profile.meta.recording.as_ref().unwrap().notes;
    assert!(matches!(&notes[..], [note] if note.contains(part)), "{notes:?}");
}

#[test]
fn samples_are_merged_with_their_weights_and_their_place_in_time() {
    let mut script = script(Budget { samples: 100, ..Budget::default() });
    for index in 0..10_000 {
        script.tick(ROOT, &["main", if index >= 9000 { "late" } else { ["even", "odd"][index % 2] }]);
    }
    let profile = script.finish();
    let samples = &profile.processes[0].threads[0].samples;
    assert!((25..=100).contains(&samples.len()), "{}", samples.len());
    assert_eq!(
        ["even", "odd", "late"].map(|leaf| microseconds(&profile, "", leaf)),
        [4_500_000, 4_500_000, 1_000_000]
    );
    let mut late =
        samples.iter().filter(|sample| &*profile.function(profile.leaf(sample.stack)).name == "late");
    assert!(late.all(|sample| sample.time_ns > 9000 * MS));
    assert_note(&profile, "past 100 samples");
}

#[test]
fn markers_are_merged_with_their_counts_and_times() {
    let mut script = script(Budget { markers: 50, ..Budget::default() });
    for pid in 100..1100 {
        script.after(MS).start(pid, ROOT, "cc", Origin::Fork).tick(pid, &["parse"]).end(
            pid,
            MS,
            Ending::Exit,
        );
    }
    let profile = script.finish();
    assert!(process_markers(&profile).count() <= 51);
    let sum = |part: fn(&ProcessMarker) -> u64| process_markers(&profile).map(part).sum::<u64>();
    assert_eq!((sum(|run| run.count.into()), sum(|run| run.cpu_ns)), (1001, 1000 * MS));
    assert_eq!(sum(|marker| if marker.is_fork == Some(true) { marker.wall_ns } else { 0 }), 1000 * MS);
    assert_note(&profile, "past 50 processes");
}

/// For a second, the root marks `a` for 30 µs and then `b` for 70 µs, both within `round`. Meanwhile `tid`, which is
/// a thread of the root or a child, is sampled at seeded moments in a function that has the inner region's name.
fn rounds(budget: Budget, is_child: bool, name: impl Fn(&str, u64) -> String) -> Profile {
    let (mut script, mut random) = (script(budget), fastrand::Rng::with_seed(1));
    if is_child {
        script.start(11, ROOT, "child", Origin::Fork)
    } else {
        script.start_thread(ROOT, 11, "helper")
    };
    for round in 0..10_000 {
        let start = round * 100_000;
        if round % 10 == 0 {
            let offset = random.u64(..100_000);
            script.time = start + offset;
            script.sample(11, SampleKind::Tick, &[if offset < 30_000 { "a" } else { "b" }]);
        }
        for (kind, from, to) in [("a", 0, 30_000), ("b", 30_000, 100_000), ("round", 0, 100_000)] {
            let (span, name) = (start + from..start + to, name(kind, round).into());
            script.then(Event::Region { span, pid: Pid(ROOT), tid: Tid(ROOT), name });
        }
    }
    script.finish()
}

/// A region's number of spans and their milliseconds, and the leaves of the samples within them.
fn region(profile: &Profile, name: &str) -> (u64, u64, Vec<String>) {
    let (mut count, mut wall_ns, mut leaves) = (0, 0, Vec::new());
    for marker in profile.threads().flat_map(|thread| &thread.markers) {
        match &marker.kind {
            MarkerKind::Region(own) if own.starts_with(name) => {
                (count, wall_ns) = (count + 1, wall_ns + marker.end_ns - marker.start_ns);
                let samples = profile.threads().flat_map(|thread| &thread.samples);
                let within =
                    samples.filter(|sample| (marker.start_ns..marker.end_ns).contains(&sample.time_ns));
                leaves.extend(
                    within.map(|sample| profile.function(profile.leaf(sample.stack)).name.to_string()),
                );
            }
            MarkerKind::RegionCount(counted) if counted.name.starts_with(name) => {
                (count, wall_ns) = (count + counted.count, wall_ns + counted.wall_ns);
            }
            _ => {}
        }
    }
    (count, wall_ns / MS, leaves)
}

fn markers(profile: &Profile) -> usize {
    profile.threads().map(|thread| thread.markers.len()).sum()
}

#[test]
fn regions_keep_their_counts_their_wall_times_and_exactly_their_samples() {
    for is_child in [false, true] {
        let profile = rounds(Budget { markers: 500, ..Budget::default() }, is_child, |kind, _| kind.into());
        let samples = |leaf: &str| vec![leaf.to_owned(); microseconds(&profile, "", leaf) as usize / 1000];
        assert_eq!(region(&profile, "a"), (10_000, 300, samples("a")));
        assert_eq!(region(&profile, "b"), (10_000, 700, samples("b")));
        let (count, wall_ms, leaves) = region(&profile, "round");
        assert_eq!((count, wall_ms, leaves.len()), (10_000, 1000, 1000));
        assert!(markers(&profile) < 3000, "{}", markers(&profile));
        assert_note(&profile, "that held no sample were only counted");
    }
}

#[test]
fn regions_stay_bounded_and_counted_when_all_differ_and_too_many_hold_samples() {
    let budget = Budget { markers: 100, samples: 1100, ..Budget::default() };
    let profile = rounds(budget, false, |kind, round| format!("{kind} {round}"));
    assert!(markers(&profile) <= 1510, "{}", markers(&profile));
    let (count, wall_ms, _) = region(&profile, "");
    assert_eq!((count, wall_ms), (30_000, 2000));
    assert!(region(&profile, "b").2.iter().all(|leaf| leaf == "b"));
    let notes = profile.meta.recording.unwrap().notes.join("\n");
    assert!(notes.contains("too little CPU time") && notes.contains("[other regions]"), "{notes}");
}

#[test]
fn compilations_past_the_budget_are_left_out_and_cost_no_process_its_marker() {
    let mut script = script(Budget { markers: 10, ..Budget::default() });
    for pid in 100..105 {
        script.start(pid, ROOT, "node", Origin::Fork);
        for _ in 0..6 {
            script.then(Event::Compiled { time: script.time, pid: Pid(pid), name: "f".into() });
        }
        script.tick(pid, &["f"]).end(pid, MS, Ending::Exit);
    }
    let profile = script.finish();
    assert_eq!((process_markers(&profile).count(), markers(&profile)), (6, 16));
    assert_note(&profile, "the first 10 of 30 compilations");
}

#[test]
fn tracks_are_merged_but_a_busy_program_still_gets_its_own() {
    let mut script = script(Budget { tracks: 10, ..Budget::default() });
    for pid in 100..200 {
        script.start(pid, ROOT, &format!("test{pid}"), Origin::Fork).tick(pid, &["check"]).end(
            pid,
            MS,
            Ending::Exit,
        );
    }
    script.start(200, ROOT, "linker", Origin::Fork).after(500 * MS).end(200, 500 * MS, Ending::Exit);
    let profile = script.finish();
    assert_eq!(profile.threads().count(), 12);
    assert_eq!(
        [microseconds(&profile, "", "check"), microseconds(&profile, "linker", "")],
        [100_000, 500_000]
    );
    assert_note(&profile, "past 10 tracks");
}

#[test]
fn call_paths_past_the_budget_keep_their_leaves() {
    let mut script = script(Budget { stacks: 20, ..Budget::default() });
    for caller in 0..100 {
        script.tick(ROOT, &[&format!("caller{caller}"), "leaf"]);
    }
    let profile = script.finish();
    assert!(
        profile.stacks.len() <= 20 && profile.functions.iter().any(|function| &*function.name == TRUNCATED)
    );
    assert_eq!(microseconds(&profile, "", "leaf"), 100_000);
    assert_note(&profile, "past 20 call paths");
}

#[test]
fn waits_are_merged_with_their_time_and_a_long_one_stays_whole() {
    use forkprof_profile::model::WaitKind;
    let mut script = script(Budget { markers: 50, ..Budget::default() });
    for index in 0..1000 {
        let (kind, waited_ns) =
            if index == 500 { (WaitKind::Child, 9000 * MS) } else { (WaitKind::Pipe, 10 * MS) };
        let span = script.time..script.after(waited_ns).time;
        script
            .then(Event::Waited { span, tid: Tid(ROOT), kind, waited_ns, count: 1, stack: None })
            .after(10 * MS);
    }
    let profile = script.finish();
    let waits = &profile.processes[0].threads[0].waits;
    let time = |kind| waits.iter().filter(|wait| wait.kind == kind).map(|wait| wait.waited_ns).sum::<u64>();
    assert!(waits.len() <= 51, "{waits:?}");
    assert_eq!([WaitKind::Pipe, WaitKind::Child].map(time), [9990 * MS, 9000 * MS]);
    assert_note(&profile, "past 50 waits");
}
