//! Work whose timing could fool a sampler gets its true time.

use forkprof_integration_tests::{Lab, assert_near};

fn assert_start_up_has_its_time(lab: &Lab, tasks: &str) {
    let truth = lab.ok(&format!("rm -f profile.json.gz; forkprof record -- ./starts {tasks}")).stdout;
    let found = lab.profile().ms(&["run", "start_up"]);
    assert_near(&format!("start_up of {tasks}"), found, truth.trim().parse().unwrap(), 0.25);
}

#[test]
fn the_start_of_tasks_in_a_storm_gets_its_time_though_they_live_on() {
    let lab = Lab::new();
    lab.cc("starts", "");
    assert_start_up_has_its_time(&lab, "fork 300 6");
    lab.drop_root();
    assert_start_up_has_its_time(&lab, "thread 300 6");
}

#[test]
fn the_start_of_tasks_that_are_born_seldom_gets_its_time() {
    let lab = Lab::new();
    lab.cc("starts", "");
    lab.drop_root();
    assert_start_up_has_its_time(&lab, "fork 30 50");
}

#[test]
fn a_storm_that_began_before_the_sampling_gets_its_bursts() {
    let lab = Lab::new();
    lab.cc("tasks", "");
    let profile = lab.record("--delay 200 ./tasks fork 2000 0.3");
    let tasks = profile.markers_of("Process").into_iter().filter(|marker| marker.start_ms > 210.0).count();
    profile.assert_ms(&["run", "job"], 0.31 * tasks as f64, 0.3);
}

#[test]
fn work_in_step_with_a_round_period_gets_its_share() {
    let lab = Lab::new();
    lab.cc("metronome", "");
    for microseconds in [1000, 500, 2000] {
        let profile = lab.record(&format!("./metronome {microseconds}"));
        let share = profile.ms(&["on_beat"]) / (profile.ms(&["on_beat"]) + profile.ms(&["off_beat"]));
        assert!((0.25..0.35).contains(&share), "{share:.2} of each {microseconds} µs");
    }
}
