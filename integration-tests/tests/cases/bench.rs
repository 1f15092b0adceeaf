//! `forkprof bench`, on the suites of `fixtures/benchmarks`. The edit triples the work of `checksum`.

use forkprof_integration_tests::{Lab, has, row_names, skip, wait_until};
use nix::sys::signal::Signal;
use serde_json::Value;

const IN_PROJECT: &str = "export XDG_CACHE_HOME=$PWD/cache; cd 'my app'";
const COMMIT: &str = "git add . && git -c user.name=- -c user.email=- commit -qm suite";
const GATE: &str = "forkprof bench --runs 8 --fail-above 20 --json";
/// All that a user could see of the repository.
const STATE: &str = "cat .git/index .git/HEAD .git/config; git for-each-ref; git stash list; git worktree list; \
                     git ls-files -z | xargs -0 cat";

/// The suite is committed on `main`, and `source` is edited since.
fn project(suite: &str, source: &str) -> Lab {
    let lab = Lab::new();
    lab.build(&format!(
        "cp -r \"$FIXTURES/benchmarks/{suite}\" 'my app' && cd 'my app' && git init -qb main && {COMMIT} && \
         sed -i s/10000/30000/ {source}"
    ));
    lab
}

#[track_caller]
fn result(lab: &Lab, line: &str, status: i32) -> Value {
    let finished = lab.run(&format!("{IN_PROJECT}; {line}"));
    assert_eq!(finished.status, status, "{finished:?}");
    serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"))
}

fn column<'a>(suite: &'a Value, field: &str) -> Vec<&'a str> {
    suite["benchmarks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|benchmark| benchmark[field].as_str().unwrap())
        .collect()
}

/// Gives the row of `checksum`. The first of `names` is the benchmark that calls it.
#[track_caller]
fn assert_blames_checksum(suite: &Value, names: [&str; 2], file: &str) -> Value {
    assert_eq!(column(suite, "name"), names);
    let [parse, scan] = [0, 1].map(|index| &suite["benchmarks"][index]);
    assert_eq!([&suite["failed"], &parse["failed"], &scan["failed"]], [true, true, false], "{suite}");
    let (row, number) = (&parse["rows"][0], |value: &Value| value.as_f64().unwrap());
    assert!(row["name"].as_str().is_some_and(|name| name.ends_with("checksum")), "{suite}");
    assert!(row["file"].as_str().unwrap().ends_with(file) && row["line"].is_u64(), "{suite}");
    assert!((2.2..3.8).contains(&(number(&row["new_ns"]) / number(&row["base_ns"]))), "{suite}");
    let change = 100.0 * (number(&parse["new_ns"]) / number(&parse["base_ns"]) - 1.0);
    assert!((change - number(&parse["change_percent"])).abs() < 0.01, "{suite}");
    row.clone()
}

fn python_with_plugin() -> Option<String> {
    let listed = std::env::var("FORKPROF_TEST_PYTHONS").unwrap_or_default();
    let has_plugin = |python: &&str| {
        let output = std::process::Command::new(python).args(["-c", "import pytest_benchmark"]).output();
        output.is_ok_and(|output| output.status.success())
    };
    let found = listed.split_whitespace().chain(["python3"]).find(has_plugin).map(String::from);
    (found.is_some() || skip("a Python with pytest-benchmark")).then_some(found?)
}

#[test]
fn go_is_gated_against_a_revision_and_the_repository_stays_as_it_was() {
    if !has(&["git", "go"]) {
        return;
    }
    let lab = project("go", "work.go");
    // Go keeps its builds in the cache that `IN_PROJECT` moves.
    let cache = format!("GOCACHE={}", lab.ok("go env GOCACHE").stdout.trim());
    let state = || lab.ok(&format!("cd 'my app'; {STATE}; ls -A")).stdout;
    let before = state();
    let command = "go test -benchtime 600s -bench 'Parse|Scan/3' ./...";
    let suite =
        result(&lab, &format!("{cache} {GATE} --base main --keep ../kept --bmf ../bmf -- {command}"), 1);
    let row = assert_blames_checksum(&suite, ["BenchmarkParse", "BenchmarkScan/3"], "work.go");
    assert_eq!(row["code_changed"], true);
    assert_eq!(state(), before);

    let history: Value = serde_json::from_str(&lab.read("bmf")).unwrap();
    assert_eq!(history["BenchmarkParse"]["latency"]["value"], suite["benchmarks"][0]["new_ns"]);
    assert!(row_names(&lab.json("report --json kept/BenchmarkParse/new.json.gz"))[0].ends_with("checksum"));
}

