use forkprof_recorder::event::{Reason, Stage};

use super::*;
use forkprof_profile::model::labels::{KERNEL, LOST, NOT_SAMPLED, START_AND_EXIT, UNACCOUNTED};

/// Forks of 400 µs, of which every `period`th runs within a burst and has `samples` in `job`.
fn storm(script: &mut Script, forks: u32, period: u32, samples: u32) {
    for pid in 100..100 + forks {
        script.start(pid, ROOT, "job", Origin::Fork).after(MS);
        let in_burst_ns = if pid % period == 0 { 400_000 } else { 0 };
        for _ in (0..samples).filter(|_| in_burst_ns > 0) {
            script.sample(pid, SampleKind::StageBurst(0), &["job"]);
        }
        let stage = Stage { cpu_ns: 400_000, in_burst_ns, due_ns: in_burst_ns * 7 / 8 };
        script.then(Event::Youth { tid: Tid(pid), stages: vec![stage] });
        script.end(pid, 400_000, Ending::Exit);
    }
}

#[test]
fn bursts_stand_for_all_short_tasks_but_not_for_time_that_they_did_not_see() {
    let mut script = Script::new(Options::default());
    storm(&mut script, 100, 10, 2);
    let profile = script.finish();
    assert_eq!(
        ["job", KERNEL, NOT_SAMPLED].map(|leaf| microseconds(&profile, "job", leaf)),
        [20_000, 15_000, 5000]
    );
}

#[test]
fn too_few_bursts_stand_for_nothing() {
    let mut script = Script::new(Options::default());
    storm(&mut script, 100, 50, 4);
    let profile = script.finish();
    assert_eq!(["job", NOT_SAMPLED].map(|leaf| microseconds(&profile, "job", leaf)), [0, 40_000]);
}

/// Forks of 6.5 ms, of which every tenth starts within a burst. `code` tells a fork's function at an age in µs.
fn long_forks(code: impl Fn(u32, u64) -> String) -> Profile {
    let mut script = Script::new(Options::default());
    for pid in 100..300 {
        let is_in_burst = pid % 10 == 0;
        script.start(pid, ROOT, "job", Origin::Fork);
        for age in (100..=6500).step_by(100) {
            let stage = [500, 1500].iter().position(|&end| age <= end).map(|stage| stage as u8);
            script.after(MS / 10);
            if let Some(stage) = stage.filter(|_| is_in_burst) {
                script.sample(pid, SampleKind::StageBurst(stage), &[&code(pid, age)]);
            }
            if age % 1000 == 0 {
                script.sample(pid, stage.map_or(SampleKind::Tick, SampleKind::StageTick), &[&code(pid, age)]);
            }
        }
        let stage = |cpu_ns| {
            let in_burst_ns = if is_in_burst { cpu_ns } else { 0 };
            Stage { cpu_ns, in_burst_ns, due_ns: in_burst_ns }
        };
        script.then(Event::Youth { tid: Tid(pid), stages: vec![stage(MS / 2), stage(MS)] });
        script.end(pid, 6_500_000, Ending::Exit);
    }
    script.finish()
}

#[test]
fn code_that_runs_before_or_between_the_first_ticks_gets_its_time() {
    let profile = long_forks(|_, age| match age {
        ..=400 => "first".into(),
        1100..=1300 => "between".into(),
        _ => "work".into(),
    });
    let times = ["first", "between", "work", ""].map(|leaf| microseconds(&profile, "job", leaf));
    assert_eq!(times, [80_000, 60_000, 1_160_000, 1_300_000]);
}

#[test]
fn tasks_that_each_do_something_else_keep_their_own_ticks() {
    let profile = long_forks(|pid, _| format!("test{pid}"));
    let times = ["test100", "test101", NOT_SAMPLED].map(|leaf| microseconds(&profile, "job", leaf));
    assert_eq!(times, [6000, 6000, 100_000]);
}

#[test]
fn bursts_that_differ_from_the_ticks_only_by_chance_do_not_overrule_them() {
    // The bursts meet `often` in 14 of their 20 tasks, though half of all tasks run it.
    let profile = long_forks(|pid, age| match (age, pid % 10 == 0) {
        (..=500, _) => "start".into(),
        (_, true) => if pid < 240 { "often" } else { "seldom" }.into(),
        (_, false) => if pid < 196 { "often" } else { "seldom" }.into(),
    });
    assert_eq!(["often", "seldom"].map(|leaf| microseconds(&profile, "job", leaf)), [600_000; 2]);
}

#[test]
fn an_old_spools_early_time_is_one_stage() {
    let mut script = Script::new(Options::default());
    script.sample(ROOT, SampleKind::Burst, &["start"]).after(MS).sample(
        ROOT,
        SampleKind::EarlyTick,
        &["work"],
    );
    (0..6).for_each(|_| _ = script.tick(ROOT, &["work"]));
    script.then(Event::EarlyTime { time: script.time, tid: Tid(ROOT), cpu_ns: 3 * MS, in_burst_ns: MS });
    script.end(ROOT, 9_300_000, Ending::Exit);
    let profile = script.finish();
    assert_eq!(["start", "work", NOT_SAMPLED].map(|leaf| microseconds(&profile, "", leaf)), [0, 7000, 2300]);
}

#[test]
fn a_tick_from_a_siblings_timer_replaces_the_siblings_label() {
    let mut script = Script::new(Options::default());
    script.start_thread(ROOT, 11, "worker").tick(11, &["work"]).end_thread(11, MS / 4).end(
        ROOT,
        MS,
        Ending::Exit,
    );
    let profile = script.finish();
    assert_eq!(["work", ""].map(|leaf| microseconds(&profile, "", leaf)), [1000, 1250]);
}

