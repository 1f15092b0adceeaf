//! The HTML pages, in a browser. The assertions are in `fixtures/browser/pages.cjs`.

use forkprof_integration_tests::{Lab, has, has_browser};

const CHECK: &str = "node $FIXTURES/browser/pages.cjs";
const EXPORT: &str = "forkprof export -o page.html";

fn lab() -> Option<Lab> {
    has_browser().then(Lab::new)
}

#[test]
fn a_command_narrows_the_page_from_the_keyboard_and_its_arguments_stay_text() {
    let Some(lab) = lab() else { return };
    lab.cc("stages", "");
    lab.cc("spend", "");
    let markup = "'<img src=x onerror=alert(1)></script>'";
    lab.write("both", format!("./stages 300; ./spend 100 {markup}; true"));
    lab.record(&format!("--profile-name {markup} -- sh both"));
    lab.ok(&format!("forkprof report --json >all.json && {EXPORT} && {CHECK} commands page.html"));
}

#[test]
fn a_test_shows_what_it_waited_for() {
    let Some(lab) = lab().filter(|_| has(&["python3"])) else { return };
    lab.cc("spend", "");
    lab.ok("cp $FIXTURES/suites/waiting/test_waiting.py .");
    lab.record("-- python3 -m unittest test_waiting");
    lab.ok("forkprof report --json --wall >all.json && forkprof report --json --wall --test test_sleeps >one.json");
    lab.ok(&format!("{EXPORT} && {CHECK} tests page.html"));
}

#[test]
fn counts_stay_counts() {
    let Some(lab) = lab() else { return };
    lab.cc("touches", "");
    lab.record("-e page-faults -- ./touches 3000 9000");
    lab.ok(&format!("forkprof report --json >all.json && {EXPORT} && {CHECK} counts page.html"));
}

#[test]
fn a_comparison_plots_each_run_and_colours_what_changed() {
    let Some(lab) = lab() else { return };
    lab.cc("stages", "");
    lab.ok(&format!(
        "forkprof compare --runs 10 --html page.html './stages 10' './stages 40' && {CHECK} comparison page.html 10 parse"
    ));
}

#[test]
fn so_does_a_suite() {
    let Some(lab) = lab().filter(|_| has(&["make"])) else { return };
    lab.build("cp -r $FIXTURES/benchmarks/c old && cp -r old new && sed -i s/10000/30000/ new/work.c");
    lab.ok("cd new && forkprof bench --base ../old --runs 8 --html ../page.html -- make run-lines");
    lab.ok(&format!("{CHECK} comparison page.html 8 checksum"));
}