#[test]
fn criterion_and_divan_are_gated_against_a_folder_and_saved_results_stay() {
    if !has(&["git", "cargo"]) {
        return;
    }
    let lab = project("rust", "src/lib.rs");
    // To optimise the harnesses would take most of a minute.
    lab.ok(
        r#"cd 'my app' && printf '[profile.bench]\ndebug = 1\n[profile.bench.package."*"]\nopt-level = 0\n' >> Cargo.toml &&
           printf '[profile.bench.package.divan]\nopt-level = 3\n' >> Cargo.toml &&
           env -u CARGO_TARGET_DIR cargo bench --locked --no-run && cp -a . ../old && git -C ../old checkout src"#,
    );
    let run = |rest| {
        result(&lab, &format!("env -u CARGO_TARGET_DIR {GATE} --base ../old -- cargo bench {rest}"), 1)
    };
    let suite = run("--bench with_criterion -- --save-baseline mine 'parse|3'");
    assert_eq!(assert_blames_checksum(&suite, ["parse", "scan/3"], "lib.rs")["code_changed"], true);
    assert!(!lab.path("my app/target/criterion").exists());
    let suite = run("--bench with_divan -- 'parse|3'");
    assert_blames_checksum(&suite, ["with_divan::parse", "with_divan::scan::3"], "lib.rs");
}

#[test]
fn google_benchmark_is_built_once_on_each_side() {
    let has_library = std::path::Path::new("/usr/include/benchmark").exists() || skip("libbenchmark-dev");
    if !has_library || !has(&["git", "make", "g++"]) {
        return;
    }
    let lab = project("c", "work.c");
    let command = "echo >> $0; make run-google \"ARGUMENTS=--benchmark_min_time=600 --benchmark_filter='\\''parse|3'\\''\"";
    let suite = result(&lab, &format!("{GATE} --base main -- sh -c '{command}' \"${{PWD%/*}}/builds\""), 1);
    assert_blames_checksum(&suite, ["BM_parse", "BM_scan/3"], "work.c");
    assert_eq!(lab.read("builds"), "\n\n");
}

#[test]
fn pytest_runs_each_sides_own_code_in_spite_of_an_editable_install() {
    let Some(python) = python_with_plugin().filter(|_| has(&["git"])) else { return };
    let lab = project("python", "src/suite/__init__.py");
    lab.build(&format!(
        "cd 'my app' && '{python}' -m venv --system-site-packages --without-pip .venv && \
         echo \"$PWD/src\" > \"$(echo .venv/lib/python3.*/site-packages)/suite.pth\""
    ));
    let command =
        ".venv/bin/python -m pytest -o pythonpath= --benchmark-autosave -k 'parse or 3 or no_benchmark'";
    let suite = result(&lab, &format!("{GATE} --base main -- {command}"), 1);
    let names = ["test_suite.py::test_parse", "test_suite.py::test_scan[3]"];
    assert!(assert_blames_checksum(&suite, names, "__init__.py")["code_changed"].is_null());
    assert!(!lab.path("my app/.benchmarks").exists());
}

