use proptest::prelude::*;

use super::*;

#[test]
fn a_fork_that_only_starts_a_program_is_part_of_that_programs_marker() {
    let mut script = Script::new(Options::default());
    script.after(MS).start(11, ROOT, "make", Origin::Fork).tick(11, &["prepare"]).end(11, MS, Ending::Exec);
    script
        .start(11, ROOT, "cc", Origin::Exec)
        .then(Event::Arguments { pid: Pid(11), arguments: vec!["cc".into(), "a b.c".into()] });
    script.tick(11, &["parse"]).end(11, MS, Ending::Exit).end(ROOT, 0, Ending::Exit);
    let profile = script.finish();
    let markers: Vec<_> =
        process_markers(&profile).map(|run| (&*run.command, run.parent_pid, run.cpu_ns)).collect();
    assert_eq!(markers, [("make", 1, 0), ("cc 'a b.c'", ROOT, 2 * MS)]);
    assert_eq!([microseconds(&profile, "make", "prepare"), microseconds(&profile, "cc", "")], [1000, 1000]);
}

#[test]
fn a_fork_that_works_before_its_exec_is_a_process_of_its_own() {
    let mut script = Script::new(Options::default());
    script.start(11, ROOT, "make", Origin::Fork).after(50 * MS).end(11, 50 * MS, Ending::Exec).start(
        11,
        ROOT,
        "cc",
        Origin::Exec,
    );
    assert_eq!(process_markers(&script.finish()).filter(|run| run.pid == 11).count(), 2);
}

#[test]
fn a_command_line_that_is_read_late_reaches_the_forks_but_not_other_programs() {
    let mut script = Script::new(Options::default());
    script.start(11, ROOT, "make", Origin::Fork).start(12, 11, "make", Origin::Fork);
    script.start(13, ROOT, "make", Origin::Fork).end(13, 0, Ending::Exec).start(13, ROOT, "cc", Origin::Exec);
    script
        .then(Event::Arguments { pid: Pid(ROOT), arguments: vec!["make".into(), "all".into()] })
        .tick(ROOT, &["wait"]);
    let profile = script.finish();
    let commands: Vec<_> = process_markers(&profile).map(|run| &*run.command).collect();
    assert_eq!(commands, ["make all", "make all", "make all", "cc"]);
}

#[test]
fn a_marker_says_whether_its_process_was_only_a_fork() {
    let mut script = Script::new(Options::default());
    script.after(MS).start(11, ROOT, "make", Origin::Fork).after(50 * MS).end(11, 50 * MS, Ending::Exec);
    script.start(11, ROOT, "make", Origin::Exec).tick(11, &["again"]);
    let profile = script.finish();
    let markers: Vec<_> =
        process_markers(&profile).map(|marker| (marker.is_fork, marker.wall_ns / MS)).collect();
    assert_eq!(markers, [(Some(false), 52), (Some(true), 50), (Some(false), 1)]);
}

#[test]
fn workers_keep_the_names_that_they_chose_and_their_program() {
    let mut script = Script::new(Options::default());
    for (pid, name) in [(11, "web"), (12, "indexer"), (13, "web"), (14, "make")] {
        script.after(MS).start(pid, ROOT, "make", Origin::Fork);
        script.then(Event::ThreadNamed { tid: Tid(pid), name: name.into() });
        script.tick(pid, &["serve"]).end(pid, MS, Ending::Exit);
    }
    let profile = script.finish();
    let busy = profile.threads().filter(|thread| !thread.samples.is_empty());
    let samples: Vec<_> = busy.map(|thread| (&*thread.name, thread.samples.len())).collect();
    assert_eq!(samples, [("make", 1), ("web", 2), ("indexer", 1)]);
    assert_eq!(microseconds(&profile, "make", "serve"), 4000);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn there_are_as_many_tracks_as_tasks_alive_together(steps in prop::collection::vec(any::<Option<prop::sample::Index>>(), 0..80), as_threads: bool) {
        let mut script = Script::new(Options::default());
        let (mut alive, mut most) = (Vec::new(), 0);
        for (id, step) in (100..).zip(steps) {
            script.after(MS);
            match step.filter(|_| !alive.is_empty() && id % 3 != 0) {
                Some(which) => {
                    let id = alive.remove(which.index(alive.len()));
                    if as_threads { script.end_thread(id, MS) } else { script.end(id, MS, Ending::Exit) };
                }
                None => {
                    if as_threads { script.start_thread(ROOT, id, "job") } else { script.start(id, ROOT, "job", Origin::Fork) };
                    alive.push(id);
                }
            }
            most = most.max(alive.len());
        }
        script.tick(ROOT, &["wait"]);
        let profile = script.finish();
        prop_assert_eq!(profile.threads().count(), 1 + most);
        for thread in profile.threads() {
            prop_assert!(thread.markers.is_sorted_by(|earlier, later| earlier.end_ns <= later.start_ns));
        }
    }
}
