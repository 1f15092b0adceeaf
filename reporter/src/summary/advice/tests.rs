//! Each piece of advice, on made-up profiles. The integration tests try them on real programs.

use forkprof_profile::model::{LibraryFacts, MarkerKind, MissingNames, Recording, Runtime, labels};

use super::for_gaps;
use crate::fixture::{Fixture, MS};
use crate::select::{Filter, Selection};

/// A launched program that is one file.
struct Case {
    fixture: Fixture,
    recording: Recording,
    facts: LibraryFacts,
    path: &'static str,
}

impl Case {
    /// Spends 100 ms in each of the folded stacks.
    fn new(stacks: &[&str]) -> Self {
        let mut fixture = Fixture::new();
        for stack in stacks {
            fixture.spend("app", stack, 100.0);
        }
        let recording = Recording { source: "launch".into(), ..Recording::default() };
        let facts = LibraryFacts { runtime: None, missing_names: Some(MissingNames::Stripped) };
        Self { fixture, recording, facts, path: "/work/app" }
    }

    fn in_runtime(runtime: Runtime, stacks: &[&str], jit: bool) -> Self {
        let mut case = Self::new(stacks);
        (case.facts.runtime, case.recording.jit) = (Some(runtime), jit);
        case
    }

    fn advice(&mut self) -> String {
        for library in &mut self.fixture.profile.libraries {
            (library.path, library.build_id) = (self.path.into(), vec![1]);
            self.recording.causes.libraries.insert(library.key(), self.facts.clone());
        }
        for_gaps(&Selection::new(&self.fixture.profile, Filter::default()).unwrap(), &self.recording)
            .join("\n")
    }

    #[track_caller]
    fn assert_says(&mut self, wanted: &str, unwanted: &[&str]) {
        let advice = self.advice();
        assert!(advice.contains(wanted) && !unwanted.iter().any(|text| advice.contains(text)), "{advice}");
    }
}

#[test]
fn the_binary_is_named_for_unnamed_leaves_and_for_unnamed_callers() {
    Case::new(&["main;app+0x10"]).assert_says("in unnamed code, most of all in /work/app. Keep", &[]);
    Case::new(&["app+0x10;memcpy"]).assert_says("no name, most of all in /work/app.", &[]);
    assert_eq!(Case::new(&["app+0x10;start;main;run;memcpy"]).advice(), "");
}

#[test]
fn only_the_ways_to_a_debug_file_that_were_not_tried_are_suggested() {
    let mut case = Case { path: "/usr/local/bin/app", ..Case::new(&["main;app+0x10"]) };
    case.assert_says("--symbol-dir", &["package", "--debuginfod"]);
    case.path = "/usr/bin/app";
    case.assert_says("debug package, or pass --debuginfod, or name", &[]);
    case.recording.causes.options.debuginfod = true;
    case.assert_says("No server supplied", &["--debuginfod"]);
    case.recording.causes.options.symbol_dir = true;
    case.assert_says("not in the folders that you named", &["--"]);
}

#[test]
fn a_file_that_was_not_stripped_is_not_called_so() {
    let mut case = Case::new(&["[truncated];app+0x10"]);
    case.facts.missing_names = Some(MissingNames::Unreadable);
    case.assert_says("not a 64-bit ELF file", &["strip", "truncated"]);
    case.facts.missing_names = Some(MissingNames::Gone);
    assert_eq!(case.advice(), "");
    case.facts.missing_names = None;
    case.assert_says("truncated", &["unnamed"]);
}

#[test]
fn a_larger_window_is_suggested_only_where_it_cut_the_stacks_and_can_grow() {
    let mut case = Case::new(&["[truncated];work"]);
    case.assert_says("stop in /work/app. The code there switches stacks", &["--stack-size"]);
    (case.recording.causes.cut_ns, case.recording.causes.stack_window) = (100 * MS, 16 << 10);
    case.assert_says(
        "the 16 KiB copied with each sample, so their outer callers are missing. Raise --stack-size",
        &["switches"],
    );
    case.recording.causes.options.stack_size = Some(60 << 10);
    case.assert_says("reads the rest", &["--stack-size"]);
    case.recording.causes.stack_window = 60 << 10;
    case.assert_says("reads the rest", &["--stack-size"]);
}

