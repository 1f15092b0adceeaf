//! The Firefox Profiler's own loader opens what we write.

use forkprof_integration_tests::{Lab, has};

#[test]
fn the_viewers_loader_finds_the_hottest_function() {
    if !has(&["profiler-cli"]) {
        return;
    }
    let lab = Lab::new();
    lab.cc("spend", "-DNAME=hottest");
    lab.cc("tasks", "");
    lab.record("--memory sh -c './tasks exec 20 0.3; ./spend 300; :'");
    assert_eq!(lab.ok("$FIXTURES/../../scripts/check-viewer profile.json.gz").stdout, "hottest\n");
}
