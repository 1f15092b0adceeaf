//! Containers that show another clock, or other CPUs, than the kernel has.

use forkprof_integration_tests::{Lab, assert_near, has_namespaces, row, skip};

#[test]
fn a_time_namespace_changes_no_figure() {
    let lab = Lab::new();
    if lab.run("unshare -Ur --time --fork true").status != 0 && !skip("time namespaces") {
        return;
    }
    lab.cc("regions", "");
    let within = |offset: i32| format!("unshare -Ur --time --monotonic={offset} --fork");
    for script in [
        format!("{} forkprof record -- ./regions", within(-3)),
        format!("{} forkprof record -- ./regions", within(86_400)),
        format!("forkprof record -- {} ./regions", within(86_400)),
    ] {
        lab.ok(&script);
        lab.profile().assert_ms(&["main", "measure"], 300.0, 0.15);
        let regions = lab.json("report --by region --json");
        assert_near(&script, row(&regions, "one round")["total_ms"].as_f64().unwrap(), 300.0, 0.15);
    }
}

#[test]
fn a_cpu_that_the_containers_list_hides_is_sampled_too() {
    let lab = Lab::new();
    if !has_namespaces() || lab.run("taskset -c 1 true").status != 0 && !skip("a second CPU") {
        return;
    }
    lab.cc("spend", "");
    lab.write("online", "0\n");
    let record =
        "taskset -c 1 forkprof record -- sh -c './spend 200; grep Cpus_allowed_list /proc/self/status'";
    lab.write("scene", format!("mount --bind online /sys/devices/system/cpu/online && {record}"));
    assert_eq!(lab.ok("unshare -Urm sh scene").stdout, "Cpus_allowed_list:\t1\n");
    lab.profile().assert_ms(&["main", "work"], 200.0, 0.15);
}
