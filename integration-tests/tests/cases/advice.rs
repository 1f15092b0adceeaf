//! The summary's advice names the real cause of a gap, for real programs.

use forkprof_integration_tests::{Lab, Profile, has};

#[track_caller]
fn assert_says(profile: &Profile, wanted: &str, unwanted: &[&str]) {
    let summary = &profile.summary;
    assert!(summary.contains(wanted) && !unwanted.iter().any(|text| summary.contains(text)), "{summary}");
}

#[test]
fn an_interpreter_whose_programs_are_not_shown_is_named_and_no_option_is_offered() {
    let lab = Lab::new();
    lab.write("loop.pl", "my $n; $n += $_ * $_ % 7 for 1 .. 4e6;");
    lab.write("loop.rb", "n = 0; 4_000_000.times { |i| n += i * i % 7 }");
    lab.write("loop.php", "<?php for ($i = $n = 0; $i < 3e7; $i++) $n += $i * $i % 7;");
    let php = "php -d opcache.enable_cli=1 -d opcache.jit_buffer_size=8M loop.php";
    for (command, name) in [("perl loop.pl", "Perl"), ("ruby loop.rb", "Ruby"), (php, "PHP")] {
        if has(&[&name.to_lowercase()]) {
            let wanted = format!("not those of the {name} program");
            assert_says(&lab.record(&format!("-- {command}")), &wanted, &["--jit", "debug", "--stack-size"]);
        }
    }
}

#[test]
fn a_runtime_is_told_by_what_its_file_is_and_not_by_its_name() {
    let lab = Lab::new();
    lab.write("ballast.c", "const char ballast[2 << 20] = {1};");
    for (name, flags) in [("node", "-rdynamic"), ("python3.13", "-static")] {
        lab.cc("unwinding", &format!("ballast.c {flags} -o {name}"));
        assert_says(&lab.record(&format!("-- ./{name} thread")), "work", &["--jit"]);
    }
    if has(&["perl"]) {
        lab.ok("cp $(command -v perl) node");
        assert_says(&lab.record("-- ./node -e '$n += $_ for 1 .. 5e6'"), "in Perl.", &["Node"]);
    }
}

#[test]
fn a_program_that_is_only_called_node_keeps_its_perf_map() {
    let lab = Lab::new();
    lab.cc("jit", "-o node");
    lab.record("--jit -- ./node plain");
    lab.ok("rm $(cat maps)");
}

#[test]
fn someone_who_passed_jit_is_told_why_it_gave_no_names() {
    let lab = Lab::new();
    if has(&["node"]) {
        let profile = lab.record("--jit -- env NODE_OPTIONS= node -e 'for (let i = 0; i < 3e8; i++);'");
        assert_says(&profile, "replaces its variables", &["--jit"]);
    }
}

#[test]
fn someone_who_named_a_folder_is_told_what_it_lacks() {
    let lab = Lab::new();
    lab.cc("unwinding", "-s");
    lab.ok("mkdir symbols");
    let record = || lab.record("-v --symbol-dir symbols -- ./unwinding thread");
    let lacking = record();
    assert_says(&lacking, "not in the folders that you named", &["with --symbol-dir"]);
    assert_says(&lacking, "/unwinding\": stripped, and no debug file was found", &["no such file"]);
    lab.cc("unwinding", "-O0 -o symbols/unwinding");
    assert_says(&record(), "symbols/unwinding is of another build; replace", &["with --symbol-dir"]);
    lab.cc("unwinding", "");
    lab.ok("mv unwinding symbols; strip symbols/unwinding -o unwinding");
    assert_says(&record(), "/unwinding\": symbols from \"symbols/unwinding\"", &["most of all in /tmp"]);
}

#[test]
fn a_larger_stack_size_is_suggested_only_where_it_helps() {
    let lab = Lab::new();
    lab.cc("unwinding", "");
    lab.cc("without_perf_events", "-DREFUSED=SYS_process_vm_readv -o refusing");
    let unread = |arguments: &str| Profile {
        summary: lab.ok(&format!("./refusing forkprof record {arguments}")).stderr,
        ..lab.profile()
    };
    assert_says(&unread("--stack-size 16k -- ./unwinding deep 48"), "Raise --stack-size", &["switches"]);
    assert_says(&unread("-- ./unwinding deep 200"), "may not be read", &["--stack-size", "switches"]);
    let switched = lab.record("--stack-size 16k -- ./unwinding other-stack");
    assert_says(&switched, "switches stacks", &["--stack-size"]);
}

#[test]
fn a_long_wait_raises_the_question_of_a_daemon() {
    let lab = Lab::new();
    assert_says(&lab.record("-- sleep 0.4"), "daemon outside its process tree", &[]);
    lab.cc("unwinding", "");
    assert_says(&lab.record("--duration 0.03 -- ./unwinding stub"), "ms CPU", &["daemon"]);
}
