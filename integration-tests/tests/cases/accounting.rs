//! Every CPU millisecond is in the profile, under the right name.

use forkprof_integration_tests::{Lab, Profile, assert_near, has_kernel_access, skip};

/// The profile, and the milliseconds that the kernel charged to the same run.
fn record_charged(lab: &Lab, script: &str) -> (Profile, f64) {
    let profile = lab.record(&format!("bash -c '{script}; times >times'"));
    let ms = |time: &str| {
        let (minutes, seconds) = time.trim_end_matches('s').split_once('m').unwrap();
        60e3 * minutes.parse::<f64>().unwrap() + 1e3 * seconds.parse::<f64>().unwrap()
    };
    let charged = lab.read("times").split_whitespace().map(ms).sum();
    lab.ok("rm times");
    (profile, charged)
}

fn as_both_users(lab: &Lab, check: impl Fn()) {
    check();
    lab.drop_root();
    check();
}

#[test]
fn tasks_shorter_than_the_interval_get_their_time_and_their_stacks() {
    let lab = Lab::new();
    lab.cc("tasks", "");
    as_both_users(&lab, || {
        for kind in ["fork", "exec", "thread"] {
            // Not a loop that watches a clock, which alone would take no longer under a burst's interrupts.
            let (profile, charged) =
                record_charged(&lab, &format!("ROUNDS=1000000 ./tasks {kind} 2000 0 >spent"));
            let spent = lab.read("spent").lines().map(|ms| ms.parse::<f64>().unwrap()).sum();
            lab.ok("rm spent");
            profile.assert_ms(&[], charged, 0.05);
            profile.assert_ms(&["run", "job"], spent, 0.25);
            // The clocks also count time that a hypervisor stole, which can leave nothing unmeasured.
            let unmeasured = profile.json["meta"]["forkprof"]["unmeasuredMs"].as_f64().unwrap();
            let start_and_exit = profile
                .ms_where(|stack| stack.program == "tasks" && stack.frames == ["[process start and exit]"]);
            assert!(start_and_exit > 0.0 || unmeasured < 1.0, "{kind}: {}", profile.summary);
        }
    });
}

#[test]
fn the_total_is_what_the_kernel_charged_and_nearly_all_of_it_is_measured() {
    let lab = Lab::new();
    lab.cc("switches", "");
    lab.cc("tasks", "");
    as_both_users(&lab, || {
        let pipelines = "for i in {1..200}; do echo $i | sort | wc -l >/dev/null; done";
        // The switches must far outlast the first 100 ms, in which their records stand in for readings of /proc.
        for (script, least_measured) in
            [(pipelines, 0.75), ("./switches 200000", 0.75), ("./tasks thread 10 50 together", 0.97)]
        {
            let (profile, charged) = record_charged(&lab, script);
            profile.assert_ms(&[], charged, 0.05);
            // The total holds whatever the clocks missed, so only this can show that they miss little.
            let clocks =
                profile.markers_of("Process").into_iter().map(|marker| marker.data["cpu"].as_f64().unwrap());
            let measured: f64 = clocks.sum();
            assert!(measured > least_measured * charged, "{script}: {measured} of {charged} ms");
            let unmeasured = profile.json["meta"]["forkprof"]["unmeasuredMs"].as_f64().unwrap();
            assert_near("measured and unmeasured", measured + unmeasured, charged, 0.05);
        }
    });
}

#[test]
fn the_exit_of_a_large_process_is_charged_to_no_other() {
    let lab = Lab::new();
    lab.cc("large", "");
    let start_and_exit = |profile: &Profile, program: &str| {
        profile.ms_where(|stack| stack.program == program && stack.has(&["[process start and exit]"]))
    };
    let alone = lab.record("./large");
    assert!(
        start_and_exit(&alone, "large") > 15.0 && alone.ms(&["[unaccounted]"]) < 1.0,
        "{}",
        alone.summary
    );
    let beside = lab.record("sh -c './large; for i in $(seq 20); do /bin/true; done'");
    assert!(start_and_exit(&beside, "true") <= 20.0 * 0.241, "{}", beside.summary);
    assert!(beside.ms_where(|stack| stack.program == "[unaccounted]") > 10.0, "{}", beside.summary);
    assert!(beside.summary.contains("was measured on its threads"), "{}", beside.summary);
}

#[test]
fn switching_is_not_taken_for_starting_and_exiting() {
    let lab = Lab::new();
    lab.cc("switches", "");
    assert!(lab.record("./switches 50000").ms(&["[process start and exit]"]) < 10.0);
}

#[test]
fn programs_beside_a_storm_of_switches_keep_their_own_time() {
    let lab = Lab::new();
    lab.cc("switches", "");
    lab.cc("spend", "");
    // A subshell, since `time` counts every child of its shell that ends meanwhile.
    let copy =
        "(TIMEFORMAT=\"%U %S\"; time dd if=/dev/zero of=/dev/null bs=1M count=20000 status=none) 2>copy";
    as_both_users(&lab, || {
        let script = format!("./switches 200000 & {copy}; ./spend 200; wait");
        let (profile, charged) = record_charged(&lab, &script);
        let of = |program: &str| profile.ms_where(|stack| stack.program == program);
        let copying: f64 = lab.read("copy").split_whitespace().map(|time| time.parse::<f64>().unwrap()).sum();
        profile.assert_ms(&[], charged, 0.05);
        assert_near("dd", of("dd"), 1e3 * copying, 0.2);
        assert_near("spend", of("spend"), 200.0, 0.1);
        lab.ok("rm copy");
    });
}

