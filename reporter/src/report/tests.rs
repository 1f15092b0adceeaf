use forkprof_profile::model::MarkerKind::{self, Region};
use forkprof_profile::model::RegionCount;

use super::*;
use crate::fixture::{Fixture, MS};
use crate::select::Filter;

fn report_with(fixture: &Fixture, view: View, filter: Filter) -> Report {
    Report::new(&Selection::new(&fixture.profile, filter).unwrap(), view, Limit::All).unwrap()
}

fn report(fixture: &Fixture, view: View) -> Report {
    report_with(fixture, view, Filter::default())
}

/// `name self total` for each row.
fn rows(report: &Report) -> Vec<String> {
    report.rows.iter().map(|row| format!("{} {} {}", row.name, row.self_ms, row.total_ms)).collect()
}

fn recursive() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.spend("app", "main;walk@a.c:1;walk@a.c:2;visit@b.c:7", 6.0).spend("app", "main;walk@a.c:1", 3.0);
    fixture.spend("app", "main;visit@b.c:7", 1.0).spend("app", "main;visit@b.c:8;[off-cpu]", 50.0);
    fixture
}

#[test]
fn recursion_counts_once_and_waiting_not_at_all() {
    let report = report(&recursive(), View::Function);
    assert_eq!(rows(&report), ["visit 7 7", "walk 3 9", "main 0 10"]);
    assert_eq!((report.cpu_ms, report.off_cpu_ms), (10.0, 50.0));
    assert_eq!(rows(&self::report(&recursive(), View::Line))[..2], ["b.c:7 7 7", "a.c:1 3 9"]);
    assert_eq!(rows(&self::report(&recursive(), View::Library)), ["app 10 10"]);
}

#[test]
fn waiting_is_charged_to_the_function_that_blocked() {
    let report =
        report_with(&recursive(), View::Function, Filter { time: crate::Time::Blocked, ..Filter::default() });
    assert_eq!(rows(&report), ["visit 50 50", "main 0 50"]);
}

#[test]
fn a_tree_indents_only_where_it_branches() {
    let text = report(&recursive(), View::Tree).to_text(Terminal::default());
    let names: Vec<String> =
        text.lines().skip(3).take(6).map(|line| line.chars().skip(34).collect()).collect();
    assert_eq!(names, ["app", "  main", "  ├ walk", "  │ walk", "  │ visit", "  └ visit"], "{text}");
}

#[test]
fn callers_start_from_the_outermost_call() {
    assert_eq!(rows(&report(&recursive(), View::Callers("wal".into()))), ["walk 3 9", "main 3 9", "app 3 9"]);
    let profile = recursive().profile;
    let selection = Selection::new(&profile, Filter::default()).unwrap();
    let error = Report::new(&selection, View::Callers("a".into()), Limit::All).unwrap_err();
    assert!(error.to_string().contains("`main`, `walk`"), "{error}");
}

/// make marks two nested regions while it runs cc twice, and an unrelated process runs alongside.
fn build() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.spend("make", "plan", 10.0).spend("cc", "parse", 20.0).spend("cc", "parse", 30.0);
    fixture.now = 15.0;
    fixture.spend("other", "idle", 5.0).process("other", "other", (1, 5), (15.0, 20.0));
    fixture.process("make", "make", (1, 2), (0.0, 10.0));
    fixture.process("cc", "cc a.c", (2, 3), (10.0, 30.0)).process("cc", "cc b.c", (2, 4), (30.0, 60.0));
    fixture.mark("make", 0.0, 60.0, Region("all".into())).mark("make", 5.0, 25.0, Region("first".into()));
    fixture
}

#[test]
fn programs_count_their_runs_and_commands_tell_them_apart() {
    let programs = report(&build(), View::Program);
    assert_eq!((&*rows(&programs)[0], programs.rows[0].runs), ("cc 50 50", Some(2)));
    assert_eq!(rows(&report(&build(), View::Command))[..2], ["cc b.c 30 30", "cc a.c 20 20"]);
}

