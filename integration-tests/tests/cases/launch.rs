//! The command behaves and exits as it does bare.

use forkprof_integration_tests::{Lab, has_namespaces};

#[test]
fn the_status_is_the_commands_and_the_profile_is_still_written() {
    let lab = Lab::new();
    lab.cc("spend", "");
    for (ending, status) in [("exit 3", 3), ("kill -SEGV $$", 139), ("kill -s RTMIN $$", 162)] {
        assert_eq!(lab.run(&format!("forkprof record -- bash -c './spend 50; {ending}'")).status, status);
        lab.profile().assert_ms(&["main", "work"], 50.0, 0.2);
    }
}

#[test]
fn a_command_that_cannot_start_leaves_the_earlier_profile_and_no_spool() {
    let lab = Lab::new();
    lab.write("profile.json.gz", "earlier");
    lab.fails("forkprof record -- ./absent", 127, "./absent");
    lab.fails("forkprof record -- ./profile.json.gz", 126, "cannot be run");
    assert_eq!((&*lab.ok("ls").stdout, &*lab.read("profile.json.gz")), ("profile.json.gz\n", "earlier"));
}

#[test]
fn the_command_inherits_everything_unchanged() {
    let lab = Lab::new();
    lab.write(
        "observe",
        "cat; ls /proc/self/fd; grep -E 'Sig(Blk|Ign)|Umask|Cpus_allowed:' /proc/self/status
         cat /proc/self/limits /proc/self/timerslack_ns; nice; chrt -p $$ | cut -d: -f2; env | grep -v ^_= | sort",
    );
    for setting in
        ["", "trap '' PIPE HUP CHLD XFSZ; ulimit -Sn 200 -Sl 64; umask 027; exec 7</dev/null 2>&-;"]
    {
        let observe =
            |wrapper| lab.ok(&format!("{setting} echo typed | nice -n 3 {wrapper} bash observe")).stdout;
        assert_eq!(observe("forkprof record --"), observe(""));
    }
}

#[test]
fn a_script_with_no_interpreter_line_runs_as_in_a_shell() {
    let lab = Lab::new();
    lab.write("bare", "echo ran");
    assert_eq!(lab.ok("chmod +x bare; forkprof record -q ./bare --help").stdout, "ran\n");
}

#[test]
fn quiet_says_nothing_and_the_summary_goes_to_stderr() {
    let lab = Lab::new();
    lab.cc("spend", "");
    assert_eq!(lab.ok("forkprof record -q -- ./spend 10").stderr, "");
    let finished = lab.ok("forkprof record --profile-name trial -- sh -c './spend 50; ./spend 50; :'");
    assert_eq!(finished.stdout, "");
    for part in
        ["trial: ", " wall, ", " CPU, 3 processes", "Program", "work", "has stacks", "Wrote profile.json.gz"]
    {
        assert!(finished.stderr.contains(part), "no {part:?} in {}", finished.stderr);
    }
}

#[test]
fn what_is_known_to_fail_fails_before_the_command_runs() {
    let lab = Lab::new();
    lab.drop_root();
    for (flags, status, naming) in [
        ("-o absent/p.json.gz", 125, "folder does not exist"),
        ("-o .", 125, "directory"),
        ("-o /proc/p.json.gz", 125, "--output"),
        ("--rate 0", 2, "--rate"),
        ("--rate 1000000", 2, "--rate"),
        ("--stack-size 1000k", 2, "64k"),
        ("--iteration-count 0", 2, "--iteration-count"),
        ("--duration -1", 2, "--duration"),
        ("--delay -1", 2, "--control"),
        ("--control fifo:absent", 2, "absent"),
        ("--control fd:55", 2, "55"),
        ("--symbol-dir absent", 2, "--symbol-dir"),
        ("--perf-maps /tmp/", 2, "another folder"),
        ("--perf-maps /proc/maps", 125, "--perf-maps"),
    ] {
        lab.fails(&format!("forkprof record {flags} -- touch ran"), status, naming);
        assert_eq!(lab.ok("ls").stdout, "", "{flags}");
    }
}

