//! Hand-written and relocated code has its true names and callers.

use forkprof_integration_tests::Lab;

#[test]
#[cfg(target_arch = "x86_64")]
fn assembly_is_unwound_despite_its_tables_and_its_labels_are_no_functions() {
    let lab = Lab::new();
    lab.cc("hidden", "");
    lab.record("-- ./hidden aligned").assert_calls(&["main", "aligned_kernel"], 20.0);
    lab.record("-- ./hidden wrong-entry").assert_calls(&["main", "under_wrong_entry", "misdescribed"], 20.0);
    let labels = lab.record("-- ./hidden labels");
    assert_eq!(labels.ms(&["again"]) + labels.ms(&["with_labels.next"]), 0.0, "{}", labels.summary);
    labels.assert_calls(&["main", "with_labels", "local_function"], 20.0);
}

#[test]
fn code_keeps_its_names_in_anonymous_memory_and_within_an_archive() {
    let lab = Lab::new();
    lab.cc("hidden", "");
    lab.record("-- ./hidden moved").assert_calls(&["main", "work"], 70.0);
    lab.write("member.c", "int in_member(void (*work)(double), double ms) { work(ms); return 1; }");
    lab.build("gcc -O2 -shared -fPIC -nostdlib -e in_member -o member.so member.c");
    lab.build("{ printf PK; head -c 65534 /dev/zero; cat member.so; echo more; } >bundle.zip");
    lab.record("-- ./hidden archive bundle.zip")
        .assert_calls(&["main", "call_into_archive", "in_member", "work"], 70.0);
}