/// A script of 100 ms starts a subshell within a subshell, and then runs itself again for 10 ms.
fn subshells(says_which_are_forks: bool) -> Fixture {
    let mut fixture = Fixture::new();
    let lives =
        [((1, 2), (0.0, 100.0)), ((2, 3), (1.0, 80.0)), ((3, 4), (2.0, 70.0)), ((2, 5), (85.0, 95.0))];
    for (pids, span) in lives {
        fixture.process("sh", "sh script", pids, span);
    }
    for marker in &mut fixture.profile.processes[0].threads[0].markers {
        if let MarkerKind::Process(process) = &mut marker.kind {
            process.is_fork = says_which_are_forks.then_some(matches!(process.pid, 3 | 4));
        }
    }
    fixture
}

#[test]
fn forks_add_their_cpu_time_but_no_runs_and_no_wall_time() {
    let report = report(&subshells(true), View::Command);
    let [row] = &report.rows[..] else { panic!("{report:?}") };
    assert_eq!((row.runs, row.forks, row.wall_ms, row.self_ms), (Some(2), Some(2), Some(110.0), 257.0));
    assert!(report.to_text(Terminal::default()).contains("Runs  Wall ms  Forks  Command"));
    let programs = self::report(&subshells(true), View::Program);
    assert_eq!((programs.rows[0].runs, programs.rows[0].forks), (Some(2), Some(2)));
}

#[test]
fn where_markers_do_not_say_a_copy_of_its_parent_is_a_fork_unless_it_follows_an_exec() {
    let mut fixture = subshells(false);
    let counts = |fixture: &Fixture| {
        let row = &report(fixture, View::Command).rows[0];
        (row.runs, row.forks, row.wall_ms)
    };
    assert_eq!(counts(&fixture), (Some(1), Some(3), Some(100.0)));
    fixture.process("sh", "sh script", (2, 5), (95.0, 99.0));
    assert_eq!(counts(&fixture), (Some(2), Some(3), Some(104.0)));
}

#[test]
fn a_region_covers_its_process_and_the_descendants() {
    assert_eq!(rows(&report(&build(), View::Region)), ["all 40 60", "first 20 20"]);
    let filter = Filter { region: Some("first".into()), programs: vec!["cc".into()], ..Filter::default() };
    assert_eq!(rows(&report_with(&build(), View::Command, filter)), ["cc a.c 20 20"]);
}

#[test]
fn a_region_reaches_a_daemon_whose_parent_has_gone() {
    let mut fixture = Fixture::new();
    fixture.process("bench", "bench", (1, 2), (0.0, 50.0)).process("sh", "sh", (2, 3), (1.0, 3.0));
    fixture.process("server", "server", (3, 4), (2.0, 50.0)).mark("bench", 10.0, 20.0, Region("load".into()));
    fixture.now = 5.0;
    fixture.spend("server", "start", 7.0).spend("server", "serve", 6.0);
    assert_eq!(rows(&report(&fixture, View::Region)), ["load 6 6"]);
}

#[test]
fn a_narrowed_view_counts_only_the_runs_of_a_region_that_it_holds() {
    let mut fixture = Fixture::new();
    for step in [0.0, 1.0, 2.0, 3.0] {
        fixture.spend("app", "work", 1.0).mark("app", step, step + 1.0, Region("step".into()));
    }
    fixture.mark("app", 1.0, 3.0, Region("load".into())).mark("other", 0.0, 9.0, Region("step".into()));
    let steps = |filter| report_with(&fixture, View::Region, filter).rows[0].runs;
    assert_eq!(steps(Filter { region: Some("load".into()), ..Filter::default() }), Some(2));
    assert_eq!(steps(Filter { programs: vec!["app".into()], ..Filter::default() }), Some(4));
}

