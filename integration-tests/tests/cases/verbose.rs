//! `-v` and `-vv` explain on stderr, and change nothing else.

use forkprof_integration_tests::Lab;

#[test]
fn each_v_says_more_and_the_commands_own_is_left_to_it() {
    let lab = Lab::new();
    let record = |flags: &str| lab.ok(&format!("forkprof {flags} -q --duration 100 /bin/echo -v --verbose"));
    let [silent, verbose, before, detailed] = ["record", "record -v", "-v record", "record -vv"].map(record);
    for finished in [&silent, &verbose, &before, &detailed] {
        assert_eq!(finished.stdout, "-v --verbose\n");
    }
    assert_eq!(silent.stderr, "");
    for finished in [&verbose, &before, &detailed] {
        assert!(finished.stderr.contains("started /bin/echo as process"), "{finished:?}");
    }
    assert!(!verbose.stderr.contains("sampling is on") && detailed.stderr.contains("sampling is on"));
}

#[test]
fn every_subcommand_takes_it_and_prints_the_same_answer() {
    let lab = Lab::new();
    lab.ok("forkprof record --keep-spool true");
    for subcommand in [
        "report --json",
        "export --format folded",
        "diff profile.json.gz profile.json.gz",
        "import profile.json.gz.spool",
        "doctor",
        "completions bash",
        "man",
    ] {
        let [bare, verbose] = ["", "-vv"].map(|flag| lab.ok(&format!("forkprof {subcommand} {flag}")));
        assert_eq!(verbose.stdout, bare.stdout, "{subcommand}");
        assert!(verbose.stderr.contains("forkprof [") && !bare.stderr.contains("forkprof ["), "{subcommand}");
    }
    assert!(
        lab.ok("forkprof compare -v --runs 1 true true").stderr.contains("run 1 of 1 of the new command")
    );
    lab.fails("forkprof load -v absent", 2, "forkprof [");
}

#[test]
fn a_programs_name_cannot_steer_the_terminal() {
    let lab = Lab::new();
    let said = lab.ok(r"cp /bin/true $'a\e[2J\nb'; forkprof record -qvv ./a*").stderr;
    assert!(said.contains(r"./a\u{1b}[2J\nb") && !said.contains('\x1b'), "{said}");
    assert!(said.lines().all(|line| line.starts_with("forkprof [")), "{said}");
}
