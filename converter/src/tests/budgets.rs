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
        script.start(pid, ROOT, "cc", Origin::Fork).tick(pid, &["parse"]).end(pid, MS, Ending::Exit);
    }
    let profile = script.finish();
    assert!(process_markers(&profile).count() <= 51);
    let sum = |part: fn(&ProcessMarker) -> u64| process_markers(&profile).map(part).sum::<u64>();
    assert_eq!((sum(|run| run.count.into()), sum(|run| run.cpu_ns)), (1001, 1000 * MS));
    assert_note(&profile, "past 50 markers");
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
