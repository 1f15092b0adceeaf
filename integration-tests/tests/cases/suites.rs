//! `forkprof report --by test` on the suites in `fixtures/suites`.

use forkprof_integration_tests::{Lab, assert_near, assert_self_ms, has, row, row_names, skip, versions};
use serde_json::Value;

fn by_test(lab: &Lab, suite: &str, arguments: &str) -> Value {
    lab.ok(&format!(
        "cp -r \"$FIXTURES/suites/{suite}\" . && cd {suite} && unset CARGO_TARGET_DIR RUSTFLAGS && \
         forkprof record -o ../profile.json.gz {arguments}"
    ));
    lab.json("report --json --by test")
}

fn rust_tests(command: &str) -> Value {
    let lab = Lab::new();
    lab.cc("spend", "");
    let tests = by_test(&lab, "rust", &format!("-- {command}"));
    assert_self_ms(&tests, "suite::tests::parses_a_document_that_is_large", 400.0);
    assert_self_ms(&tests, "suite::tests::parses_a_document_that_is_small", 100.0);
    assert_self_ms(&tests, "outer::returns_a_result", 300.0);
    assert_eq!(tests["rows"][0]["hottest"], "suite::spend");
    assert!(tests["outside_ms"].as_f64().unwrap() > 50.0, "compiling is outside any test: {tests}");
    let elapsed = lab.json("report --json --wall --by test");
    let starter = row(&elapsed, "suite::tests::starts_a_program");
    assert!(
        starter["programs_ms"].as_f64() > Some(140.0) && starter["reason"] == "runs ../spend 150",
        "{elapsed}"
    );
    tests
}

#[test]
fn libtest_in_a_debug_build() {
    let tests = rust_tests("cargo test");
    assert_self_ms(&tests, "suite::tests::works_in_a_thread", 200.0);
    assert_self_ms(&tests, "suite::tests::starts_a_program", 150.0);
}

#[test]
fn libtest_in_a_release_build_with_no_debug_info() {
    assert_self_ms(&rust_tests("cargo test --release"), "suite::tests::works_in_a_thread", 200.0);
}

#[test]
fn nextest_counts_the_programs_that_a_test_starts() {
    if has(&["cargo-nextest"]) {
        assert_self_ms(&rust_tests("cargo nextest run"), "suite::tests::starts_a_program", 150.0);
    }
}

#[test]
fn go_counts_subtests_and_goroutines() {
    if !has(&["go"]) {
        return;
    }
    let lab = Lab::new();
    // Building the standard library is not what is to be recorded.
    lab.ok("cd $FIXTURES/suites/go && go test -vet=off -run none .");
    let tests = by_test(&lab, "go", "-- go test -count=1 -vet=off .");
    for (name, ms) in [
        ("TestPlain", 400.0),
        ("TestWithSubtests", 300.0),
        ("TestWithGoroutine", 200.0),
        ("sharedCase", 100.0),
    ] {
        assert_self_ms(&tests, &format!("example.com/suite.{name}"), ms);
    }
    let elapsed = lab.json("report --json --wall --by test");
    assert!(row(&elapsed, "example.com/suite.TestPlain")["self_ms"].as_f64() > Some(350.0), "{elapsed}");
    assert!(elapsed["notes"].to_string().contains("are not seen"), "{elapsed}");
}

#[test]
fn pytest_counts_a_shared_fixture_for_its_first_test_and_unittest_leaves_it_outside() {
    let pythons = std::env::var("FORKPROF_TEST_PYTHONS").unwrap_or_else(|_| "python3".into());
    let lab = Lab::new();
    for python in pythons.split_whitespace() {
        if lab.run(&format!("{python} -c 'import pytest'")).status != 0 {
            skip("Python with pytest, as python3 or in FORKPROF_TEST_PYTHONS");
            continue;
        }
        for runner in ["unittest", "pytest"] {
            let tests = by_test(&lab, "python", &format!("-- {python} -m {runner}"));
            assert_self_ms(&tests, "test_suite.py::Parser.test_large", 400.0);
            let class_fixture = if runner == "pytest" { 250.0 } else { 0.0 };
            assert_self_ms(&tests, "test_suite.py::Parser.test_decorated", 200.0 + class_fixture);
            assert_eq!(row(&tests, "test_suite.py::Parser.test_large")["hottest"], "spend");
            assert_eq!(row_names(&tests).len(), if runner == "pytest" { 3 } else { 2 }, "{tests}");
            assert!(tests["outside_ms"].as_f64().unwrap() > 250.0 - class_fixture, "{tests}");
        }
        assert_eq!(row_names(&lab.json("report --json"))[0], "spend");
        let self_ms =
            |options| row(&lab.json(&format!("report --json {options}")), "spend")["self_ms"].as_f64();
        assert!(self_ms("--interpreter") < self_ms(""));
    }
}

