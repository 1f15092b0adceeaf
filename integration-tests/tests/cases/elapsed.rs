//! `report --wall`, `--by process` and the summary of a tree, against paths that are known in another way.

use std::collections::BTreeMap;

use forkprof_integration_tests::{Lab, assert_near, assert_self_ms, has, row, row_names};
use serde_json::Value;

fn rows(report: &Value) -> &[Value] {
    report["rows"].as_array().unwrap()
}

fn number(value: &Value, key: &str) -> f64 {
    value[key].as_f64().unwrap_or_else(|| panic!("no {key} in {value}"))
}

/// The time on the path of the commands that hold `text`.
fn ms_of(report: &Value, text: &str) -> f64 {
    let own = rows(report).iter().filter(|row| row["command"].as_str().unwrap().contains(text));
    own.map(|row| number(row, "self_ms")).sum()
}

#[test]
fn the_path_of_a_generated_makefile_is_its_longest_chain() {
    if !has(&["make"]) {
        return;
    }
    let lab = Lab::new();
    lab.cc("waits", "");
    lab.drop_root();
    for seed in 0..4 {
        // Each job has its length, its end and the job that it waits for last. Any two end 60 ms apart or more.
        let (mut random, mut jobs) =
            (fastrand::Rng::with_seed(seed), Vec::<(u32, u32, Option<usize>)>::new());
        let mut rules = String::new();
        for index in 0..10 {
            let needs: Vec<_> = (0..index).filter(|_| random.u8(..3) == 0).collect();
            let last = needs.iter().copied().max_by_key(|&job| jobs[job].1);
            let start = last.map_or(0, |job| jobs[job].1);
            let end = (start + 60 * random.u32(1..5)..)
                .step_by(60)
                .find(|&end| jobs.iter().all(|job| job.1 != end))
                .unwrap();
            jobs.push((end - start, end, last));
            let needs: String = needs.iter().map(|job| format!(" job{job}")).collect();
            rules +=
                &format!("all: job{index}\njob{index}:{needs}\n\t./waits nap {} job{index}\n", end - start);
        }
        lab.write("Makefile", &rules);
        let profile = lab.record(&format!("-- make -s -j{}", if seed % 2 == 0 { "" } else { "10" }));
        let report = lab.json("report --json --wall --by command");
        let last = (0..jobs.len()).max_by_key(|&job| jobs[job].1);
        let chain: Vec<_> = std::iter::successors(last, |&job| jobs[job].2).collect();
        // make waits for each job's exec, so a job beside the path may hold it for a moment.
        let mut steps = profile.markers_of("CriticalPath");
        steps.retain(|step| step.end_ms - step.start_ms > 40.0);
        for (index, job) in jobs.iter().enumerate() {
            let (name, is_on_path) = (format!("job{index}"), chain.contains(&index));
            let (found, due) = (ms_of(&report, &name), if is_on_path { f64::from(job.0) } else { 0.0 });
            assert!(
                found >= due && found <= due * 1.2 + 40.0,
                "{name} has {found} ms of {due}\n{rules}{report}"
            );
            assert_eq!(
                steps.iter().any(|step| step.data["name"].as_str().unwrap().contains(&name)),
                is_on_path
            );
        }
        assert_near("all rows", ms_of(&report, ""), number(&report, "wall_ms"), 1e-4);
        assert!(
            report["time"] == "wall" && number(&report, "idle_ms") > 0.8 * number(&report, "wall_ms"),
            "{report}"
        );
    }
}

#[test]
fn the_busy_stage_of_a_pipeline_gets_the_time_and_a_job_beside_it_gets_none() {
    let lab = Lab::new();
    lab.cc("spend", "");
    lab.drop_root();
    for (line, busy) in
        [("./spend 400 | cat", "spend"), ("head -c 12M /dev/urandom | gzip | cat >/dev/null", "gzip")]
    {
        lab.record(&format!("-- sh -c '{line}'"));
        let report = lab.json("report --json --wall --by program");
        assert!(number(row(&report, busy), "self_ms") > 0.8 * number(&report, "wall_ms"), "{report}");
    }
    lab.record("-- sh -c './spend 300 & sleep 0.7; wait'");
    let folded = lab.ok("forkprof export --wall --format folded").stdout;
    let asleep =
        folded.lines().find_map(|line| line.strip_prefix("sleep;")?.rsplit_once(";[sleep] ")?.1.parse().ok());
    assert_near(&folded, asleep.unwrap_or(0.0), 700_000.0, 0.1);
    assert!(!folded.contains("spend;"), "{folded}");
    assert!(
        lab.ok("forkprof report --wall --command ./spend --program spend")
            .stdout
            .contains("None of that was on")
    );
}