#[test]
fn a_task_that_was_never_sampled_has_its_time_under_a_label() {
    let lab = Lab::new();
    lab.cc("spend", "");
    let profile = lab.record("--rate 1 ./spend 100");
    profile.assert_ms(&["[not sampled]"], 100.0, 0.2);
    assert_near("its marker", profile.markers_of("Process")[0].data["cpu"].as_f64().unwrap(), 100.0, 0.2);
}

#[test]
fn kernel_time_has_frames_for_root_and_a_label_for_others() {
    let lab = Lab::new();
    let copy = "dd if=/dev/zero of=/dev/null bs=1M count=5000 status=none";
    if has_kernel_access() {
        let profile = lab.record(copy);
        let in_read = profile
            .ms_where(|stack| stack.has(&["__libc_start_main", "vfs_read"]) && stack.category == "Kernel");
        assert!(in_read > 0.7 * profile.ms(&[]), "{}", profile.summary);
    }
    lab.drop_root();
    let (profile, charged) = record_charged(&lab, copy);
    if profile.json["meta"]["forkprof"]["kernelSampled"] == false
        || skip("a user who may not sample the kernel")
    {
        profile.assert_ms(&["[kernel]"], charged, 0.2);
        assert!(profile.summary.contains("leaves that time out"), "{}", profile.summary);
    }
}

#[test]
fn each_process_has_its_command_line_unless_arguments_are_left_out() {
    let lab = Lab::new();
    lab.cc("spend", "");
    let command = r#"env HIDDEN=hush-hush sh -c 'for i in $(seq 50); do ./spend 10 "case $i"; done'"#;
    let profile = lab.record(command);
    let has_case = |case: &u32| {
        profile.markers.iter().any(|marker| marker.data["command"] == format!("./spend 10 'case {case}'"))
    };
    assert!((1..=50).filter(has_case).count() >= 49);
    for marker in profile.markers_of("Process").iter().filter(|marker| marker.program == "spend") {
        let [cpu, wall] = ["cpu", "wall"].map(|key| marker.data[key].as_f64().unwrap());
        assert!(
            cpu > 9.0 && cpu <= wall + 0.01 && (wall - (marker.end_ms - marker.start_ms)).abs() < 0.01,
            "{marker:?}"
        );
    }
    let profile = lab.record(&format!("--no-args --keep-spool {command}"));
    for text in [profile.json.to_string(), lab.read("profile.json.gz.spool")] {
        assert!(text.contains("spend") && !text.contains("case ") && !text.contains("hush"));
    }
}

#[test]
fn a_setuid_exec_is_reported_and_its_time_counted() {
    if !nix::unistd::geteuid().is_root() && !skip("root, to make a setuid program") {
        return;
    }
    let lab = Lab::new();
    lab.cc("spend", "");
    lab.ok("chown 1 spend; chmod u+s spend");
    lab.drop_root();
    let profile = lab.record("sh -c './spend 200; :'");
    assert_eq!(profile.markers_of("Process")[1].data["setuid"], 1.0);
    assert_near(
        "unfollowed",
        profile.ms_where(|stack| stack.program == "spend" && stack.has(&["[not sampled]"])),
        200.0,
        0.1,
    );
    assert!(profile.summary.contains("1 setuid exec (spend)"), "{}", profile.summary);
}

#[test]
fn waiting_counts_only_when_asked_for_and_stays_apart() {
    let lab = Lab::new();
    lab.cc("resting", "");
    assert_eq!(lab.record("./resting").ms(&["[off-cpu]"]), 0.0);
    if has_kernel_access() {
        let waited = lab.record("--off-cpu ./resting").ms(&["main", "rest", "[off-cpu]"]);
        assert!(waited > 295.0, "{waited}");
    }
    lab.drop_root();
    let profile = lab.record("--off-cpu ./resting");
    let waited = profile.ms_where(|stack| stack.category == "Off-CPU");
    assert!(waited > 295.0, "{waited}");
    assert_near(
        "CPU time",
        lab.json("report --json")["cpu_ms"].as_f64().unwrap(),
        profile.ms(&[]) - waited,
        0.001,
    );
}

#[test]
fn memory_has_a_track_and_its_peak_a_field() {
    let lab = Lab::new();
    lab.cc("resting", "");
    lab.drop_root();
    let profile = lab.record("--memory ./resting");
    let changes = profile.json["counters"][0]["samples"]["count"].as_array().unwrap().iter();
    let levels: Vec<_> = changes
        .scan(0.0, |level, change| Some(*level + change.as_f64()?).inspect(|now| *level = *now))
        .collect();
    let mib = f64::from(1 << 20);
    assert_near("the track", levels.iter().copied().fold(0.0, f64::max) / mib, 65.0, 0.05);
    assert_near(
        "the peak",
        profile.markers_of("Process")[0].data["peakResident"].as_f64().unwrap() / mib,
        65.0,
        0.05,
    );
    assert_eq!(levels.last(), Some(&0.0));
}