#[test]
fn any_program_that_prints_gos_lines_is_gated() {
    if !has(&["git", "make"]) {
        return;
    }
    let lab = project("c", "work.c");
    let suite = result(&lab, &format!("{GATE} --base main --setup 'make lines' -- ./lines 1"), 1);
    assert_blames_checksum(&suite, ["BenchmarkParse", "BenchmarkScan/1"], "work.c");

    let alone = result(&lab, "forkprof bench --json -- make run-lines ARGUMENTS=1", 0);
    assert_eq!(column(&alone, "verdict"), ["measured"; 2]);
    assert_eq!(row_names(&alone["benchmarks"][0])[0], "checksum");
    assert!(!row_names(&alone["benchmarks"][1]).contains(&"checksum"), "{alone}");
}

#[test]
fn added_and_removed_benchmarks_fail_nothing_and_the_base_follows_its_revision() {
    if !has(&["git"]) {
        return;
    }
    let lab = Lab::new();
    let write = |names: &str| format!("echo \"printf 'Benchmark%s 1 5 ns/op\\n' {names}\" > run");
    lab.build(&format!(
        "mkdir 'my app'; cd 'my app'; git init -qb main; {}; {COMMIT}; {}",
        write("A Old"),
        write("A New")
    ));
    let line = "forkprof bench --base main --fail-above 1 --runs 3 --json -- sh run";
    let suite = result(&lab, line, 0);
    assert_eq!(column(&suite, "name"), ["BenchmarkA", "BenchmarkNew", "BenchmarkOld"]);
    assert_eq!(column(&suite, "verdict"), ["unchanged", "added", "removed"]);
    assert_eq!(column(&result(&lab, &format!("{COMMIT}; {line}"), 0), "verdict"), ["unchanged"; 2]);
}

#[test]
fn every_error_is_status_2_and_names_its_fix() {
    if !has(&["git", "make"]) {
        return;
    }
    let lab = project("c", "work.c");
    let fails = |line: &str, naming| lab.fails(&format!("{IN_PROJECT}; {line}"), 2, naming);
    fails("forkprof bench --base absent -- make run-lines", "git fetch");
    fails("forkprof bench --base main -- true", "ran no benchmarks");
    fails("forkprof bench --base main -- ./absent", "./absent");
    fails("forkprof bench --base main --setup false -- true", "--setup failed");
    fails("forkprof bench --fail-above 2 -- true", "--base");
    fails(
        "cp work.h untracked.h; forkprof bench --base main -- make untracked.h run-lines",
        "--setup can prepare",
    );
    fails(
        "ln -s \"$PWD/lines\" ../link; forkprof bench --base main -- \"${PWD%/*}/link\" 0",
        "the working tree's",
    );
    fails("echo broken >> work.c; forkprof bench --base main -- make run-lines", "work.c:");
    let shallow = format!("{COMMIT}; git clone -q --depth 1 \"file://$PWD\" ../clone; cd ../clone");
    fails(&format!("{shallow}; forkprof bench --base HEAD~1 -- true"), "fetch-depth: 0");
}

#[test]
fn an_interrupt_gives_no_verdict_and_leaves_the_repository_as_it_was() {
    if !has(&["git"]) {
        return;
    }
    // The command runs twice on each side before it is measured.
    for call in [3, 6] {
        let lab = project("c", "work.c");
        let state = || lab.ok(&format!("cd 'my app'; {STATE}; ls -A")).stdout;
        let (before, calls) = (state(), lab.path("calls"));
        let command =
            format!("echo >> $0; [ $(wc -l < $0) != {call} ] || exec sleep 1000; echo BenchmarkA 1 5 ns/op");
        let mut running = lab.start(&format!(
            "mkdir tmp; export TMPDIR=$PWD/tmp; {IN_PROJECT}; exec forkprof bench --base main -- sh -c '{command}' '{}'",
            calls.display()
        ));
        wait_until("the command sleeps", || calls.metadata().is_ok_and(|file| file.len() == call));
        running.signal(Signal::SIGTERM);
        let finished = running.finish();
        assert_eq!((finished.status, &*finished.stdout), (143, ""), "{finished:?}");
        assert_eq!((state(), lab.path("tmp").read_dir().unwrap().count()), (before, 0));
    }
}
