//! `forkprof report --by test` on the suites in `fixtures/suites`.

use forkprof_integration_tests::{Lab, assert_self_ms, has, row, row_names, skip};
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
    tests
}

#[test]
fn libtest_in_a_debug_build() {
    let tests = rust_tests("cargo test");
    assert_self_ms(&tests, "suite::tests::works_in_a_thread", 200.0);
    assert!(tests["notes"].to_string().contains("programs that the suite started"), "{tests}");
}

#[test]
fn libtest_in_a_release_build_with_no_debug_info() {
    assert_self_ms(&rust_tests("cargo test --release"), "suite::tests::works_in…", 200.0);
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
}

#[test]
fn pytest_and_unittest_leave_fixtures_outside() {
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
            assert_self_ms(&tests, "test_suite.py::Parser.test_decorated", 200.0);
            assert_eq!(row(&tests, "test_suite.py::Parser.test_large")["hottest"], "spend");
            assert_eq!(row_names(&tests).len(), if runner == "pytest" { 3 } else { 2 }, "{tests}");
            assert!(tests["outside_ms"].as_f64().unwrap() > 250.0, "{tests}");
        }
        assert_eq!(row_names(&lab.json("report --json"))[0], "spend");
        let self_ms =
            |options| row(&lab.json(&format!("report --json {options}")), "spend")["self_ms"].as_f64();
        assert!(self_ms("--interpreter") < self_ms(""));
    }
}