#[test]
fn spans_that_are_only_counted_add_runs_and_wall_time_but_cover_nothing() {
    let mut fixture = Fixture::new();
    fixture.spend("app", "work", 1.0).spend("app", "other", 9.0).mark("app", 0.0, 0.5, Region("step".into()));
    let counted =
        |name: &str| MarkerKind::RegionCount(RegionCount { name: name.into(), count: 7, wall_ns: 2 * MS });
    fixture.mark("app", 0.6, 9.0, counted("step")).mark("app", 0.6, 9.0, counted("brief"));
    fixture.mark("app", 0.0, 10.0, Region("all".into())).mark("app", 0.0, 5.0, Region("half".into()));
    let figures = |name: &str, region: Option<&str>| {
        let filter = Filter { region: region.map(Into::into), ..Filter::default() };
        let row =
            report_with(&fixture, View::Region, filter).rows.into_iter().find(|row| row.name == name)?;
        Some((row.total_ms, row.runs, row.wall_ms))
    };
    for region in [None, Some("step"), Some("all")] {
        assert_eq!(figures("step", region), Some((1.0, Some(8), Some(2.5))), "{region:?}");
    }
    assert_eq!(figures("step", Some("half")), Some((1.0, None, None)));
    assert_eq!(figures("brief", None), Some((0.0, Some(7), Some(2.0))));
    assert_eq!(figures("step", Some("brief")), None);
}

#[test]
fn a_region_takes_only_its_part_of_a_long_wait() {
    let mut fixture = recursive();
    fixture.mark("app", 20.0, 25.0, Region("part".into()));
    let filter = Filter { region: Some("part".into()), ..Filter::default() };
    assert_eq!(report_with(&fixture, View::Function, filter).off_cpu_ms, 5.0);
}

#[test]
fn an_unknown_name_is_answered_with_the_known_ones() {
    let error = |filter| Selection::new(&build().profile, filter).err().unwrap().to_string();
    assert!(error(Filter { region: Some("x".into()), ..Filter::default() }).ends_with("it has: all, first"));
    assert!(error(Filter { programs: vec!["x".into()], ..Filter::default() }).ends_with("cc, make, other"));
}

const LIBTEST: &str =
    "test::run_test;test::__rust_begin_short_backtrace::<()>;core::ops::function::FnOnce::call_once";

#[test]
fn rust_tests_that_share_a_thread_name_are_told_apart() {
    let mut fixture = Fixture::new();
    let track = "suite/tests::parses_a";
    let (small, large) = ("suite::tests::parses_a_bit", "suite::tests::parses_a_lot");
    fixture.spend("rustc", "compile", 100.0).spend(
        track,
        &format!("{LIBTEST};{small}::{{{{closure}}}};{small}"),
        1.0,
    );
    for stack in [&format!("{LIBTEST};{large};spin"), "[kernel]", &format!("{LIBTEST};{large};spin")] {
        fixture.spend(track, stack, 2.0);
    }
    let report = report(&fixture, View::Test);
    assert_eq!(rows(&report), [format!("{large} 6 6"), format!("{small} 1 1")]);
    assert_eq!((report.outside_ms, report.rows[0].hottest.as_deref()), (Some(100.0), Some("spin")));
}

#[test]
fn the_callee_of_an_inlined_rust_test_is_not_taken_for_it() {
    let mut fixture = Fixture::new();
    fixture.spend("suite/tests::parses_a", &format!("{LIBTEST};suite::spin"), 2.0);
    fixture.spend("suite/short", &format!("{LIBTEST};suite::spin"), 1.0);
    let report = report(&fixture, View::Test);
    assert_eq!(rows(&report), ["suite::tests::parses_a… 2 2", "suite::short 1 1"]);
    assert!(report.notes[0].contains("debug info"));
}

#[test]
fn a_nextest_process_and_its_children_are_one_test() {
    let mut fixture = Fixture::new();
    fixture.spend("api", "main", 1.0).spend("helper", "main", 2.0);
    fixture.process("api", "deps/api-0123456789abcdef --exact a::b --nocapture", (1, 2), (0.0, 3.0));
    fixture.process("helper", "helper", (2, 3), (1.0, 3.0));
    assert_eq!(rows(&report(&fixture, View::Test)), ["api::a::b 3 3"]);
}

