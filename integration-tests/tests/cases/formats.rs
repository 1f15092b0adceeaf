//! What a release wrote opens, whole, in every later one. The fixtures are never written again.

use forkprof_integration_tests::{Lab, Profile, assert_near, row};

fn rows(lab: &Lab, view: &str) -> Vec<(String, f64)> {
    let report = lab.json(&format!("report --json {view}"));
    let row = |row: &serde_json::Value| {
        (row["name"].as_str().unwrap().to_owned(), row["self_ms"].as_f64().unwrap())
    };
    report["rows"].as_array().unwrap().iter().map(row).collect()
}

fn marker_lines(profile: &Profile) -> Vec<String> {
    let line = |marker: &forkprof_integration_tests::Marker| {
        // The stored profile is older than this field.
        let mut data = marker.data.clone();
        data.as_object_mut().unwrap().remove("fork");
        format!("{} {} {data}", marker.name, marker.start_ms)
    };
    profile.markers.iter().map(line).collect()
}

#[test]
fn a_profile_of_version_1_opens() {
    let lab = Lab::new();
    lab.ok("cp $FIXTURES/formats/profile-1.json.gz profile.json.gz");
    let stored = lab.profile();
    let functions = rows(&lab, "");
    for name in ["compute", "generated_work"] {
        let ms = stored.ms_where(|stack| stack.frames.last().unwrap() == name);
        assert!(
            ms > 10.0 && functions.iter().any(|row| row.0 == name && (row.1 - ms).abs() < 1e-6),
            "{functions:?}"
        );
    }
    assert_eq!(rows(&lab, "--by region")[0].0, "measured");
    assert!(rows(&lab, "--by command").iter().any(|row| row.0 == "./sample one 'two words'"));
    assert!(rows(&lab, "--off-cpu")[0].1 > 20.0);
}

/// Both fixtures are of one recording. Its binaries are gone, so only its generated code has names.
#[test]
fn a_spool_of_version_1_gives_the_profile_that_it_gave_then() {
    let lab = Lab::new();
    let summary = lab.ok("forkprof import $FIXTURES/formats/spool-1").stderr;
    assert!(!summary.contains("cut short"), "{summary}");
    let (now, then) = (lab.profile(), Profile::read(&Lab::fixture("formats/profile-1.json.gz")));
    for names in [&[][..], &["generated_work"], &["[off-cpu]"], &["[process start and exit]"]] {
        assert!(then.ms(names) > 0.0);
        now.assert_ms(names, then.ms(names), 0.001);
    }
    assert_eq!(marker_lines(&now), marker_lines(&then));
    assert_eq!(now.json["counters"], then.json["counters"]);
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let lab = Lab::new();
    lab.write("newer.spool", b"forkprofspl\n\x63\0\0\0");
    lab.fails("forkprof import newer.spool", 2, "newer forkprof");
    let mut profile = Profile::read(&Lab::fixture("formats/profile-1.json.gz")).json;
    profile["meta"]["forkprof"]["version"] = 99.into();
    lab.write("newer.json", profile.to_string());
    lab.fails("forkprof report newer.json", 2, "upgrade forkprof");
}

/// The second fixture is the first, as the viewer's own code has upgraded it.
#[test]
fn a_profile_of_version_2_opens_and_reads_the_same_in_the_viewers_format() {
    let lab = Lab::new();
    let stored = Profile::read(&Lab::fixture("formats/profile-2.json.gz"));
    let [ours, viewers] = ["profile-2", "profile-2-format-75"].map(|name| {
        ["report", "report --by line", "report --by process", "report --wall --tree", "annotate uneven"]
            .map(|view| lab.json(&format!("{view} --json $FIXTURES/formats/{name}.json.gz")))
    });
    assert_eq!(ours, viewers);
    assert!(stored.ms(&["uneven"]) > 50.0);
    stored.assert_ms(&["uneven"], ours[4]["total"].as_f64().unwrap(), 1e-6);
}

#[test]
fn a_profile_and_a_spool_of_counts_open() {
    let lab = Lab::new();
    lab.ok("forkprof import $FIXTURES/formats/spool-1-counts");
    let [imported, stored] = ["", "$FIXTURES/formats/profile-2-counts.json.gz"]
        .map(|file| lab.json(&format!("report --json {file}")));
    assert_eq!([&imported["unit"], &imported["total"]], [&stored["unit"], &stored["total"]]);
    assert_eq!(stored["unit"], "page-faults");
    assert_near("many", row(&stored, "many")["self"].as_f64().unwrap(), 3000.0, 0.04);
}

#[test]
fn a_profile_with_no_names_yet_says_how_to_get_them() {
    let lab = Lab::new();
    let mut profile = Profile::read(&Lab::fixture("formats/profile-1.json.gz")).json;
    profile["meta"].as_object_mut().unwrap().remove("forkprof");
    profile["meta"]["symbolicated"] = false.into();
    lab.write("samply.json", profile.to_string());
    assert!(lab.ok("forkprof report samply.json").stdout.contains("--presymbolicate"));
}
