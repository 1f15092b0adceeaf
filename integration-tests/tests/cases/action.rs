//! The script of `action.yml`, in a checkout like GitHub's. Its `sudo` is a stand-in, so no setting changes.

use forkprof_integration_tests::{Lab, has};

/// The target has gained a slower `scan` since the pull request's base, and the pull request slows `parse`.
const REPOSITORY: &str = "
    commit() { git add . && git commit -qm change; }
    cp -r $FIXTURES/benchmarks/c origin && cd origin && git init -qb main
    git config user.name - && git config user.email - && git config uploadpack.allowAnySHA1InWant true
    commit && git rev-parse HEAD >../base
    git checkout -qb change && sed -i s/10000/30000/ work.c && commit
    git checkout -q main && sed -i 's/100 \\* size/900 * size/' work.c && commit
    git checkout -qb merge && git merge -q change -m merge
    cd .. && git clone -q --depth 1 file://$PWD/origin checkout
    printf '#!/bin/sh\\necho \"$@\" >>../asked\\n' >.bin/sudo && chmod +x .bin/sudo";

#[test]
fn a_shallow_merge_is_gated_against_its_target() {
    if !has(&["git", "make"]) {
        return;
    }
    let lab = Lab::new();
    lab.build(&format!("set -e; {REPOSITORY}"));
    let run = |inputs: &str| {
        format!(
            "export XDG_CACHE_HOME=$PWD/cache GITHUB_STEP_SUMMARY=$PWD/summary; touch asked; cd checkout
             INPUT_COMMAND='make run-lines' GITHUB_SHA=$(git rev-parse HEAD) GITHUB_REF=refs/pull/1/merge \\
                {inputs} $FIXTURES/../../scripts/run-action"
        )
    };
    let finished = lab.run(&run(
        "PULL_REQUEST_BASE=$(cat ../base) INPUT_FAIL_ABOVE=30 INPUT_OPTIONS=\"--runs 8 --html '../a b'\"",
    ));
    let summary = lab.read("summary");
    let failed =
        summary.lines().find(|line| line.starts_with("Failed")).unwrap_or_else(|| panic!("{finished:?}"));
    assert!(
        finished.status == 1 && summary.contains("`checksum`") && lab.path("a b").exists(),
        "{finished:?}"
    );
    assert!(failed.contains("Parse") && !failed.contains("Scan"), "{summary}");
    let paranoid: i32 = lab.ok("cat /proc/sys/kernel/perf_event_paranoid").stdout.trim().parse().unwrap();
    assert_eq!(lab.read("asked").contains("kernel.perf_event_paranoid=1"), paranoid > 1);

    let refused = lab.run(&run(""));
    assert!(refused.status == 2 && refused.stdout.contains("not a pull request"), "{refused:?}");
}
