//! `forkprof report` on real recordings.

use forkprof_integration_tests::{Lab, assert_near, assert_self_ms, has, row, row_names};

/// Two runs of `fast` and one of `slow`, whose binaries are then gone.
fn record_two_programs(lab: &Lab) {
    lab.cc("spend", "-o fast -DNAME=sprint");
    lab.cc("spend", "-o slow -DNAME=crawl");
    lab.record("-- sh -c './fast 50; ./slow 300; ./fast 100; rm fast slow'");
}

#[test]
fn every_view_needs_only_the_profile() {
    let lab = Lab::new();
    record_two_programs(&lab);

    let functions = lab.json("report --json");
    assert_eq!((&functions["schema"], &row_names(&functions)[..2]), (&1.into(), &["crawl", "sprint"][..]));
    assert_self_ms(&functions, "crawl", 300.0);
    let times = functions["rows"].as_array().unwrap().iter().map(|row| row["self_ms"].as_f64().unwrap());
    assert!(times.clone().is_sorted_by(|a, b| a >= b));
    assert_near("all rows", times.sum(), functions["cpu_ms"].as_f64().unwrap(), 0.001);

    let programs = lab.json("report --json --by program");
    assert_self_ms(&programs, "fast", 150.0);
    assert_eq!(["fast", "slow", "sh"].map(|name| row(&programs, name)["runs"].as_u64()), [2, 1, 1].map(Some));
    assert_self_ms(&lab.json("report --json --by command"), "./fast 100", 100.0);
    assert_self_ms(&lab.json("report --json --by thread"), "slow", 300.0);
    assert_self_ms(&lab.json("report --json --by library"), "slow", 300.0);
    assert!(row_names(&lab.json("report --json --by line"))[0].starts_with("spend.c:"));
    assert_eq!(row_names(&lab.json("report --json --program fast --top 1")), ["sprint"]);
    assert_eq!(row_names(&lab.json("report --json --callers craw"))[..2], ["crawl", "main"]);
    assert_eq!(row_names(&lab.json("report --json --tree"))[..2], ["slow", "_start"]);
    lab.fails("forkprof report --program absent", 2, "fast");
}

#[test]
fn a_build_shows_its_slow_source_file() {
    let lab = Lab::new();
    let function =
        |number| format!("int f{number}(int x) {{ while (x % 7) x = x * {number} + 1; return x; }}\n");
    lab.write("large.c", (0..400).map(function).collect::<String>());
    lab.write("small.c", function(0));
    lab.record("-- sh -c 'for f in small large; do gcc -O2 -Wall -Wextra -c $f.c; done'");
    let commands = lab.json("report --json --by command --program cc1");
    assert_eq!(row_names(&commands), ["cc1 … large.c …", "cc1 … small.c …"]);
}

#[test]
fn subshells_are_no_runs_and_keep_the_names_that_they_chose() {
    let lab = Lab::new();
    lab.write(
        "script",
        "( (sleep 0.2; :); printf worker > /proc/self/comm; for ((i = 0; i < 20000; i++)); do :; done ); :",
    );
    lab.record("-- bash script");
    let commands = lab.json("report --json --by command");
    let [script, sleep] = ["bash script", "sleep 0.2"].map(|name| row(&commands, name));
    assert_eq!((&script["runs"], &script["forks"], &sleep["runs"]), (&1.into(), &2.into(), &1.into()));
    let wall_ms =
        lab.json("diff --json profile.json.gz profile.json.gz")["wall"]["base_ms"].as_f64().unwrap();
    assert!((200.0..=wall_ms).contains(&script["wall_ms"].as_f64().unwrap()), "{script} in {wall_ms} ms");
    assert_eq!(row(&lab.json("report --json --by thread"), "worker")["program"], "bash");
}

#[test]
fn a_program_that_is_started_through_the_loader_has_its_own_name() {
    let lab = Lab::new();
    lab.cc("spend", "-o app");
    lab.cc("spend", "-o brief");
    let loader = r"loader=$(ldd app | grep -o '/\S*/ld-linux\S*')";
    lab.write("script", format!("{loader}; $loader --library-path . ./app 50; $loader ./brief 0; :"));
    lab.record("-- sh script");
    let programs = lab.json("report --json --by program");
    assert_self_ms(&programs, "app", 50.0);
    assert_eq!(row(&programs, "brief")["runs"], 1);
    assert_eq!(row(&lab.json("report --json --by thread"), "app")["program"], "app");
}

#[test]
fn regions_narrow_cpu_time_and_blocked_time() {
    let lab = Lab::new();
    lab.cc("regions", "");
    lab.record("--off-cpu -- ./regions");
    let regions = lab.json("report --json --by region");
    assert_self_ms(&regions, "one round", 300.0);
    assert_eq!(row(&regions, "one round")["runs"], 3);
    let inside = lab.json("report --json --region 'one round'");
    assert_self_ms(&inside, "measure", 300.0);
    assert!(!row_names(&inside).contains(&"prepare"));
    let pause = lab.json("report --json --region pause --off-cpu");
    assert!(
        pause["off_cpu_ms"].as_f64().unwrap() > 190.0 && pause["cpu_ms"].as_f64().unwrap() < 50.0,
        "{pause}"
    );
}

#[test]
fn text_fits_the_terminal_and_has_colour_only_on_one() {
    if !has(&["script"]) {
        return;
    }
    let lab = Lab::new();
    lab.cc("spend", &format!("-o $'red\\e[31m' -DNAME={}", "long_".repeat(30)));
    lab.record("-- ./red* 100 $'\\e]0;title\\a'");
    for view in ["--by function", "--by command", "--by thread", "--by library", "--tree"] {
        let text = lab.ok(&format!("COLUMNS=44 forkprof report {view}")).stdout;
        assert!(text.lines().all(|line| line.chars().count() <= 44) && !text.contains('\x1b'), "{text}");
    }
    let on_terminal = |variables| {
        lab.ok(&format!(
            "TERM=xterm {variables} script -qec 'stty rows 24 cols 60; forkprof report' /dev/null"
        ))
        .stdout
    };
    assert!(on_terminal("NO_COLOR=").contains("\x1b[1m"));
    let plain = on_terminal("NO_COLOR=1");
    assert!(!plain.contains('\x1b') && plain.lines().all(|line| line.chars().count() <= 60), "{plain}");
}

#[test]
fn other_files_are_refused_by_name() {
    let lab = Lab::new();
    let mut newer = lab.record("-- true").json;
    newer["meta"]["preprocessedProfileVersion"] = 999.into();
    lab.write("newer.json", newer.to_string());
    lab.write("other.json", r#"{"name": "package"}"#);
    lab.ok("head -c -40 profile.json.gz > cut.json.gz");
    for name in ["newer.json", "other.json", "cut.json.gz", "absent.json"] {
        for command in ["report", "export --format folded", "diff profile.json.gz"] {
            lab.fails(&format!("forkprof {command} {name}"), 2, name);
        }
    }
}

#[test]
fn completions_and_the_manual_know_the_subcommands() {
    let lab = Lab::new();
    let completed = "source <(forkprof completions bash); COMP_WORDS=(forkprof compare --fail); COMP_CWORD=2; \
                     _forkprof forkprof --fail compare; echo ${COMPREPLY[*]}";
    assert_eq!(lab.ok(completed).stdout, "--fail-above\n");
    let manual = lab.ok("forkprof man").stdout;
    assert!(manual.contains(".SH \"FORKPROF COMPARE\"") && manual.contains(r"\-\-fail\-above"));
}