#[test]
fn the_first_failing_run_ends_the_series() {
    let lab = Lab::new();
    let second_fails = "sh -c 'echo >>runs; test $(wc -l <runs) != 2'";
    for (flag, status, statuses) in [("", 1, vec![0.0, 1.0]), ("--ignore-exit-code", 0, vec![0.0, 1.0, 0.0])]
    {
        let finished =
            lab.run(&format!("rm -f runs; forkprof record --iteration-count 3 {flag} -- {second_fails}"));
        let profile = lab.profile();
        let runs = profile.markers_of("Iteration");
        assert_eq!(runs.iter().map(|run| run.data["status"].as_f64().unwrap()).collect::<Vec<_>>(), statuses);
        assert_eq!(finished.status, status);
    }
}

#[test]
fn the_viewer_is_served_only_to_a_person_and_the_status_is_kept() {
    let lab = Lab::new();
    lab.cc("in_terminal", "");
    let screen = |setting: &str, flag: &str| {
        let record = format!("forkprof record --no-open {flag} -- sh -c 'exit 4'");
        let finished =
            lab.run(&format!("env -u CI -u WAYLAND_DISPLAY {setting} ./in_terminal from-url {record}"));
        assert_eq!(finished.status, 4, "{finished:?}");
        finished.stdout
    };
    assert!(screen("DISPLAY=:99", "").contains("from-url"));
    for (setting, flag) in [("DISPLAY=:99", "--save-only"), ("DISPLAY=", ""), ("DISPLAY=:99 CI=true", "")] {
        assert!(!screen(setting, flag).contains("from-url"), "{setting} {flag}");
    }
}

#[test]
fn a_daemon_is_left_running_unless_we_are_to_wait() {
    let lab = Lab::new();
    lab.cc("spend", "");
    lab.ok("mkfifo go; forkprof record -- sh -c '(read line <go; echo alive >go) &' && echo >go && grep alive go");
    let profile = lab.record("--wait-children -- sh -c '(sleep 0.2; setsid ./spend 100 &) &'");
    profile.assert_ms(&["main", "work"], 100.0, 0.2);
}

#[test]
fn children_from_before_the_recording_are_neither_awaited_nor_charged() {
    let lab = Lab::new();
    lab.cc("spend", "");
    lab.ok("sleep 1000 & ./spend 300 & exec forkprof record --wait-children -- sleep 1");
    assert!(lab.profile().ms(&[]) < 100.0);
}

#[test]
fn as_a_containers_first_process_the_recorder_reaps_orphans() {
    if has_namespaces() {
        let lab = Lab::new();
        lab.write(
            "command",
            "orphan=$(sleep 0.1 >/dev/null & echo $!); while kill -0 $orphan; do sleep 0.1; done",
        );
        lab.ok("unshare -Urpf --mount-proc forkprof record -- sh command");
    }
}

#[test]
fn the_command_can_unmount_a_folder_whose_programs_it_has_run() {
    if has_namespaces() {
        let lab = Lab::new();
        lab.write(
            "command",
            "mkdir mounted; mount --bind /usr/bin mounted; mounted/bash -c 'sleep 0.3; :'; umount mounted",
        );
        lab.ok("forkprof record -- unshare -Urm sh -e command");
    }
}

#[test]
fn the_summary_tells_a_failure_from_a_signal() {
    let lab = Lab::new();
    let summary = |flags: &str, script: &str| {
        lab.run(&format!("ulimit -c 0; forkprof record --profile-name it {flags} -- bash -c '{script}'"))
            .stderr
    };
    let [success, failure, crash] = [":", "exit 139", "kill -SEGV $$"].map(|script| summary("", script));
    assert!(!success.contains("failed") && !success.contains("killed"), "{success}");
    assert!(failure.contains("failed with status 139") && !failure.contains("SIGSEGV"), "{failure}");
    assert!(crash.contains("killed by SIGSEGV"), "{crash}");
    assert!(summary("", "kill -s RTMIN+2 $$").contains("killed by SIGRTMIN+2"));
    let series =
        summary("--iteration-count 3 --ignore-exit-code", "echo >>runs; exit $(($(wc -l <runs) % 3))");
    assert!(series.contains("3 runs; 2 failed with status 1 or 2"), "{series}");
}

#[test]
fn the_summary_names_the_children_that_were_left_running() {
    let lab = Lab::new();
    lab.write(
        "command",
        "for i in 1 2; do sleep $1 & until grep -q sleep /proc/$!/cmdline; do :; done; done",
    );
    let left = lab.record("sh command 100").summary;
    assert!(left.contains("2 child processes were still running when the recording ended (sleep)"), "{left}");
    assert!(!lab.record("--wait-children -- sh -c 'sleep 0.1 &'").summary.contains("still running"));
}
