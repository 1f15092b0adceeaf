//! What each guest runs, and what must come of it.

use forkprof_integration_tests::{Profile, Stack, assert_near, versions, waits_of};

use crate::guest::{Guest, Outcome, Processor};

pub struct Case {
    pub name: String,
    /// For busybox's shell. It must leave `profile.json.gz`.
    pub line: String,
    pub check: fn(&Outcome),
}

/// Two overlays, as two containers have. `chmod` copies each program up, which gives it another inode.
pub const SETUP: &str = "
    insmod /lib/overlay.ko
    cd /tmp
    for name in first second; do
        mkdir -p $name/lower $name/upper $name/work $name/merged
        cp /bin/$name $name/lower/program
        mount -t overlay -o lowerdir=$name/lower,upperdir=$name/upper,workdir=$name/work overlay $name/merged
        chmod 755 $name/merged/program
    done";

const NO_TABLES: &str = "-g0 -fno-asynchronous-unwind-tables -fno-unwind-tables";

/// Builds the programs into the guest, and lists the cases.
pub fn prepare(guest: &Guest) -> Vec<Case> {
    guest.cc("first", "calls", "-DNAME=first");
    guest.cc("second", "calls", "-DNAME=second");
    guest.cc("lineage", "lineage", "-ldl");
    guest.cc("tasks", "tasks", "");
    guest.cc("depths", "depths", "-fomit-frame-pointer");
    guest.cc("waits", "waits", "-fomit-frame-pointer");
    let mut cases = Vec::new();
    let mut record = |name: &str, script: &str, check| {
        let line = format!("forkprof record -- sh -c '{script}'");
        cases.push(Case { name: name.into(), line, check });
    };
    record("status", "echo out; first 100; exit 7", the_command_is_undisturbed);
    record(
        "tree",
        "lineage fork; lineage thread-execs /bin/first 100; lineage leader-exits",
        the_tree_is_followed,
    );
    record("short", "ROUNDS=125000 tasks exec 600 0; times", short_tasks_get_their_time);
    record("crowd", "tasks thread 16 20 together; tasks fork 16 20 together", a_crowd_keeps_its_stacks);
    record("waits", "waits kinds", waits_have_their_kinds_and_callers);
    // Emulated CPUs that take turns cannot wake a reader in time.
    if guest.machine.cpus == 1 {
        record("deep", "depths turns 40", deep_stacks_keep_their_own_callers);
        guest.python("turns.py");
        // With no seed, it would wait for a guest to gather entropy.
        record(
            "python",
            "PYTHONHOME=/ PYTHONHASHSEED=0 python3 -S /etc/turns.py",
            python_has_no_impossible_stack,
        );
    }
    record("kernel", "dd if=/dev/zero of=/dev/null bs=1M count=200", kernel_time_has_frames_or_a_label);
    record(
        "replaced",
        "for name in first second; do cp /bin/$name program; ./program 100; done; rm program",
        each_program_has_its_own_names,
    );
    // Outside the namespace, the second program's path leads to the first.
    record(
        "overlay",
        "/tmp/first/merged/program 100
        unshare -Urm sh -c \"mount --bind /tmp/second/merged /tmp/first/merged; /tmp/first/merged/program 100\"",
        each_program_has_its_own_names,
    );

    let mut unwind = |name: &str, flags: &str| {
        guest.cc(name, "unwinding", flags);
        let script = format!("for case in {HARD_FRAMES}; do cp /bin/{name} $case; ./$case $case 48; done");
        record(name, &script, hard_frames_are_crossed);
    };
    unwind("lean", "-fomit-frame-pointer");
    // The rest depend on the processor alone, and the ordinary tests cover x86-64.
    if guest.machine.processor == Processor::Aarch64 {
        let protected = "-fno-omit-frame-pointer -mbranch-protection=standard";
        unwind("protected", protected);
        unwind("bare", &format!("-fomit-frame-pointer {NO_TABLES}"));
        unwind("framed", &format!("{protected} {NO_TABLES}"));
        record("chain", "protected deep 400", frame_pointers_carry_a_stack_past_the_window);
        for (index, go) in versions("FORKPROF_TEST_GOS", "go").iter().enumerate() {
            let name = format!("go{index}");
            guest.go(&name, "allocating", go);
            record(&name, &name, go_stacks_are_whole);
        }
        // Only this emulator has a PMU. It counts instructions well, but interrupts for them at most every 4 ms.
        guest.cc("lines", "lines", "");
        for event in ["cycles", "instructions"] {
            let line =
                format!("forkprof record -e {event} -- lines 10 && forkprof annotate --json --asm host");
            cases.push(Case { name: event.into(), line, check: a_loops_instructions_are_counted });
        }
    }
    // Emulated CPUs that take turns cannot drain a rush of samples in time.
    if guest.machine.cpus == 1 {
        guest.cc("touches", "touches", "");
        let line = "forkprof record -e page-faults -- touches 3000 9000".into();
        cases.push(Case { name: "faults".into(), line, check: page_faults_are_counted });
    }
    cases
}

