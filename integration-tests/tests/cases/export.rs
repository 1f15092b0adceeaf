//! `forkprof export` on a real recording.

use forkprof_integration_tests::{Lab, assert_near, has};

fn recorded() -> Lab {
    let lab = Lab::new();
    lab.cc("stages", "");
    lab.record("-- ./stages 200");
    lab
}

#[test]
fn folded_stacks_hold_all_the_time() {
    let lab = recorded();
    let folded = lab.ok("forkprof export --format folded").stdout;
    let ms = |part: &str| {
        let lines = folded.lines().filter(|line| line.contains(part));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap() / 1000.0).sum()
    };
    assert_near("all stacks", ms(""), lab.profile().ms(&[]), 0.001);
    assert_near("parse", ms(";main;parse"), 200.0, 0.3);
}

#[test]
fn go_reads_the_pprof() {
    if !has(&["go"]) {
        return;
    }
    let lab = recorded();
    let top = lab.ok("forkprof export --format pprof -o out.pb.gz && rm stages && go tool pprof -top -unit=ms out.pb.gz").stdout;
    let first = top.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap();
    assert!(first.ends_with(" parse"), "{top}");
    assert_near("parse", first.trim().split("ms").next().unwrap().parse().unwrap(), 200.0, 0.3);
}

#[test]
fn a_flame_graph_is_well_formed_whatever_the_names_and_needs_no_network() {
    if !has(&["python3"]) {
        return;
    }
    let lab = Lab::new();
    lab.cc("spend", "-g0");
    lab.ok("objcopy --redefine-sym $'work=</title><script>]]>&\\e[5m' spend");
    lab.record("--profile-name '<b>&' -- ./spend 100");
    lab.ok("forkprof export --format svg -o out.svg");
    let titles = "import xml.etree.ElementTree as E; print(*(e.text for e in E.parse('out.svg').findall('.//{*}title')))";
    assert!(lab.ok(&format!("python3 -c \"{titles}\"")).stdout.contains(r"</title><script>]]>&\u{1b}[5m ("));
    let svg = lab.read("out.svg");
    assert!(!svg.contains("href=\"http") && !svg.contains("src=") && !svg.contains("@import"));
}

#[test]
fn the_profile_is_never_overwritten() {
    let lab = recorded();
    lab.fails("forkprof export --format svg -o ./profile.json.gz", 2, "being read");
    lab.fails("forkprof export --format svg -o absent/out.svg", 2, "absent/out.svg");
    assert!(lab.profile().ms(&["parse"]) > 0.0);
}

#[test]
fn standard_output_by_its_name_is_appended_to() {
    let lab = recorded();
    lab.ok("echo earlier >all; forkprof export --format folded -o /dev/stdout >>all");
    assert!(lab.read("all").starts_with("earlier\nstages;"));
}

#[test]
fn the_format_follows_the_extension_unless_it_is_named() {
    let lab = recorded();
    lab.ok("for name in a.HTML a.svg a.folded; do forkprof export -o $name; done; forkprof export --format folded -o b.svg");
    for (name, start) in
        [("a.HTML", "<!doctype html>"), ("a.svg", "<?xml"), ("a.folded", "stages;"), ("b.svg", "stages;")]
    {
        assert!(lab.read(name).starts_with(start), "{name}");
    }
    lab.fails("forkprof export -o a.png", 2, "--format");
}
