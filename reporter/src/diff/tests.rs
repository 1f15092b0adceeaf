use forkprof_profile::model::{MarkerKind, Recording};

use super::*;
use crate::fixture::Fixture;

const STEADY: [(&str, f64); 3] = [("main;read", 60.0), ("main;plan", 60.0), ("main;emit", 60.0)];

/// Ten runs of a program, one a second, on a machine whose speed varies by a few percent.
fn profile(program: &str, seed: u64, stacks: &[(&str, f64)]) -> Profile {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut fixture = Fixture::new();
    fixture.profile.meta.start_unix_ms = 500.0 * seed as f64;
    for number in 0..10 {
        let (start, slowness) = (1000.0 * f64::from(number), 1.0 + 0.06 * rng.f64());
        fixture.now = start;
        for (stack, ms) in stacks.iter().chain(&STEADY) {
            fixture.spend(program, stack, ms * slowness + rng.f64());
        }
        fixture.mark(program, start, fixture.now, MarkerKind::Run { number, exit_status: 0 });
    }
    fixture.profile
}

fn compared<T>(base: &Profile, new: &Profile, look: impl Fn(&Comparison) -> T) -> T {
    let side = |name, profile| Side { name, profiles: std::slice::from_ref(profile) };
    look(&Comparison::new(
        side("old", base),
        side("new", new),
        Settings { fail_above_percent: Some(2.0), ..Settings::default() },
    ))
}

/// Whether the gate failed, and the rows' names.
fn outcome(base: &[(&str, f64)], new: &[(&str, f64)]) -> (bool, Vec<String>) {
    let names = |comparison: &Comparison| comparison.rows.iter().map(|row| row.name.clone()).collect();
    compared(&profile("old", 0, base), &profile("new", 1, new), |comparison| {
        (comparison.failed, names(comparison))
    })
}

#[test]
fn a_function_matches_across_builds() {
    assert_eq!(
        outcome(&[("main;parse.isra.0", 60.0)], &[("main;parse.part.1", 75.0)]),
        (true, vec!["parse".into()])
    );
    assert_eq!(outcome(&[("old::parse", 60.0)], &[("new::parse", 75.0)]), (true, vec!["new::parse".into()]));
    assert_eq!(outcome(&[("main;old+0x10", 60.0)], &[("main;new+0x48", 60.0)]), (false, vec![]));
}

#[test]
fn a_rename_or_inlining_is_no_change() {
    assert_eq!(outcome(&[("main;parse", 60.0)], &[("main;decode", 60.0)]), (false, vec![]));
    let outlined = [("main;parse", 20.0), ("main;parse;scan", 40.0)];
    assert_eq!(outcome(&[("main;parse", 60.0)], &outlined), (false, vec![]));
}

#[test]
fn a_new_function_is_named_and_not_its_caller() {
    assert_eq!(outcome(&[], &[("main;plan;validate", 15.0)]), (true, vec!["validate".into()]));
    assert_eq!(outcome(&[("main;a", 60.0)], &[("main;b", 80.0)]), (true, vec!["b".into(), "a".into()]));
}

#[test]
fn a_slowdown_under_the_limit_regresses_but_passes() {
    let (base, new) = (profile("a", 0, &[("main;parse", 20.0)]), profile("a", 1, &[("main;parse", 23.0)]));
    compared(&base, &new, |comparison| {
        assert!(comparison.verdict == Verdict::Regressed && !comparison.failed && comparison.interleaved);
        assert!(comparison.to_text(Terminal::default()).contains("under the limit of 2%"));
        assert!(comparison.to_markdown().contains("\n| `parse` | 2"));
        let mut svg = Vec::new();
        comparison.write_svg(&mut svg).unwrap();
        let svg = String::from_utf8(svg).unwrap();
        let title = |name: &str| {
            svg.split("<title>").find(|title| title.starts_with(name)).unwrap().split('<').next()
        };
        assert!(title("parse").unwrap().contains("; +1."), "{:?}", title("parse"));
        assert!(title("plan").unwrap().contains("; 0.00%"), "{:?}", title("plan"));
    });
}

#[test]
fn lost_samples_are_no_function() {
    let whole = [("main;read", 20.0), ("main;plan", 20.0), ("main;emit", 20.0)];
    assert_eq!(outcome(&whole, &[("[lost samples]", 60.0)]), (false, vec![]));
}

#[test]
fn brief_runs_go_by_their_clocks_and_name_no_function() {
    // One run in five was sampled, and stands for the others.
    let brief = |cpu_ms: f64, offset: f64| {
        let mut fixture = Fixture::new();
        for number in 0..20 {
            let start = 10.0 * f64::from(number) + offset;
            let end = start + cpu_ms + 0.01 * f64::from(number % 3);
            fixture.now = start;
            fixture.spend("app", "main", if number % 5 == 0 { 5.0 * cpu_ms } else { 0.0 });
            fixture.process("app", "app", (1, number + 2), (start, end));
            fixture.mark("app", start, end, MarkerKind::Run { number, exit_status: 0 });
        }
        fixture.profile
    };
    compared(&brief(2.0, 0.0), &brief(2.2, 5.0), |comparison| {
        assert!(
            comparison.failed && (comparison.change_percent - 10.0).abs() < 0.2 && comparison.rows.is_empty()
        );
        assert!(comparison.to_markdown().contains("too short"));
    });
}

#[test]
fn a_profile_does_not_differ_from_itself() {
    let profile = profile("a", 0, &[]);
    compared(&profile, &profile, |comparison| {
        assert_eq!(
            (comparison.verdict, comparison.change_percent, comparison.rows.len()),
            (Verdict::Unchanged, 0.0, 0)
        );
    });
}

#[test]
fn an_empty_profile_is_compared_with_a_warning() {
    let (empty, full) = (Profile::default(), profile("a", 0, &[]));
    for (base, new) in [(&empty, &full), (&full, &empty), (&empty, &empty)] {
        assert!(compared(base, new, |comparison| !comparison.failed
            && comparison.to_markdown().contains("no CPU time")));
    }
}

#[test]
fn differences_in_the_recordings_are_warned_of() {
    let (mut base, mut new) = (profile("a", 0, &[]), profile("a", 100, &[]));
    base.meta.recording = Some(Recording::default());
    new.meta.recording = Some(Recording { cpu_count: 8, jit: true, ..Recording::default() });
    new.meta.interval_ns /= 2;
    let warnings = compared(&base, &new, |comparison| comparison.warnings.join("\n"));
    assert!(
        ["machine differs", "1000 Hz for the base, 2000 Hz", "mode differs"]
            .iter()
            .all(|w| warnings.contains(w))
    );
    assert!(compared(&base, &new, |comparison| !comparison.interleaved));
}

#[test]
fn jobs_that_overlap_are_interleaved_if_each_is() {
    let job = |seed, start_unix_ms| {
        let mut profile = profile("app", seed, &[]);
        profile.meta.start_unix_ms = start_unix_ms;
        profile
    };
    let is_interleaved = |later: f64| {
        let (base, new) = ([job(0, 0.0), job(1, 2100.0)], [job(2, later), job(3, 2100.0 + later)]);
        let side = |profiles| Side { name: "", profiles };
        Comparison::new(side(&base[..]), side(&new[..]), Settings::default()).interleaved
    };
    assert!(is_interleaved(500.0) && !is_interleaved(20_000.0));
}