#[test]
fn an_import_gets_perfs_own_options() {
    let mut case = Case::new(&["[truncated];work"]);
    case.recording.source = "perf.data".into();
    case.assert_says("switches stacks", &["--call-graph"]);
    case.recording.causes.cut_ns = 100 * MS;
    case.assert_says("--call-graph dwarf`", &[]);
    case.recording.causes.stack_window = 8192;
    case.assert_says("dwarf,65528", &["--stack-size"]);
    case.recording.causes.stack_window = 65_000;
    case.assert_says("frame pointers", &["--call-graph"]);
}

#[test]
fn jit_is_suggested_only_where_it_can_help() {
    let node = ["main;start"];
    Case::in_runtime(Runtime::Node, &node, false).assert_says("in Node. Record with --jit", &[]);
    Case::new(&["main;[generated code]"]).assert_says("No perf map or jitdump", &["--jit"]);
    assert_eq!(Case::in_runtime(Runtime::Node, &[node[0], "main;start;work@a.py"], false).advice(), "");
    let mut attached = Case::in_runtime(Runtime::Node, &node, false);
    attached.recording.source = "attach".into();
    attached.assert_says("--perf-basic-prof", &["--jit"]);
}

#[test]
fn python_needs_an_option_only_under_perf_and_its_unread_time_is_counted() {
    let mut case = Case::in_runtime(Runtime::Python, &["main;Py_RunMain"], false);
    assert_eq!(case.advice(), "");
    case.recording.source = "perf.data".into();
    case.assert_says("PYTHONPERFSUPPORT=1", &["--jit"]);
    Case::in_runtime(
        Runtime::Python,
        &["main;Py_RunMain;work@a.py", "main;Py_RunMain;[unknown]@a.py"],
        false,
    )
    .assert_says("50.0% of the time in Python has [unknown]", &[]);
}

#[test]
fn generated_code_belongs_to_the_runtime_of_its_process() {
    let stacks = ["start;compile", "main;[generated code]"];
    Case::in_runtime(Runtime::Java, &stacks, true).assert_says("only as it exits", &["--jit", "jitdump"]);
    Case::in_runtime(Runtime::Node, &stacks, true).assert_says("replaces its variables", &["--jit"]);
    assert_eq!(Case::in_runtime(Runtime::Node, &stacks[..1], true).advice(), "");
    Case::in_runtime(Runtime::Php, &["main;zend_execute", stacks[1]], false)
        .assert_says("100.0% of the time is in PHP", &["--jit", "generated"]);
}

#[test]
fn a_program_that_only_embeds_an_interpreter_is_not_in_it() {
    Case::in_runtime(Runtime::Perl, &["main;perl_run;app+0x10"], false).assert_says("in Perl", &["unnamed"]);
    Case::in_runtime(Runtime::Perl, &["main;edit;app+0x10"], false).assert_says("unnamed", &["Perl"]);
}

#[test]
fn kernel_time_is_said_to_be_left_out() {
    Case::new(&[labels::KERNEL]).assert_says("ranking of functions leaves that time out", &["CAP_PERFMON"]);
}

#[test]
fn a_lower_rate_is_suggested_only_where_the_timer_cannot_keep_up() {
    let mut case = Case::new(&[labels::NOT_SAMPLED]);
    assert_eq!(case.advice(), "");
    case.fixture.profile.meta.interval_ns = 10_000;
    case.assert_says("lower --rate", &["kernel"]);
    case.fixture.spend("app", labels::KERNEL, 100.0);
    case.assert_says("It is in the kernel", &[]);
}

#[test]
fn a_daemon_is_suspected_only_of_a_long_wait_that_was_sampled_throughout() {
    for (wall_ms, samples_whole_runs, is_suspected) in
        [(1000.0, true, true), (400.0, true, false), (1000.0, false, false)]
    {
        let mut case = Case::new(&["main"]);
        case.fixture.mark("app", 0.0, wall_ms, MarkerKind::Run { number: 1, exit_status: 0 });
        case.recording.causes.options.samples_whole_runs = samples_whole_runs;
        assert_eq!(case.advice().contains("daemon"), is_suspected, "{wall_ms}");
    }
}