/// A job's name, its start, and the times at which it let others start.
type Job = (String, f64, Vec<f64>);

/// The time of each name on the chain that a build tool's own log gives: each job follows the last to let it start.
fn logged_path(jobs: &[Job], slack_ms: f64) -> BTreeMap<&str, f64> {
    let (mut times, mut until) = (BTreeMap::new(), f64::MAX);
    loop {
        let releases = jobs
            .iter()
            .filter(|job| job.1 < until - slack_ms)
            .flat_map(|job| job.2.iter().map(move |&time| (job, time)));
        let Some((job, time)) =
            releases.filter(|&(_, time)| time <= until + slack_ms).max_by(|a, b| a.1.total_cmp(&b.1))
        else {
            return times;
        };
        *times.entry(&*job.0).or_default() += time - job.1;
        until = job.1;
    }
}

/// The share of the logged path that ours gives to the same jobs. `ours` has the time of a job, by its name.
fn agreement(logged: &BTreeMap<&str, f64>, ours: impl Fn(&str) -> f64) -> f64 {
    logged.iter().map(|(name, ms)| ms.min(ours(name))).sum::<f64>() / logged.values().sum::<f64>()
}

#[test]
fn the_path_of_a_ninja_build_agrees_with_its_log() {
    if !has(&["ninja"]) {
        return;
    }
    let lab = Lab::new();
    // A pool of one makes two chains, so that no job depends on which of two near ends freed its slot.
    let job = |name: &str, pool| {
        format!("build {name}.o: cc {}\n  pool = {pool}\n", Lab::fixture(&format!("{name}.c")).display())
    };
    let long = ["unwinding", "jit", "waits", "tasks", "lineage"].map(|name| job(name, "long")).concat();
    let pools = "pool long\n  depth = 1\npool short\n  depth = 1\n";
    lab.write(
        "build.ninja",
        format!("{pools}rule cc\n  command = gcc -O2 -g -c $in -o $out\n{long}{}", job("spend", "short")),
    );
    lab.record("-- ninja -j2");
    let job = |line: &str| match line.split('\t').collect::<Vec<_>>()[..] {
        [start, end, _, output, _] => {
            Some((output.replace(".o", ""), start.parse().ok()?, vec![end.parse().ok()?]))
        }
        _ => None,
    };
    let jobs: Vec<Job> = lab.read(".ninja_log").lines().filter_map(job).collect();
    let (logged, report) = (logged_path(&jobs, 1.0), lab.json("report --json --wall --by command"));
    let share = agreement(&logged, |name| {
        ms_of(&report, &format!("/{name}.c")) + ms_of(&report, &format!("-o {name}.o /"))
    });
    assert!(share > 0.75 && jobs.len() == 6, "{share} of {logged:?} in {report}");
}

