//! `record --event`, and what the kernel says that a run has used.

use forkprof_integration_tests::{Lab, assert_near, row};

#[test]
fn an_ordinary_users_page_faults_are_counts_everywhere() {
    let lab = Lab::new();
    lab.cc("touches", "");
    lab.drop_root();
    let profile = lab.record("-e page-faults -- sh -c './touches 10000 30000 100; true'");
    profile.assert_calls(&["main", "few"], 9700.0);
    profile.assert_ms(&["many"], 30_000.0, 0.01);
    assert!(profile.ms(&["compute"]) < 300.0 && !profile.summary.contains("CPU"), "{}", profile.summary);
    let usage = &profile.json["meta"]["forkprof"]["usage"];
    profile.assert_ms(&[], usage["minorFaults"].as_f64().unwrap(), 0.01);

    let report = lab.json("report --json");
    assert_eq!(report["unit"], "page-faults");
    assert_near("many", row(&report, "many")["self"].as_f64().unwrap(), 30_000.0, 0.01);
    assert_near("main", row(&report, "main")["total"].as_f64().unwrap(), 40_000.0, 0.01);
    for view in [
        "report",
        "report --tree",
        "report --by program",
        "report --by thread",
        "report --markdown",
        "annotate many",
    ] {
        let text = lab.ok(&format!("forkprof {view}")).stdout;
        assert!(
            text.contains("page-faults") && !text.contains(" ms") && !text.contains("CPU"),
            "{view}: {text}"
        );
    }
    let folded = lab.ok("forkprof export --format folded | grep -oP ';many \\K.*'").stdout;
    assert_near("the folded line", folded.trim().parse().unwrap(), 30_000.0, 0.01);
    lab.fails("forkprof report --wall", 2, "holds no time");
}

#[test]
fn a_period_that_is_too_long_for_short_processes_is_pointed_out() {
    let lab = Lab::new();
    lab.cc("touches", "");
    let command = "sh -c 'for run in $(seq 50); do ./touches 20 60; done'";
    lab.record(&format!("-e page-faults -- {command}"));
    assert!(lab.ok("forkprof report").stdout.contains("shorter --period"));
    let profile = lab.record(&format!("-e page-faults --period 3 --stack-size 8k -- {command}"));
    assert!(!profile.summary.contains("shorter --period"), "{}", profile.summary);
    profile.assert_ms(&["many"], 3000.0, 0.1);
}

#[test]
fn counts_are_compared_across_periods_but_not_with_time() {
    let lab = Lab::new();
    lab.cc("touches", "");
    let record = "forkprof record -q --iteration-count 5";
    lab.ok(&format!(
        "{record} -o a.json -e page-faults -- ./touches 5000 5000; {record} -o time.json -- true
         {record} -o b.json -e page-faults --period 13 -- ./touches 5000 10000"
    ));
    let result = lab.json("diff --json a.json b.json");
    assert_eq!([&result["unit"], &result["verdict"]], ["page-faults", "regressed"]);
    assert_near("the change", result["change_percent"].as_f64().unwrap(), 50.0, 0.05);
    lab.fails("forkprof diff a.json time.json", 2, "same --event");
}

#[test]
fn an_event_is_either_counted_or_refused_before_the_command_runs() {
    let lab = Lab::new();
    lab.cc("spend", "");
    let has_counter = lab.ok("forkprof doctor").stdout.contains("instructions");
    let line = "forkprof record -e instructions -- sh -c 'touch ran; ./spend 100'";
    if has_counter {
        lab.ok(line);
        assert!(lab.profile().ms(&["work"]) > 1e7);
    } else {
        lab.fails(line, 125, "cannot sample instructions");
    }
    assert_eq!(lab.path("ran").exists(), has_counter);
    lab.fails("forkprof record -e cycle -- true", 2, "page-faults");
}

#[test]
fn the_summary_has_the_kernels_times_faults_and_peak() {
    let lab = Lab::new();
    lab.cc("touches", "");
    let profile = lab.record("-- sh -c './touches 10000 15600 200; true'");
    let usage = |field: &str| profile.json["meta"]["forkprof"]["usage"][field].as_f64().unwrap();
    assert_near("faults", usage("minorFaults"), 25_600.0, 0.03);
    assert_near("the peak", usage("peakResidentKib"), 102_400.0, 0.05);
    profile.assert_ms(&[], (usage("userUs") + usage("systemUs")) / 1e3, 0.02);
    assert!(
        profile.summary.contains(" system, 2") && profile.summary.contains("peak memory 10"),
        "{}",
        profile.summary
    );
}
