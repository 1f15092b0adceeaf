//! Choosing what is recorded: attaching, pausing and limiting.

use forkprof_integration_tests::{Lab, assert_near, skip, wait_until};
use nix::sys::signal::Signal;

#[test]
fn only_the_measured_parts_are_in_the_profile() {
    let lab = Lab::new();
    lab.cc("harness", "");
    lab.cc("spend", "");
    lab.ok("mkfifo control ack");
    for channel in ["fifo:control,ack", "fd:8,9 8<>control 9<>ack"] {
        let profile = lab.record(&format!("--delay -1 --control {channel} ./harness control ack ./spend"));
        profile.assert_ms(&["main", "measured"], 200.0, 0.15);
        profile.assert_ms(&["main", "work"], 100.0, 0.15);
        profile.assert_ms(&[], 300.0, 0.15);
        assert_eq!(profile.ms(&["unmeasured"]), 0.0);
    }
}

#[test]
fn neither_a_flood_of_commands_nor_unread_replies_stop_the_recorder() {
    let lab = Lab::new();
    lab.write("flood", "for i in {1..20000}; do echo enable; echo disable; done >&8");
    lab.ok("mkfifo control ack; forkprof record --control fd:8,9 8<>control 9<>ack -- bash flood");
}

#[test]
fn attaching_outlasts_a_hangup_under_nohup_and_sees_an_old_wait() {
    let lab = Lab::new();
    let waiting = lab.start("exec sleep 100");
    let mut recorder =
        lab.start(&format!("exec nohup forkprof record --off-cpu -d 1 --pid {}", waiting.pid()));
    wait_until("it has attached", || recorder.stderr().contains("recording"));
    recorder.signal(Signal::SIGHUP);
    assert_eq!(recorder.finish().status, 0);
    let waited = lab.profile().ms(&["[off-cpu]"]);
    assert!(waited > 800.0, "{waited}");
}

#[test]
fn delay_and_duration_end_the_sampling_and_not_the_command() {
    let lab = Lab::new();
    lab.cc("spend", "");
    let profile = lab.record("--delay 200 --duration 0.3 sh -c './spend 900; touch finished'");
    assert!(lab.path("finished").exists());
    assert!((30.0..450.0).contains(&profile.ms(&[])), "{}", profile.summary);
    profile.assert_ms(&["main", "work"], profile.ms(&[]), 0.1);
}

#[test]
fn attaching_follows_old_and_new_tasks_and_leaves_them_running() {
    let lab = Lab::new();
    lab.cc("server", "");
    lab.cc("spend", "");
    lab.drop_root();
    let mut tree = lab.start("mkfifo go; ./server & read line <go; ./spend 100; touch done; wait");
    wait_until("the server runs", || tree.stderr().contains("serving"));
    let mut recorder = lab.start(&format!("exec env --default-signal forkprof record --pid {}", tree.pid()));
    wait_until("it has attached", || recorder.stderr().contains("recording"));
    lab.ok("echo >go; until test -e done; do sleep 0.3; done");
    recorder.signal(Signal::SIGINT);
    assert_eq!(recorder.finish().status, 0);
    assert!(tree.is_alive());

    let profile = lab.profile();
    profile.assert_ms(&["main", "work"], 100.0, 0.2);
    let [old, new] = [["main", "old_work"], ["serve", "new_work"]].map(|names| profile.ms(&names));
    assert!(old > 20.0 && new > 20.0, "{old} and {new}");
    let server = profile.markers.iter().find(|marker| marker.data["command"] == "./server").unwrap();
    assert_near("the server", old + new, server.data["cpu"].as_f64().unwrap(), 0.15);
}

#[test]
fn attaching_to_a_storm_counts_nothing_twice() {
    let lab = Lab::new();
    lab.cc("tasks", "");
    let tree = lab.start("exec ./tasks exec 1000000 2");
    let (mut job_ms, mut all_ms) = (0.0, 0.0);
    for _ in 0..3 {
        let profile = lab.record(&format!("--pid {} --duration 0.5", tree.pid()));
        let processes = profile.markers_of("Process");
        let mut pids: Vec<_> =
            processes.iter().map(|marker| marker.data["pid"].as_f64().unwrap() as u32).collect();
        pids.sort_unstable();
        // One may have been found between its fork and its exec.
        assert!(
            pids.len() > 10 && pids.windows(2).filter(|pair| pair[0] == pair[1]).count() <= 1,
            "{pids:?}"
        );
        let run = profile.markers_of("Iteration")[0];
        assert!(profile.ms(&[]) < 1.1 * (run.end_ms - run.start_ms), "{}", profile.summary);
        job_ms += profile.ms(&["job"]);
        all_ms += profile.ms(&[]);
    }
    // The true share is near a half. It rests on about 50 bursts, so its standard deviation is 0.05.
    assert!(job_ms > 0.25 * all_ms, "{job_ms} of {all_ms}");
}

#[test]
fn attaching_ends_when_the_tree_does() {
    let lab = Lab::new();
    lab.ok("sleep 1 & forkprof record --pid $!");
    assert_eq!(lab.profile().markers_of("Process").last().unwrap().data["command"], "sleep 1");
}

#[test]
fn attaching_to_what_is_not_there_or_not_ours_is_refused() {
    let lab = Lab::new();
    lab.fails("forkprof record --pid 2147483647", 125, "no process 2147483647");
    lab.fails("forkprof record --pid $$ -- true", 2, "--pid");
    if nix::unistd::geteuid().is_root() || skip("root, to have another user's process") {
        let roots = lab.start("exec sleep 100");
        lab.drop_root();
        lab.fails(&format!("forkprof record --pid {}", roots.pid()), 125, "another user's");
    }
    assert_eq!(lab.ok("ls").stdout, "");
}

#[test]
fn all_of_perfs_commands_are_acknowledged_and_stop_is_final() {
    let lab = Lab::new();
    lab.cc("spend", "");
    lab.cc("spend", "-DNAME=late_work -o late");
    lab.write(
        "harness",
        "tell() { echo $1 >control; head -c5 ack | head -n1; }
         tell 'evlist -v'; tell snapshot; ./spend 100; tell stop; ./late 50; tell enable; ./late 50",
    );
    let replies =
        lab.ok("mkfifo control ack; forkprof record --control fifo:control,ack -- sh harness").stdout;
    assert_eq!(replies, "ack\n".repeat(4));
    lab.profile().assert_ms(&["main", "work"], 100.0, 0.2);
    assert_eq!(lab.profile().ms(&["late_work"]), 0.0);
}

#[test]
fn stop_ends_a_recording_that_has_attached() {
    let lab = Lab::new();
    lab.ok("mkfifo control; sleep 100 & echo stop >control & forkprof record --control fifo:control --pid $(jobs -p %1); kill %1");
}