#[test]
fn the_path_of_a_cargo_build_agrees_with_its_timings() {
    let lab = Lab::new();
    // With a job for every crate that is ready, only dependencies hold one back.
    let options = "-q --locked --offline --timings --target-dir target --config profile.dev.opt-level=0 -j8";
    lab.record(&format!("-- cargo check {options} --manifest-path $FIXTURES/../../Cargo.toml -p thiserror"));
    let page = lab.read("target/cargo-timings/cargo-timing.html");
    let units = page.split_once("const UNIT_DATA = ").unwrap().1;
    let units: Value = serde_json::Deserializer::from_str(units).into_iter().next().unwrap().unwrap();
    let job = |unit: &Value| {
        let (name, start) = (
            format!("/{}-{}/", unit["name"].as_str().unwrap(), unit["version"].as_str().unwrap()),
            number(unit, "start"),
        );
        let unblocks = unit["unblocked_rmeta_units"].as_array().is_some_and(|units| !units.is_empty());
        let metadata =
            unit["sections"][0][1]["end"].as_f64().or(unit["rmeta_time"].as_f64()).filter(|_| unblocks);
        (
            name,
            1e3 * start,
            metadata.into_iter().chain([number(unit, "duration")]).map(|time| 1e3 * (start + time)).collect(),
        )
    };
    let jobs: Vec<Job> = units.as_array().unwrap().iter().map(job).collect();
    let (logged, report) = (logged_path(&jobs, 15.0), lab.json("report --json --wall --by command"));
    let share = agreement(&logged, |name| ms_of(&report, name));
    assert!(share > 0.6, "{share} of {logged:?} in {}", lab.ok("forkprof report --wall --by command").stdout);
}

fn record_build(lab: &Lab) -> String {
    lab.cc("spend", "");
    lab.write("configure", "#!/bin/sh\nfor check in $(seq 20); do ./spend 20; done\nsleep 0.5\n");
    lab.write("build", "#!/bin/sh\n./spend 400 slow.c & ./spend 100 quick.c; wait\n");
    lab.ok("chmod +x configure build");
    lab.record("-- sh -c './configure; ./build; true'").summary
}

#[test]
fn the_summary_of_a_tree_leads_with_what_held_it_up() {
    let lab = Lab::new();
    let summary = record_build(&lab);
    let findings = [
        "cores busy",
        "First `sh ./configure`",
        "is sleep; then `sh ./build`",
        "in `sleep 0.5`",
        "`./spend 20` ran 20 times",
        "./spend 400 slow.c",
    ];
    for finding in findings {
        assert!(summary.contains(finding), "{finding}: {summary}");
    }
    let has_cores = std::thread::available_parallelism().unwrap().get() > 1;
    assert!(summary.contains("At most one of") || !has_cores, "{summary}");
    assert!(!summary.contains("vmlinux") && summary.lines().count() <= 30, "{summary}");
    assert!(lab.ok(summary.lines().last().unwrap()).stdout.contains("of elapsed time"));
}

#[test]
fn the_process_tree_folds_like_siblings_and_can_be_narrowed() {
    let lab = Lab::new();
    record_build(&lab);
    let tree = lab.json("report --json --by process");
    let expected = ["sh ./configure", "seq 20", "./spend 20", "sleep 0.5", "sh ./build"];
    // `seq` may be gone before its arguments are read.
    let is_listed = |(name, due): (&&str, &str)| due.starts_with(name);
    assert!(row_names(&tree)[1..].iter().zip(expected).all(is_listed), "{tree}");
    let (checks, build) = (row(&tree, "./spend 20"), row(&tree, "sh ./build"));
    assert_eq!([&checks["runs"], &checks["depth"], &build["depth"]], [20, 2, 1]);
    assert_near("the build with its descendants", number(build, "total_ms"), 500.0, 0.2);
    assert!(number(build, "start_ms") > 900.0 && number(build, "wall_ms") > 400.0, "{tree}");
    assert_near("one command", number(&lab.json("report --json --command slow.c"), "cpu_ms"), 400.0, 0.2);
    assert_self_ms(&lab.json("report --json --wall --by program --thread sleep"), "sleep", 500.0);
    for option in ["--command", "--thread", "--test"] {
        lab.fails(&format!("forkprof report {option} absent"), 2, "`absent`");
    }
}

#[test]
fn an_older_profile_gives_what_it_can_and_says_what_is_missing() {
    let lab = Lab::new();
    let report = lab.json("report --json --wall $FIXTURES/formats/profile-1.json.gz");
    let sum: f64 = rows(&report).iter().map(|row| number(row, "self_ms")).sum();
    assert_near("all rows", sum, number(&report, "wall_ms"), 1e-4);
    assert!(number(row(&report, "compute"), "self_ms") > 10.0, "{report}");
    assert!(report["notes"].to_string().contains("holds no waits"), "{report}");
}