#[test]
fn python_tests_have_their_elapsed_time_and_its_reason() {
    let pythons = std::env::var("FORKPROF_TEST_PYTHONS").unwrap_or_else(|_| "python3".into());
    let lab = Lab::new();
    lab.cc("spend", "");
    lab.ok("cp $FIXTURES/suites/waiting/*.py .");
    let (mut has_tried_xdist, mut runs) = (false, Vec::new());
    for python in pythons.split_whitespace() {
        let has = |module| lab.run(&format!("{python} -c 'import {module}'")).status == 0;
        runs.push(format!("{python} -m unittest"));
        runs.extend((has("pytest") || skip("pytest")).then(|| format!("{python} -m pytest")));
        if has("xdist") {
            runs.push(format!("{python} -m pytest -n2 --dist loadscope"));
            has_tried_xdist = true;
        }
    }
    assert!(has_tried_xdist || !skip("a Python with pytest-xdist"));
    for run in runs {
        lab.write("times", "");
        lab.record(&format!("-- {run}"));
        let (tests, times) = (lab.json("report --json --wall --by test"), lab.read("times"));
        let test = |name: &str| row(&tests, &format!("test_waiting.py::{name}"));
        assert_eq!(times.lines().count(), 6);
        for (name, ms) in times.lines().filter_map(|line| line.split_once(' ')) {
            assert_near(
                &format!("{run}: {name} in {tests}"),
                test(name)["self_ms"].as_f64().unwrap(),
                ms.parse().unwrap(),
                0.1,
            );
        }
        let reasons = [
            ("Plain.test_b_uses_the_pool", "cpu_ms", "computes in spend"),
            ("Plain.test_polls_a_program", "programs_ms", "runs ./spend 250"),
            ("Plain.test_sleeps", "waits_ms", "sleeps in wait_for_server"),
            ("Prepared.test_second", "fixtures_ms", "fixture Prepared.setUp"),
        ];
        for (name, part, reason) in reasons {
            assert!(
                test(name)["reason"] == reason && test(name)[part].as_f64() > Some(180.0),
                "{run}: {tests}"
            );
        }
        assert_self_ms(&lab.json("report --json --test b_uses"), "spend", 250.0);
        assert_self_ms(&lab.json("report --json --wall --test Plain::test_sleeps"), "wait_for_server", 300.0);
    }
    lab.fails("forkprof report --test pool", 2, "2 tests have `pool` in their name");
}

#[test]
fn a_pool_that_parallel_tests_share_is_stated_and_not_guessed() {
    let lab = Lab::new();
    lab.ok("rustc --test -g $FIXTURES/suites/pool.rs");
    lab.record("-- ./pool --test-threads 1");
    let tests = lab.json("report --json --by test");
    assert_self_ms(&tests, "pool::first", 100.0);
    assert_self_ms(&tests, "pool::second", 300.0);
    lab.record("-- ./pool --test-threads 3");
    let tests = lab.json("report --json --by test");
    assert!(
        tests["outside_ms"].as_f64() > Some(350.0)
            && tests["notes"].to_string().contains("cannot be told apart"),
        "{tests}"
    );
    assert_self_ms(&lab.json("report --json --wall --by test"), "pool::sleeps_with_a_long_name", 1000.0);
}

#[test]
fn node_has_a_row_for_each_file() {
    let lab = Lab::new();
    for (file, ms) in [("slow", 900), ("quick", 100)] {
        let test =
            format!("require('node:test')('waits', () => new Promise(done => setTimeout(done, {ms})));");
        lab.write(&format!("{file}.test.js"), test);
    }
    for node in versions("FORKPROF_TEST_NODES", "node") {
        lab.record(&format!("-- {node} --test"));
        let tests = lab.json("report --json --wall --by test");
        assert_eq!(row_names(&tests), ["slow.test.js", "quick.test.js"]);
        assert!(tests["rows"][0]["waits_ms"].as_f64() > Some(800.0), "{tests}");
    }
}
