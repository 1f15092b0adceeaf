//! `forkprof compare` and `forkprof diff`. The fixtures go by their own CPU clocks, so load hardly moves them.

use forkprof_integration_tests::{Lab, assert_near, has, row_names, wait_until};
use nix::sys::signal::Signal;
use serde_json::Value;

fn verdict(lab: &Lab, arguments: &str) -> (i32, Value) {
    let finished = lab.run(&format!("forkprof {arguments} --json"));
    (finished.status, serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}")))
}

#[test]
fn a_regression_is_named_across_builds_and_the_kept_profiles_agree() {
    let lab = Lab::new();
    lab.cc("stages", "-o old");
    lab.cc("stages", "-o new -O1 -no-pie");
    let (status, result) = verdict(
        &lab,
        "compare --runs 12 --fail-above 5% --keep kept --svg kept/diff.svg './old 10' './new 30'",
    );
    assert_eq!(
        (status, &result["verdict"], row_names(&result)[0]),
        (1, &"regressed".into(), "parse"),
        "{result}"
    );
    assert_near("the change", result["rows"][0]["change_ms"].as_f64().unwrap(), 20.0, 0.3);
    assert!(lab.read("kept/diff.svg").contains("parse ("));

    let (_, again) = verdict(&lab, "diff kept/base.json.gz kept/new.json.gz");
    assert_eq!((&again["interleaved"], &again["new"]["runs"]), (&true.into(), &12.into()));
    assert_near(
        "the same estimate",
        again["change_percent"].as_f64().unwrap(),
        result["change_percent"].as_f64().unwrap(),
        0.001,
    );
    let programs = lab.json("report --json --by program kept/base.json.gz");
    assert!(row_names(&programs).contains(&"old") && !row_names(&programs).contains(&"new"));

    assert_eq!(verdict(&lab, "diff --fail-above 500 kept/base.json.gz kept/new.json.gz").0, 0);
    let (status, reversed) = verdict(&lab, "diff --fail-above 5 kept/new.json.gz kept/base.json.gz");
    assert_eq!((status, &reversed["verdict"]), (0, &"improved".into()));
    assert!(
        lab.ok("forkprof diff --markdown kept/base.json.gz kept/new.json.gz")
            .stdout
            .contains("\n| `parse` | ")
    );
}

#[test]
fn a_renamed_function_is_no_regression() {
    let lab = Lab::new();
    lab.cc("stages", "-o old");
    lab.cc("stages", "-o new -Dparse=decode");
    let (status, result) = verdict(&lab, "compare --runs 12 --fail-above 10 ./old ./new");
    assert_eq!(status, 0, "{result}");
    // Unmatched, `parse` would lose its 10 ms and `decode` would gain them.
    let rows = result["rows"].as_array().unwrap();
    assert!(rows.iter().all(|row| row["change_ms"].as_f64().unwrap().abs() < 5.0), "{result}");
    assert!(!row_names(&result).iter().any(|name| ["parse", "decode"].contains(name)), "{result}");
}

#[test]
fn a_command_of_a_few_samples_is_judged_by_its_clock() {
    let lab = Lab::new();
    lab.cc("spend", "");
    let (status, result) = verdict(&lab, "compare --rate 100 --fail-above 10 './spend 2' './spend 6'");
    assert_eq!(status, 1, "{result}");
    let [base, new] = ["base_ms", "new_ms"].map(|side| result["cpu"][side].as_f64().unwrap());
    assert_near("the change", new - base, 4.0, 0.4);
}

#[test]
fn runs_take_turns_after_the_warm_up_and_their_output_is_hidden() {
    let lab = Lab::new();
    let finished = lab.ok("forkprof compare --runs 6 --warmup 2 'printf a >> order; seq 77776 77778' 'printf b >> order; seq 77776 77778 >&2'");
    assert!(!finished.stdout.contains("77777") && !finished.stderr.contains("77777"), "{finished:?}");
    let order = lab.read("order");
    assert!(order.len() == 16 && order.as_bytes().chunks(2).all(|round| round[0] != round[1]), "{order}");
    assert!(order.as_bytes().chunks(2).any(|round| round[0] == b'b') && finished.stdout.contains("(6 runs)"));
}

#[test]
fn a_terminal_shows_progress() {
    if has(&["script"]) {
        let shown = Lab::new().ok(
            "TERM=xterm script -qec 'stty rows 24 cols 80; forkprof compare --runs 3 true true' /dev/null",
        );
        assert!(shown.stdout.contains("/8 runs"), "{shown:?}");
    }
}

#[test]
fn every_error_is_status_2() {
    let lab = Lab::new();
    lab.fails("forkprof compare true 'seq 41 42; exit 1'", 2, "\n41\n42");
    lab.fails("forkprof compare --warmup 0 ./absent true", 2, "base command failed with status 127");
    lab.fails("forkprof compare true ''", 2, "empty");
    lab.fails("forkprof compare --fail-above much true true", 2, "--fail-above");
    lab.fails("forkprof compare --keep /dev/null/kept 'touch ran' true", 2, "--keep");
    lab.fails("forkprof compare --svg absent/diff.svg 'touch ran' true", 2, "absent/diff.svg");
    lab.fails("forkprof compare --svg absent/ 'touch ran' true", 2, "absent/");
    assert!(!lab.path("ran").exists());
    lab.ok("forkprof record -o good.gz true; forkprof record -o bad.gz false; forkprof diff good.gz bad.gz");
    lab.fails("forkprof diff --fail-above 2 good.gz bad.gz", 2, "command failed");
}

