//! Stacks reach their true root, or say that they do not.

use forkprof_integration_tests::{Lab, Profile, Stack, has};

const NO_TABLES: &str = "-g0 -fno-asynchronous-unwind-tables -fno-unwind-tables";

fn record(lab: &Lab, case: &str) -> Profile {
    lab.record(&format!("-- ./unwinding {case}"))
}

#[test]
fn hard_frames_are_crossed_by_root_and_by_an_ordinary_user() {
    let lab = Lab::new();
    lab.cc("unwinding", "");
    for _ in 0..2 {
        let signal = record(&lab, "signal");
        signal.assert_calls(&["handler", "work"], 70.0);
        signal.assert_stacks("work", 70.0, |stack| stack.has(&["_start", "main", "with_signal", "handler"]));
        record(&lab, "vfork").assert_calls(&["main", "with_vfork", "work"], 70.0);
        record(&lab, "thread").assert_calls(&["in_thread", "work"], 70.0);
        record(&lab, "coroutine").assert_calls(&["__start_context", "in_coroutine", "work"], 70.0);
        record(&lab, "realigned").assert_calls(&["main", "realigned", "work"], 70.0);
        record(&lab, "noreturn").assert_calls(&["main", "ends_in_a_call", "never_returns", "work"], 70.0);
        lab.drop_root();
    }
}

#[test]
fn the_vdso_and_stubs_have_names_and_callers() {
    let lab = Lab::new();
    lab.cc("unwinding", "");
    let vdso = record(&lab, "vdso");
    vdso.assert_stacks("__vdso_clock_gettime", 20.0, |stack| stack.has(&["_start", "main", "read_clock"]));
    // lld writes no unwind entry for its stubs.
    for linker in ["bfd", "lld"].into_iter().filter(|linker| has(&[&format!("ld.{linker}")])) {
        lab.cc("unwinding", &format!("-fuse-ld={linker} -Wl,-z,lazy"));
        record(&lab, "stub").assert_calls(&["main", "call_stub", "strlen@plt"], 70.0);
    }
}

#[test]
fn a_handler_on_another_stack_needs_frame_pointers_to_reach_the_root() {
    let lab = Lab::new();
    lab.cc("unwinding", "");
    record(&lab, "other-stack")
        .assert_stacks("work", 70.0, |stack| stack.is_truncated() && !stack.has(&["main"]));
    lab.cc("unwinding", "-O0 -fno-omit-frame-pointer");
    record(&lab, "other-stack")
        .assert_stacks("work", 70.0, |stack| stack.has(&["main", "with_signal", "handler"]));
}

#[test]
fn each_source_of_unwind_data_serves() {
    let lab = Lab::new();
    let check = || lab.record("-- ./calls 100").assert_calls(&["main", "outer", "middle", "inner"], 70.0);
    lab.cc("calls", "-fno-asynchronous-unwind-tables");
    lab.ok("readelf -S calls | grep -q debug_frame");
    check();
    lab.ok("objcopy --only-keep-debug calls calls.debug && objcopy -S --add-gnu-debuglink=calls.debug calls");
    check();
    lab.cc("calls", &format!("{NO_TABLES} -fno-omit-frame-pointer"));
    check();
}

#[test]
fn stale_return_addresses_never_become_callers() {
    let lab = Lab::new();
    for flags in [String::new(), NO_TABLES.into(), format!("{NO_TABLES} -fno-omit-frame-pointer")] {
        lab.cc("unwinding", &flags);
        let profile = record(&lab, "decoys");
        assert_eq!(profile.ms(&["decoy", "among_decoys"]) + profile.ms(&["decoy", "work"]), 0.0, "{flags}");
        profile.assert_stacks("among_decoys", 40.0, |stack| {
            stack.has_calls(&["main", "among_decoys"]) || stack.has_calls(&["[truncated]", "among_decoys"])
        });
    }
}

#[test]
fn a_compilers_stacks_reach_their_roots() {
    let lab = Lab::new();
    let profile =
        lab.record("-- bash -c 'for i in 1 2 3 4 5; do gcc -O2 -pthread $FIXTURES/unwinding.c; done'");
    assert!(profile.ms_where(Stack::is_truncated) < 0.03 * profile.ms(&[]), "{}", profile.summary);
}