/// Asserts that `calls` have their true time, under just these callers.
#[track_caller]
fn assert_time(Outcome { profile, machine, .. }: &Outcome, calls: &[&str], true_ms: f64) {
    let (least, most) = machine.shares_of_true_time();
    profile.assert_calls(calls, least * true_ms);
    let found = profile.ms(calls);
    assert!(found <= most * true_ms, "{calls:?} has {found:.1} ms of a true {true_ms}\n{}", profile.summary);
}

fn the_command_is_undisturbed(outcome: &Outcome) {
    assert_eq!((outcome.status, outcome.stdout.as_str()), (7, "out\n"), "{}", outcome.profile.summary);
    assert_time(outcome, &["main", "outer", "middle", "first"], 100.0);
}

fn the_tree_is_followed(outcome: &Outcome) {
    for calls in [["main", "in_child"], ["middle", "first"], ["survive", "in_survivor"]] {
        assert_time(outcome, &calls, 100.0);
    }
    assert_eq!(outcome.profile.ms_where(|stack| stack.has(&["first"]) && stack.program != "first"), 0.0);
}

/// Each task does a fixed amount of work. One that ran until its clock said stop would read short, since the
/// interrupts of a burst would lengthen only the rest of its life.
fn short_tasks_get_their_time(Outcome { profile, stdout, machine, is_root, .. }: &Outcome) {
    let (charged, in_job): (Vec<_>, Vec<_>) = stdout.split_whitespace().partition(|time| time.ends_with('s'));
    let ms = |time: &&str| 1e3 * time.trim_start_matches("0m").trim_end_matches('s').parse::<f64>().unwrap();
    profile.assert_ms(&[], charged.iter().map(ms).sum(), 0.1);
    let true_ms: f64 = in_job.iter().map(|ms| ms.parse::<f64>().unwrap()).sum();
    let ((least, most), found) = (machine.shares_of_true_time(), profile.ms(&["job"]));
    // `docs/accounting.md` gives the range for a slow CPU whose kernel is sampled too.
    let least = if *is_root { least.min(0.45) } else { least };
    // An emulated CPU can stall for a task's whole life while another has its turn. That time must be labelled.
    let stalled = if machine.cpus > 1 { profile.ms(&["[not sampled]"]) } else { 0.0 };
    let is_right = found > 0.0 && found + stalled >= least * true_ms && found < most * true_ms;
    assert!(is_right, "job has {found} ms of a true {true_ms}\n{}", profile.summary);
    assert_eq!(profile.markers_of("Process").iter().filter(|marker| marker.program == "tasks").count(), 601);
}

fn a_crowd_keeps_its_stacks(outcome: &Outcome) {
    assert_time(outcome, &["run", "job"], 32.0 * 20.0);
}

fn waits_have_their_kinds_and_callers(Outcome { profile, .. }: &Outcome) {
    let waits = waits_of(profile);
    for kind in ["sleep", "child", "lock", "pipe", "socket", "timeout"] {
        let is_own = |wait: &Stack| wait.category == kind && wait.has(&["main", &format!("in_{kind}")]);
        assert!(waits.iter().any(|wait| is_own(wait) && wait.ms > 100.0), "{kind} in {waits:#?}");
    }
}

fn deep_stacks_keep_their_own_callers(outcome: &Outcome) {
    for (leaf, caller) in [("left_leaf", "via_left"), ("right_leaf", "via_right")] {
        outcome.profile.assert_calls(&[&["take_turns", caller][..], &["wide"; 40], &[leaf]].concat(), 200.0);
    }
}

fn python_has_no_impossible_stack(outcome: &Outcome) {
    assert_time(outcome, &["<module>", "alternate"], outcome.stdout.trim().parse().unwrap());
    for (leaf, caller) in [("left_leaf", "left"), ("right_leaf", "right")] {
        outcome.profile.assert_calls(&["alternate", caller, leaf], 5.0);
    }
}

