//! Stacks that go on beyond the copy in their samples are whole, and have no caller that never made the call.

use forkprof_integration_tests::{Lab, Profile, Stack};

fn levels(stack: &Stack, name: &str) -> usize {
    stack.frames.iter().filter(|frame| *frame == name).count()
}

#[test]
fn stacks_of_500_kib_that_take_turns_keep_their_own_callers() {
    let lab = Lab::new();
    lab.cc("depths", "");
    for _ in 0..2 {
        for case in ["turns", "thread"] {
            let profile = lab.record(&format!("-- ./depths {case} 125"));
            for (leaf, caller) in [("left_leaf", "via_left"), ("right_leaf", "via_right")] {
                let calls = [&["take_turns", caller][..], &["wide"; 125], &[leaf]].concat();
                profile.assert_calls(&calls, 200.0);
            }
        }
        lab.drop_root();
    }
}

#[test]
fn the_callers_above_an_untouched_buffer_are_found_and_so_are_the_frames_that_later_fill_it() {
    let lab = Lab::new();
    lab.cc("depths", "-fno-stack-clash-protection");
    let profile = lab.record("-- ./depths buffer 200");
    profile.assert_calls(&["main", "with_buffer", "first_leaf"], 500.0);
    let whole = profile.ms_where(|stack| stack.has(&["main", "second_leaf"]) && levels(stack, "wide") == 200);
    assert!(whole > 450.0, "{}", profile.summary);
}

#[test]
fn thirty_thousand_frames_are_whole_and_every_report_copes() {
    let lab = Lab::new();
    lab.cc("depths", "");
    lab.record("-- ./depths narrow 30000").assert_stacks("first_leaf", 500.0, |stack| {
        stack.has(&["main"]) && levels(stack, "descend") == 30_001
    });
    for arguments in [
        "report --tree",
        "report --tree --json",
        "report --callers descend",
        "diff profile.json.gz profile.json.gz",
    ] {
        lab.ok(&format!("forkprof {arguments}"));
    }
    for format in ["folded", "svg", "pprof"] {
        lab.ok(&format!("forkprof export --format {format} -o exported"));
    }
}

#[test]
fn where_memory_may_not_be_read_frame_pointers_go_on_as_far_as_the_kernel_follows_them() {
    let lab = Lab::new();
    lab.cc("without_perf_events", "-DREFUSED=SYS_process_vm_readv -o refusing");
    let record = |kib: u32| {
        let summary = lab.ok(&format!("./refusing forkprof record -- ./unwinding deep {kib}")).stderr;
        Profile { summary, ..lab.profile() }
    };
    lab.cc("unwinding", "");
    record(48)
        .assert_stacks("work", 70.0, |stack| stack.frames[0] == "_start" && levels(stack, "descend") == 12);
    record(200).assert_stacks("work", 70.0, |stack| stack.has_calls(&["[truncated]", "descend"]));
    lab.cc("unwinding", "-fno-omit-frame-pointer");
    record(400).assert_stacks("work", 70.0, |stack| stack.has(&["main"]) && levels(stack, "descend") == 100);
    record(4000).assert_stacks("work", 70.0, Stack::is_truncated);
}

#[test]
fn a_program_that_needs_none_of_this_wakes_no_reader() {
    let lab = Lab::new();
    lab.cc("unwinding", "");
    let starts_readers =
        |case: &str| lab.record(&format!("-vv -- ./unwinding {case}")).summary.contains("reader of memory");
    assert!(!starts_readers("deep 48") && starts_readers("deep 200"));
}
