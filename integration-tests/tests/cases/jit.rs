//! Generated code has the names that perf maps and jitdumps give it.

use forkprof_integration_tests::{Lab, Profile, has_namespaces, skip};

const GENERATED: &str = "[generated code]";

fn lab() -> Lab {
    let lab = Lab::new();
    lab.cc("jit", "");
    lab
}

/// Records, and removes the maps that the fixture has left.
fn record(lab: &Lab, arguments: &str) -> Profile {
    let profile = lab.record(arguments);
    lab.ok("touch maps; rm -f $(cat maps) maps");
    profile
}

#[track_caller]
fn assert_ran(profile: &Profile, name: &str) {
    profile.assert_calls(&["run", name], 40.0);
    profile.assert_ms(&[name, "work"], 60.0, 0.3);
}

#[test]
fn an_untidy_map_is_read_before_it_vanishes() {
    let lab = lab();
    lab.drop_root();
    let profile = record(&lab, "-- ./jit untidy");
    for name in ["with two spaces", "caf\u{fffd}", GENERATED] {
        assert_ran(&profile, name);
    }
}

#[test]
fn a_map_covers_code_in_a_memfd() {
    assert_ran(&record(&lab(), "-- ./jit memfd"), "generated");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_leaf_with_no_frame_has_its_caller() {
    record(&lab(), "-- ./jit leaf").assert_calls(&["main", "run_loop", "loop"], 40.0);
}

#[test]
fn a_map_is_found_in_a_container() {
    if has_namespaces() {
        let inside =
            "exec 3<jit; mount -t tmpfs none /tmp && cat <&3 >/tmp/jit && chmod +x /tmp/jit && cd /tmp";
        assert_ran(
            &record(&lab(), &format!("-- unshare -Urpfm sh -c '{inside} && ./jit plain'")),
            "generated",
        );
    }
}

#[test]
fn a_map_that_is_older_than_the_process_or_another_users_is_ignored() {
    let lab = lab();
    let write = "map=/tmp/perf-$$.map; echo $map >> maps; echo 20000000 40 planted > $map";
    let with =
        |change: &str| record(&lab, &format!("-- bash -c '{write}; {change}; exec ./jit undescribed'"));
    assert_ran(&with("touch -d 1hour $map"), "planted");
    assert_ran(&with("touch -d -1hour $map"), GENERATED);
    assert_ran(&with("touch -d -1hour $map; exec ./jit appending"), GENERATED);
    if nix::unistd::geteuid().is_root() || skip("root") {
        assert_ran(&with("touch -d 1hour $map; chown 54321 $map"), GENERATED);
    }
}

#[test]
fn a_jitdump_names_each_address_at_each_moment() {
    let lab = lab();
    let profile = record(&lab, "--jit-markers -- ./jit dump");
    for name in ["earlier", "later", "moved", "frameless", "protected"] {
        assert_ran(&profile, name);
    }
    assert!(
        profile.frames_of("later").iter().all(|frame| frame.file == "/source.x" && frame.line == Some(42))
    );
    let compiled: Vec<_> =
        profile.markers.iter().filter_map(|marker| marker.data["function"].as_str()).collect();
    assert_eq!(compiled, ["earlier", "later", "moved", "frameless", "protected"]);
}

#[test]
fn a_child_keeps_its_parents_functions_as_of_the_fork_until_it_execs() {
    let profile = record(&lab(), "-- ./jit family");
    assert_ran(&profile, "inherited");
    assert_ran(&profile, GENERATED);
    assert!(profile.summary.contains("generated code with no name"), "{}", profile.summary);
}

#[test]
fn one_function_at_many_addresses_is_one_function() {
    let profile = record(&lab(), "--iteration-count 3 -- ./jit plain");
    profile.assert_ms(&["generated", "work"], 180.0, 0.3);
    assert_eq!(profile.frames_of("generated").len(), 1);
}