fn kernel_time_has_frames_or_a_label(Outcome { profile, is_root, .. }: &Outcome) {
    let in_kernel = profile.ms(&[if *is_root { "vfs_read" } else { "[kernel]" }]);
    assert!(in_kernel > 0.5 * profile.ms(&[]), "{}", profile.summary);
}

fn each_program_has_its_own_names(outcome: &Outcome) {
    for name in ["first", "second"] {
        assert_time(outcome, &["main", "outer", "middle", name], 100.0);
    }
}

/// The cases of `unwinding.c`. Each runs as a program of its own name.
const HARD_FRAMES: &str = "signal vfork thread coroutine realigned noreturn deep vdso decoys";

fn hard_frames_are_crossed(Outcome { profile, machine, .. }: &Outcome) {
    let of = |program: &str| {
        let stacks = profile.stacks.iter().filter(|stack| stack.program == program).cloned().collect();
        Profile { json: ().into(), stacks, markers: Vec::new(), summary: profile.summary.clone() }
    };
    let least = 100.0 * machine.shares_of_true_time().0;
    let is_whole = |stack: &Stack, callers: &[&str]| stack.frames[0] == "_start" && stack.has_calls(callers);
    of("signal").assert_stacks("work", least, |stack| {
        is_whole(stack, &["main", "with_signal", "interrupted"]) && stack.has_calls(&["handler", "work"])
    });
    of("vfork").assert_calls(&["main", "with_vfork", "work"], least);
    of("thread").assert_calls(&["in_thread", "work"], least);
    of("coroutine").assert_calls(&["in_coroutine", "work"], least);
    of("realigned").assert_calls(&["main", "realigned", "work"], least);
    of("noreturn").assert_calls(&["main", "ends_in_a_call", "never_returns", "work"], least);
    let deep = [&["main"][..], &["descend"; 12], &["work"]].concat();
    of("deep").assert_stacks("work", least, |stack| is_whole(stack, &deep));
    of("decoys").assert_calls(&["main", "among_decoys"], least);

    let vdso = of("vdso");
    assert_eq!(
        vdso.ms_where(|stack| stack.is_truncated() && stack.category != "Kernel"),
        0.0,
        "{:?}",
        vdso.stacks
    );
    // An emulated x86-64 has no clock that the vDSO can read.
    if machine.processor == Processor::Aarch64 {
        vdso.assert_stacks("__kernel_clock_gettime", 20.0, |stack| {
            is_whole(stack, &["main", "read_clock"])
                && stack.has_calls(&["clock_gettime", "__kernel_clock_gettime"])
        });
    }
}

fn frame_pointers_carry_a_stack_past_the_window(Outcome { profile, .. }: &Outcome) {
    profile.assert_calls(&[&["main"][..], &["descend"; 100], &["work"]].concat(), 90.0);
}

fn go_stacks_are_whole(Outcome { profile, .. }: &Outcome) {
    let in_main = ["runtime.goexit", "runtime.main", "main.main", "main.repeat"];
    let is_under = |stack: &Stack, calls: &[&str]| stack.has_calls(&[&in_main, calls].concat());
    profile.assert_stacks("main.allocate", 100.0, |stack| is_under(stack, &["main.allocate"]));
    profile.assert_stacks("main.leaf", 100.0, |stack| is_under(stack, &["main.compute", "main.leaf"]));
    let has_inner_root = |stack: &Stack| stack.frames[1..].iter().any(|frame| frame == "runtime.goexit");
    assert_eq!(profile.ms_where(has_inner_root), 0.0);
    assert!(profile.ms_where(Stack::is_truncated) < 0.03 * profile.ms(&[]), "{}", profile.summary);
}

/// The loop has 100 million rounds of three instructions, and an emulated instruction takes two cycles.
fn a_loops_instructions_are_counted(Outcome { profile, stdout, .. }: &Outcome) {
    let code: serde_json::Value = serde_json::from_str(stdout).unwrap();
    let count = if code["unit"] == "cycles" { 6e8 } else { 3e8 };
    profile.assert_ms(&["main", "host"], count, 0.1);
    let rows = code["parts"][0]["rows"].as_array().unwrap();
    let is_in_loop = |row: &&serde_json::Value| {
        ["add ", "cmp ", "b."].iter().any(|start| row["text"].as_str().unwrap().starts_with(start))
    };
    let in_loop = rows.iter().filter(is_in_loop).map(|row| row["total"].as_f64().unwrap()).sum();
    assert_near("the loop", in_loop, count, 0.1);
}

fn page_faults_are_counted(Outcome { profile, .. }: &Outcome) {
    profile.assert_ms(&["main", "many"], 9000.0, 0.02);
}