#[test]
fn an_interrupt_ends_the_command_and_gives_no_verdict() {
    let lab = Lab::new();
    let mut running =
        lab.start("c='touch started; exec sleep 1000'; exec forkprof compare --warmup 0 \"$c\" \"$c\"");
    wait_until("the command has started", || lab.path("started").exists());
    running.signal(Signal::SIGTERM);
    let finished = running.finish();
    assert_eq!((finished.status, &*finished.stdout), (143, ""));
}

#[test]
fn folders_of_profiles_add_their_runs_and_differences_are_warned_of() {
    let lab = Lab::new();
    lab.cc("stages", "");
    lab.ok("mkdir -p base new/job");
    for (path, rest) in [
        ("base/a", "./stages"),
        ("new/a", "./stages 40"),
        ("base/b", "./stages"),
        ("new/job/b", "-r 2000 ./stages 40"),
    ] {
        lab.ok(&format!("forkprof record --iteration-count 5 -o {path}.json.gz {rest}"));
    }
    let (status, result) = verdict(&lab, "diff --fail-above 5 base new");
    assert_eq!((status, &result["new"]["runs"], row_names(&result)[0]), (1, &10.into(), "parse"), "{result}");
    assert!(result["warnings"].to_string().contains("sampling rate differs"));
    lab.ok("forkprof record -o once.json.gz ./stages 40");
    let (status, result) = verdict(&lab, "diff --fail-above 5 base once.json.gz");
    assert_eq!(
        (status, &result["verdict"], result["runs_needed"].is_u64()),
        (0, &"inconclusive".into(), true)
    );
}

#[test]
fn a_longer_wait_is_pointed_out_and_fails_a_gate_on_wall_time() {
    let lab = Lab::new();
    lab.cc("spend", "");
    let sides = "--runs 8 --fail-above 20 './spend 20; sleep 0.01' './spend 20; sleep 0.06'";
    assert!(
        lab.ok(&format!("forkprof compare {sides}"))
            .stdout
            .lines()
            .next()
            .unwrap()
            .contains("wall time rose")
    );
    let (status, result) = verdict(&lab, &format!("compare --wall {sides}"));
    assert_eq!((status, &result["time"]), (1, &"wall".into()), "{result}");
    assert!(row_names(&result)[0].starts_with("[waiting"), "{result}");
    assert_near("the wait", result["rows"][0]["change_ms"].as_f64().unwrap(), 50.0, 0.2);
}

#[test]
fn setup_runs_once_and_preparation_before_each_run_and_neither_is_measured() {
    let lab = Lab::new();
    lab.cc("spend", "");
    let hooks =
        "--setup 'printf s >> order' --prepare 'printf p >> order' --prepare 'printf q >> order; ./spend 50'";
    let (_, result) =
        verdict(&lab, &format!("compare --runs 2 {hooks} 'printf a >> order' 'printf b >> order'"));
    assert_eq!(lab.read("order").replace("pa", "x").replace("qb", "x"), "sxxxxxx");
    assert!(result["cpu"]["new_ms"].as_f64().unwrap() < 25.0 && result["new"]["runs"] == 2, "{result}");
    lab.fails("forkprof compare --prepare false true true", 2, "--prepare failed");
}

#[test]
fn a_blamed_function_says_whether_its_machine_code_differs_apart_from_addresses() {
    let lab = Lab::new();
    lab.cc("stages", "-o old");
    lab.cc("stages", "-o moved -Wl,-Ttext-segment=0x300000 -falign-functions=256");
    lab.cc("stages", "-o other -O0");
    for (new, has_changed) in [("moved", false), ("other", true)] {
        let compare = format!("compare --runs 6 './old 10' './{new} 40'");
        let row = &lab.json(&format!("{compare} --json"))["rows"][0];
        assert!(
            row["name"] == "parse" && row["code_changed"] == has_changed && row["line"].is_u64(),
            "{row}"
        );
        let text = lab.ok(&format!("forkprof {compare}")).stdout;
        assert_eq!(text.contains("layout"), !has_changed, "{text}");
    }
}

#[test]
fn namesakes_in_files_that_both_sides_run_are_no_change_of_code() {
    let lab = Lab::new();
    lab.cc("stages", "-o one -Wl,--build-id");
    lab.cc("stages", "-o other -Wl,--build-id -O0");
    let result = lab.json("compare --runs 6 --json './one 10; ./other 0' './one 0; ./other 50'");
    let row = &result["rows"][0];
    assert!(row["name"] == "parse" && row["code_changed"] != true, "{result}");
}

#[test]
fn a_harness_that_runs_for_a_time_is_never_unchanged() {
    let lab = Lab::new();
    lab.cc("spend", "");
    let compare = |iterations| {
        let side = |iterations| format!("'./spend 30; echo BenchmarkA {iterations} 5 ns/op'");
        verdict(&lab, &format!("compare --runs 6 --fail-above 30 {} {}", side(90), side(iterations))).1
    };
    assert_eq!(compare(90)["verdict"], "unchanged");
    let result = compare(60);
    assert_eq!(result["verdict"], "inconclusive");
    assert!(result["warnings"].to_string().contains("forkprof bench"), "{result}");
}
