//! Every way in which a process, a thread or its code can come to be, and the tracks that they get.

use std::collections::BTreeSet;

use forkprof_integration_tests::{Lab, assert_near, has_namespaces};

fn lab_with_lineage() -> Lab {
    let lab = Lab::new();
    lab.cc("spend", "");
    lab.cc("lineage", "-ldl");
    lab
}

#[test]
fn a_grandchild_has_the_code_of_its_ancestors() {
    let profile = lab_with_lineage().record("./lineage fork");
    profile.assert_ms(&["_start", "main", "in_child"], 100.0, 0.2);
    let processes = profile.markers_of("Process");
    assert_eq!(processes.len(), 3);
    assert!(processes.windows(2).all(|pair| pair[1].data["parent"] == pair[0].data["pid"]));
    assert!(processes.iter().all(|process| process.data["command"] != ""));
}

#[test]
fn a_program_is_followed_however_it_is_started() {
    let lab = lab_with_lineage();
    for way in ["vfork", "spawn", "thread-execs"] {
        let profile = lab.record(&format!("./lineage {way} ./spend 100"));
        profile.assert_ms(&["main", "work"], 100.0, 0.2);
        assert_eq!(profile.ms_where(|stack| stack.has(&["work"]) && stack.program != "spend"), 0.0);
        let programs: Vec<_> = profile.markers_of("Process").iter().map(|marker| &marker.program).collect();
        assert_eq!(programs, ["lineage", "spend"], "{way}");
    }
}

#[test]
fn a_process_outlives_its_leader() {
    lab_with_lineage().record("./lineage leader-exits").assert_ms(&["survive", "in_survivor"], 100.0, 0.2);
}

#[test]
fn a_library_loaded_where_another_was_has_its_own_names() {
    let lab = lab_with_lineage();
    lab.cc("spend", "-shared -fPIC -DNAME=alpha -o first.so");
    lab.cc("spend", "-shared -fPIC -DNAME=omega -o second.so");
    assert_eq!(lab.ok("forkprof record ./lineage plugins").stdout, "same address\n");
    for name in ["alpha", "omega"] {
        lab.profile().assert_ms(&["main", "call_plugin", name], 100.0, 0.2);
    }
}

#[test]
fn a_reused_pid_is_another_process() {
    if !has_namespaces() {
        return;
    }
    let lab = Lab::new();
    lab.cc("spend", "-no-pie -DNAME=alpha -o first");
    lab.cc("spend", "-no-pie -DNAME=omega -o second");
    let script =
        "for program in first second; do echo 500 >/proc/sys/kernel/ns_last_pid; ./$program 100; done; :";
    lab.ok(&format!("unshare -Urpf --mount-proc forkprof record -- sh -c '{script}'"));
    let profile = lab.profile();
    let processes = profile.markers_of("Process");
    assert_eq!(processes[1].data["pid"], processes[2].data["pid"]);
    for name in ["alpha", "omega"] {
        profile.assert_ms(&["main", name], 100.0, 0.2);
    }
}

#[test]
fn tasks_in_a_row_share_a_track_and_tasks_alive_together_do_not() {
    let lab = Lab::new();
    lab.cc("tasks", "");
    let mut in_job = Vec::new();
    for (arguments, tracks, processes) in [
        ("./tasks fork 50 2", 2, 51),
        ("./tasks thread 50 2", 2, 1),
        ("./tasks exec 50 2", 3, 51),
        ("./tasks fork 10 10 together", 11, 11),
        ("./tasks thread 10 10 together", 11, 1),
        ("--no-recycle ./tasks fork 50 2", 51, 51),
        ("--reuse-threads --iteration-count 5 ./tasks thread 10 2", 2, 5),
    ] {
        let profile = lab.record(arguments);
        let of_tasks = profile.threads().iter().filter(|thread| thread["processName"] != "[unaccounted]");
        assert_eq!(
            (of_tasks.count(), profile.markers_of("Process").len()),
            (tracks, processes),
            "{arguments}"
        );
        assert!(profile.ms(&[]) > 99.0 && profile.ms(&["job"]) > 0.0, "{arguments}: {}", profile.summary);
        in_job.push(profile.ms(&["job"]));
    }
    // So few short tasks meet only about nine bursts, so one recording alone is often off by a fifth.
    assert_near(
        &format!("the mean of {in_job:?}"),
        in_job.iter().sum::<f64>() / in_job.len() as f64,
        100.0,
        0.3,
    );
}

#[test]
fn a_long_program_name_is_whole() {
    let lab = Lab::new();
    lab.cc("spend", "-o a-name-longer-than-the-kernel-keeps");
    let profile = lab.record("./a-name-longer-than-the-kernel-keeps 20");
    assert_eq!(profile.threads()[0]["processName"], "a-name-longer-than-the-kernel-keeps");
}

#[test]
fn the_profile_needs_no_binary_and_opens_on_the_busiest_track() {
    let lab = Lab::new();
    lab.cc("spend", "");
    let profile = lab.record("sh -c './spend 50; ./spend 100; rm spend'");
    let meta = &profile.json["meta"];
    let selected = &profile.threads()[meta["initialSelectedThreads"][0].as_u64().unwrap() as usize];
    assert_eq!((&selected["name"], &meta["symbolicated"]), (&"spend".into(), &true.into()));
    let deltas = selected["samples"]["threadCPUDelta"].as_array().unwrap();
    assert!(deltas.iter().map(|delta| delta.as_u64().unwrap()).sum::<u64>() > 140_000);
    let paths: Vec<_> =
        profile.json["libs"].as_array().unwrap().iter().map(|lib| lib["path"].as_str()).collect();
    assert_eq!(paths.len(), paths.iter().collect::<BTreeSet<_>>().len(), "{paths:?}");
    assert!(
        profile
            .stacks
            .iter()
            .any(|stack| stack.frames.ends_with(&["work".into()]) && stack.category == "User")
    );
}

#[test]
fn another_namespaces_proc_is_not_taken_for_ours() {
    if !has_namespaces() {
        return;
    }
    let lab = Lab::new();
    lab.cc("spend", "");
    assert!(lab.ok("unshare -Urpf forkprof record -- ./spend 100").stderr.contains("/proc is not"));
    let profile = lab.profile();
    profile.assert_ms(&["main", "work"], 100.0, 0.2);
    assert_eq!(profile.markers_of("Process")[0].data["command"], "spend");
}