#[test]
fn go_subtests_and_goroutines_count_for_their_test() {
    let mut fixture = Fixture::new();
    fixture.spend("t", "runtime.goexit;testing.tRunner;a.io/b.TestX;a.io/b.spin", 1.0);
    fixture.spend("t", "runtime.goexit;testing.tRunner;a.io/b.TestX.func1;a.io/b.spin", 2.0);
    fixture.spend("t", "runtime.goexit;a.io/b.TestX.gowrap2;a.io/b.spin", 4.0);
    fixture.spend("t", "runtime.main;a.io/b.TestMain;testing.tRunner;testing.runTests.func1", 5.0);
    fixture.spend("t", "runtime.goexit;testing.tRunner;testing.removeAll;os.RemoveAll", 3.0);
    let report = report(&fixture, View::Test);
    assert_eq!((rows(&report), report.outside_ms), (vec!["a.io/b.TestX 7 7".into()], Some(8.0)));
}

#[test]
fn python_tests_are_found_behind_decorators_and_fixtures_are_not_tests() {
    let mut fixture = Fixture::new();
    fixture.spend("py", "pytest_pyfunc_call@p.py;eval;patched@mock.py;test_a@/src/t/one/test_x.py", 4.0);
    fixture.spend(
        "py",
        "TestCase._callTestMethod@case.py;TestB.test_b@/src/t/test_y.py;test_data@/src/t/test_y.py",
        2.0,
    );
    fixture.spend("py", "call_fixture_func@p.py;test_data@/src/t/test_y.py", 1.0);
    assert_eq!(
        rows(&report(&fixture, View::Test)),
        ["one/test_x.py::test_a 4 4", "test_y.py::TestB.test_b 2 2"]
    );
}

#[test]
fn a_test_that_gets_no_cpu_after_starting_a_thread_had_begun_by_then() {
    use forkprof_profile::model::{ThreadMarker, WaitKind};
    let mut fixture = Fixture::new();
    fixture.process("py", "py", (1, 2), (0.0, 200.0)).wait("py", WaitKind::Cpu, (2.0, 100.0), 0.99);
    fixture.mark(
        "py/pool",
        2.0,
        200.0,
        MarkerKind::Thread(ThreadMarker { tid: 3, pid: 2, parent_tid: Some(2) }),
    );
    fixture.spend("py", "main@run.py", 100.0);
    for _ in 100..200 {
        fixture.spend("py", "pytest_pyfunc_call@p.py;test_a@test_x.py", 1.0);
    }
    let filter = Filter { time: crate::Time::wall(&mut fixture.profile), ..Filter::default() };
    assert_eq!(rows(&report_with(&fixture, View::Test, filter)), ["test_x.py::test_a 198 198"]);
}

#[test]
fn the_rows_add_up_to_the_elapsed_time_whatever_the_profile_holds() {
    use forkprof_profile::model::{ThreadMarker, WaitKind};
    for seed in 0..500 {
        let (mut fixture, mut random) = (Fixture::new(), fastrand::Rng::with_seed(seed));
        for _ in 0..40 {
            let track = ["a", "b", "c", "a/x", "a/y", "b/x"][random.usize(..6)];
            let start = f64::from(random.u8(..60));
            let (span, ids) =
                ((start, start + f64::from(random.u8(..40))), (random.u32(1..6), random.u32(1..6)));
            let thread = ThreadMarker { tid: ids.0, pid: ids.1, parent_tid: Some(random.u32(1..6)) };
            match random.u8(..if seed % 4 == 0 { 3 } else { 6 }) {
                0 => fixture.process(track, "run", ids, span),
                1 => fixture.mark(track, span.0, span.1, MarkerKind::Thread(thread)),
                2 => fixture.spend(track, "main;work", 8.0 * random.f64()),
                _ => fixture.wait(
                    track,
                    WaitKind::ALL[random.usize(..12)],
                    span,
                    (2.0 * random.f64()).min(1.0),
                ),
            };
        }
        let filter = Filter { time: crate::Time::wall(&mut fixture.profile), ..Filter::default() };
        let selection = Selection::new(&fixture.profile, filter).unwrap();
        let elapsed_ns: u64 = selection.timeline().runs().iter().map(|run| run.end - run.start).sum();
        assert_eq!(selection.total_ns(), elapsed_ns, "seed {seed}");
        for view in [View::Function, View::Process, View::Command, View::Test] {
            assert!(Report::new(&selection, view, Limit::All).is_ok());
        }
    }
}
