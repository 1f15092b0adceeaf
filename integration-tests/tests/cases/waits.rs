//! Waits get their kinds and stacks in a default recording, with no root.

use forkprof_integration_tests::{Lab, assert_near, assert_self_ms, has, row, waits_of};

const KINDS: [&str; 6] = ["sleep", "child", "lock", "pipe", "socket", "timeout"];

#[test]
fn each_kind_of_wait_has_its_callers_with_and_without_frame_pointers() {
    let lab = Lab::new();
    for flags in ["", "-O0 -fno-omit-frame-pointer", "-fno-omit-frame-pointer -static"] {
        lab.ok("rm -f waits");
        lab.cc("waits", flags);
        lab.drop_root();
        let profile = lab.record("-- ./waits kinds");
        let waits = waits_of(&profile);
        for kind in KINDS {
            let calls = ["_start", "main", &format!("in_{kind}")];
            let own = waits.iter().filter(|wait| wait.category == kind && wait.has(&calls));
            assert_near(
                &format!("{kind} with {flags}: {waits:#?}"),
                own.map(|wait| wait.ms).sum(),
                150.0,
                0.3,
            );
        }
        assert!(profile.ms(&[]) < 100.0, "the samples hold CPU time alone");
    }
}

#[test]
fn off_cpu_has_stacks_for_an_ordinary_user() {
    let lab = Lab::new();
    lab.cc("waits", "");
    lab.drop_root();
    let profile = lab.record("--off-cpu -- ./waits kinds");
    profile.assert_ms(&["main", "in_timeout", "[off-cpu]"], 150.0, 0.3);
}

#[test]
fn an_idle_pool_leaves_few_markers_and_does_not_take_the_looks_of_others() {
    let lab = Lab::new();
    lab.cc("waits", "");
    let profile = lab.record("-- ./waits pool");
    let waits = profile.markers_of("Wait");
    let blocks = waits.iter().filter(|wait| wait.data["kind"] != "CPU");
    let count: f64 = blocks.map(|wait| wait.data["count"].as_f64().unwrap()).sum();
    assert!(
        count > 10_000.0 && (waits.len() as f64) < count / 4.0,
        "{} markers for {count} waits",
        waits.len()
    );
    assert_self_ms(&lab.json("report --json --wall"), "pause_briefly", 500.0);
}

#[test]
fn a_wait_for_a_cpu_is_told_from_being_blocked() {
    let lab = Lab::new();
    lab.cc("spend", "");
    lab.drop_root();
    let one_cpu = "taskset -c $(taskset -pc $$ | grep -o '[0-9]*$')";
    let summary =
        lab.record(&format!("-- {one_cpu} sh -c './spend 300 & ./spend 300 & ./spend 300; wait'")).summary;
    let report = lab.json("report --json --wall");
    assert_self_ms(&report, "[waiting for a CPU]", report["wall_ms"].as_f64().unwrap() - 300.0);
    assert!(
        row(&report, "[waiting for a CPU]")["waits"]["CPU"].is_number() && summary.contains("for a CPU"),
        "{summary}"
    );
}

#[test]
fn a_thread_that_was_blocked_before_attaching_gets_its_stack() {
    let lab = Lab::new();
    lab.cc("waits", "");
    lab.ok("./waits nap 20000 alone & sleep 0.2; forkprof record --pid $! --duration 0.5; kill $!");
    let report = lab.json("report --json --wall");
    assert_self_ms(&report, "main", 500.0);
    assert!(row(&report, "main")["waits"]["sleep"].is_number(), "{report}");
}

#[test]
fn a_java_method_that_only_sleeps_is_named_and_the_jvms_own_threads_get_nothing() {
    if !has(&["javac", "java"]) {
        return;
    }
    let lab = Lab::new();
    let main = "public static void main(String[] arguments) throws Exception { nap(); }";
    lab.write(
        "Nap.java",
        format!("class Nap {{ static void nap() throws Exception {{ Thread.sleep(700); }} {main} }}"),
    );
    lab.ok("javac Nap.java");
    lab.record("--jit -- java Nap");
    assert_near(
        "nap",
        row(&lab.json("report --json --wall"), "Nap.nap()")["total_ms"].as_f64().unwrap(),
        700.0,
        0.1,
    );
}