#[test]
fn start_and_exit_time_is_shared_by_process_count_within_each_run() {
    let mut script = Script::new(Options::default());
    for pid in [11, 12, 13] {
        script.start(pid, ROOT, "cc", Origin::Fork).tick(pid, &["parse"]).end(pid, MS, Ending::Exit);
    }
    script
        .end(ROOT, 0, Ending::Exit)
        .end_run(3 * MS + 800_000)
        .after(MS)
        .launch()
        .end(ROOT, 0, Ending::Exit)
        .end_run(50_000);
    let profile = script.finish();
    assert_eq!(["cc", "make"].map(|program| microseconds(&profile, program, START_AND_EXIT)), [600, 250]);
}

#[test]
fn what_is_not_plausible_for_any_process_is_put_on_no_program() {
    let mut script = Script::new(Options::default());
    for pid in [11, 12, 13] {
        script.start(pid, ROOT, "true", Origin::Fork).after(MS).end(pid, 0, Ending::Exit);
    }
    script.end(ROOT, 0, Ending::Exit).after(200 * MS).end_run(100 * MS);
    let profile = script.finish();
    assert_eq!(
        ["true", "make", UNACCOUNTED].map(|program| microseconds(&profile, program, "")),
        [720, 240, 99_040]
    );
    assert_eq!(microseconds(&profile, UNACCOUNTED, UNACCOUNTED), 99_040);
    assert_eq!(profile.meta.recording.unwrap().unmeasured_ms, Some(100.0));
}

#[test]
fn a_lone_process_gets_it_all_but_for_its_exit_only_what_that_can_have_taken() {
    let mut script = Script::new(Options::default());
    script.end(ROOT, 0, Ending::Exit).after(30 * MS).end_run(100 * MS);
    let profile = script.finish();
    assert_eq!(
        [START_AND_EXIT, NOT_SAMPLED].map(|leaf| microseconds(&profile, "make", leaf)),
        [30_240, 69_760]
    );
}

#[test]
fn lost_records_that_were_no_samples_are_not_counted_as_such() {
    let mut script = Script::new(Options::default());
    (0..97).for_each(|_| _ = script.tick(ROOT, &["work"]));
    script.after(3 * MS).then(Event::Lost { span: 97 * MS..100 * MS, records: 5000 });
    script.then(Event::Unsampled { time: script.time, tid: Tid(ROOT), cpu_ns: 3 * MS, reason: Reason::Lost });
    script.end(ROOT, 100 * MS, Ending::Exit).end_run(100 * MS);
    let recording = script.finish().meta.recording.unwrap();
    assert_eq!(
        (recording.lost_samples, recording.lost_share(), recording.losses[0].records),
        (3, 0.03, 5000)
    );
}

#[test]
fn an_orphans_time_is_counted_once_whether_or_not_the_kernel_charged_it() {
    for charged_ns in [MS + 300_000, 10 * MS + 300_000] {
        let mut script = Script::new(Options::default());
        script.start(11, ROOT, "sh", Origin::Fork).start(12, 11, "orphan", Origin::Fork).end(
            11,
            0,
            Ending::Exit,
        );
        script.after(9 * MS).end(12, 9 * MS, Ending::Exit).end(ROOT, MS, Ending::Exit).end_run(charged_ns);
        assert_eq!(microseconds(&script.finish(), "", ""), 10_300);
    }
}

#[test]
fn a_large_gap_goes_to_the_loss_that_explains_it() {
    let mut script = Script::new(Options::default());
    script.after(500 * MS).then(Event::Lost { span: MS..400 * MS, records: 400 });
    script.then(Event::Unsampled {
        time: script.time,
        tid: Tid(ROOT),
        cpu_ns: 100 * MS,
        reason: Reason::Lost,
    });
    script.end(ROOT, 100 * MS, Ending::Exit).end_run(400 * MS);
    let profile = script.finish();
    assert_eq!([LOST, ""].map(|leaf| microseconds(&profile, "", leaf)), [399_760, 400_000]);
    assert_eq!(profile.meta.recording.unwrap().lost_samples, 400);
}

#[test]
fn a_recording_that_breaks_off_keeps_its_samples() {
    let mut script = Script::new(Options::default());
    script.tick(ROOT, &["work"]).sample(ROOT, SampleKind::EarlyTick, &["work"]).sample(
        ROOT,
        SampleKind::Burst,
        &["work"],
    );
    let profile = script.finish();
    assert_eq!((microseconds(&profile, "make", "work"), process_markers(&profile).count()), (2000, 1));
}

#[test]
fn time_without_a_stack_comes_in_samples_of_about_one_interval() {
    let mut script = Script::new(Options::default());
    storm(&mut script, 100, 1000, 0);
    script.after(30 * MS).end(ROOT, 30 * MS, Ending::Exit);
    let profile = script.finish();
    let counts = profile
        .threads()
        .map(|thread| (thread.samples.len(), thread.samples.is_sorted_by_key(|sample| sample.time_ns)));
    let counts: Vec<_> = counts.collect();
    assert!(matches!(counts[..], [(36..=44, true), (30, true)]), "{counts:?}");
}

#[test]
fn a_loss_that_is_told_after_its_run_still_explains_the_gap() {
    let mut script = Script::new(Options::default());
    script.after(500 * MS).end(ROOT, 0, Ending::Exit).end_run(500 * MS);
    script.after(MS).then(Event::Lost { span: MS..501 * MS, records: 400 });
    assert_eq!(microseconds(&script.finish(), UNACCOUNTED, LOST), 499_760);
}
