use forkprof_profile::model::MarkerKind;

use super::*;
use crate::fixture::Fixture;
use crate::text::Terminal;

const LOOK: Look = Look { fail_above_percent: Some(3.0), share_of_error: 1.0 };

/// Rounds of 120 ms on a machine whose speed varies by half. `work` is each function's microseconds for one iteration.
/// The harness takes 30 ms to start and 30 ms for its statistics.
fn rounds(seed: u64, work: &[(&str, f64)]) -> Rounds {
    let (mut rng, mut fixture, mut figures) = (fastrand::Rng::with_seed(seed), Fixture::new(), Vec::new());
    let iteration: f64 = work.iter().map(|(_, us)| us).sum();
    for number in 0..16 {
        let start = 1000.0 * f64::from(number);
        fixture.now = start;
        fixture.spend("app", "main;start", 30.0);
        for _ in 0..20 {
            for &(name, us) in work {
                let ms = 6.0 * us / iteration * (0.97 + 0.06 * rng.f64());
                match name {
                    "sleep" => fixture.now += ms,
                    _ => _ = fixture.spend("app", &format!("testing.(*B).runN;{name}@a.go:7"), ms),
                }
            }
        }
        fixture.spend("app", "main;statistics", 30.0);
        fixture.mark("app", start, fixture.now, MarkerKind::Run { number, exit_status: 0 });
        figures.push(1000.0 * iteration * (1.0 + 0.5 * rng.f64()));
    }
    fixture.profile.meta.interval_ns = 100_000;
    let (recorded, mut rounds) = (Recorded::new(&fixture.profile), Rounds::default());
    figures.into_iter().enumerate().for_each(|(run, ns)| rounds.add(&recorded, run, None, ns));
    rounds
}

#[test]
fn shares_give_the_change_and_its_function_whatever_the_machines_speed() {
    let with = |seed, first| rounds(seed, &[("a", first), ("b", 10.0), ("c", 10.0)]);
    let slower = Judgement::of("parse|<b>", [&with(1, 10.0), &with(2, 13.0)], LOOK);
    assert!(
        slower.failed && slower.is_settled && (slower.change_percent.unwrap() - 10.0).abs() < 1.0,
        "{slower:?}"
    );
    assert_eq!(
        slower.rows.iter().map(|row| (&*row.name, row.origin.line)).collect::<Vec<_>>(),
        [("a", Some(7))]
    );
    let equal = Judgement::of("other", [&with(3, 10.0), &with(4, 10.0)], LOOK);
    assert!(!equal.failed && equal.rows.is_empty(), "{equal:?}");

    let suite =
        Suite::new(vec![slower, equal, Judgement::one_sided("old", false)], Some("main".into()), Some(3.0));
    let text = suite.to_text(Terminal::default());
    assert!(
        text.starts_with("Regressed: 1 of 2 benchmarks against main\n") && text.contains("removed  old"),
        "{text}"
    );
    assert!(suite.to_markdown().contains("\n| `parse\\|<b>` | "), "{}", suite.to_markdown());
    assert_eq!(suite.to_bmf().as_object().unwrap().len(), 2);
    assert_eq!(serde_json::to_value(&suite).unwrap()["benchmarks"][0]["verdict"], "regressed");
}

#[test]
fn unchanged_means_that_the_whole_interval_is_within_the_limit() {
    let sides = [1, 2].map(|seed| rounds(seed, &[("a", 10.0), ("b", 10.0)]));
    let mut verdicts = Vec::new();
    for limit in (1..60).map(f64::from) {
        let look = Look { fail_above_percent: Some(limit), share_of_error: 0.01 };
        let judgement = Judgement::of("equal", sides.each_ref(), look);
        let is_within = judgement.interval_percent.unwrap().iter().all(|end| end.abs() < limit);
        verdicts.push(serde_json::to_value(&judgement).unwrap()["verdict"] == "unchanged");
        assert_eq!(verdicts.last(), Some(&is_within), "{judgement:?}");
    }
    assert!(verdicts.contains(&true) && verdicts.contains(&false));
}

#[test]
fn a_longer_wait_is_blamed_on_no_function() {
    let with = |seed, sleep| rounds(seed, &[("a", 10.0), ("sleep", sleep), ("b", 10.0)]);
    let slower = Judgement::of("io", [&with(1, 20.0), &with(2, 60.0)], LOOK);
    assert!(slower.failed && slower.rows[0].name == "[waiting]", "{slower:?}");
    let mostly_busy = Judgement::of("io", [&with(1, 0.0), &with(1, 3.0)], LOOK);
    assert!(mostly_busy.failed && mostly_busy.rows[0].name == "[waiting]", "{mostly_busy:?}");
}

#[test]
fn with_no_base_the_harnesss_own_work_is_not_among_the_hottest_functions() {
    let alone = Judgement::alone("parse", &rounds(1, &[("a", 10.0), ("b", 30.0)]), false);
    let rows: Vec<_> = alone.rows.iter().map(|row| (&*row.name, row.percent_of_whole.round())).collect();
    assert_eq!(rows, [("b", 75.0), ("a", 25.0)]);
}
