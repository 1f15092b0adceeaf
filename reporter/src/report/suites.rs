//! Time by test.

use std::collections::BTreeMap;

use forkprof_profile::model::{Sample, WaitKind};
use rustc_hash::FxHashMap;

use super::code::Charger;
use super::{Row, Split};
use crate::command_lines::brief;
use crate::critical_path::Stretch;
use crate::select::{Selection, Time, WaitStacks, wall};
use crate::suites::{Owner, Ownership};
use crate::text::ms;

/// A test of fewer samples may have no frame by chance, and no build would change that.
const NOTABLE_INTERVALS: u64 = 2;
/// A function is a test's main reason only with one part in this many of its work.
const NOTABLE_PARTS: u64 = 10;
const CUT_NAMES: &str = "A name that ends in … is cut: only its thread's name is known, and tests that begin alike \
                         share the row. Build with debug info, or run them with nextest.";

pub struct Tests {
    pub rows: Vec<Row>,
    pub outside_ns: u64,
    pub notes: Vec<String>,
}

pub fn by_test(selection: &Selection) -> Tests {
    let mut tests = match &selection.filter.time {
        Time::Wall(stacks) => by_elapsed_time(selection, stacks),
        _ => by_samples(selection),
    };
    let notable_ms = ms(NOTABLE_INTERVALS.saturating_mul(selection.profile.meta.interval_ns));
    let is_cut = |row: &Row| row.name.ends_with('…') && row.self_ms >= notable_ms;
    tests.notes.splice(..0, tests.rows.iter().any(is_cut).then(|| CUT_NAMES.to_owned()));
    tests
}

fn by_samples(selection: &Selection) -> Tests {
    let (timeline, suites, charger) = (selection.timeline(), selection.suites(), Charger::new(selection));
    let mut times: FxHashMap<usize, (FxHashMap<&str, u64>, u64)> = FxHashMap::default();
    let (mut outside_ns, mut unclear_ns) = (0, 0);
    for thread in &selection.threads {
        for sample in &thread.samples {
            match suites.of_sample(timeline, (thread.track, thread.thread_index), sample) {
                Ownership::Test(Owner { test, is_fixture }) => {
                    let (functions, fixtures_ns) = times.entry(test).or_default();
                    *functions.entry(charger.name(charger.charged(sample.stack))).or_default() +=
                        sample.weight_ns;
                    *fixtures_ns += if is_fixture { sample.weight_ns } else { 0 };
                }
                Ownership::Unclear => unclear_ns += sample.weight_ns,
                Ownership::Outside => outside_ns += sample.weight_ns,
            }
        }
    }
    let row = |(test, (functions, fixtures_ns)): (usize, (FxHashMap<&str, u64>, u64))| {
        let ns = functions.values().sum();
        let hottest = largest(functions.into_iter().filter(|(name, _)| !name.starts_with('[')));
        let split = Split { fixtures_ms: Some(ms(fixtures_ns)).filter(|&ms| ms > 0.0), ..Split::default() };
        Row { hottest: hottest.map(String::from), split, ..Row::new(suites.name(test), ns, ns) }
    };
    let (rows, mut notes): (Vec<_>, _) = (times.into_iter().map(row).collect(), Vec::new());
    if unclear_ns > selection.total_ns() / 100 {
        notes.push(format!(
            "Of what is outside, {} is that of shared threads or programs while several tests ran, so it cannot be \
             told apart. Run one test at a time to place it.",
            selection.unit().amount(ms(unclear_ns))
        ));
    }
    if !timeline.has_waits && !rows.is_empty() {
        notes.push("This profile does not say who started each thread, so a test's threads and programs may count as outside.".into());
    }
    Tests { rows, outside_ns: outside_ns + unclear_ns, notes }
}

/// The stretches of one test, by the part of its time that they are.
#[derive(Default)]
struct Parts {
    own: Vec<Stretch>,
    programs: Vec<Stretch>,
    fixtures: Vec<Stretch>,
}

fn by_elapsed_time(selection: &Selection, stacks: &WaitStacks) -> Tests {
    let (timeline, suites, charger) = (selection.timeline(), selection.suites(), Charger::new(selection));
    let (mut tests, mut spans) = (BTreeMap::<usize, Parts>::new(), Vec::new());
    for (stretch, owner, is_at_home) in wall::of_tests(timeline, suites, |test| selection.keeps_test(test)) {
        for stretch in selection.kept_parts(&stretch) {
            let parts = tests.entry(owner.test).or_default();
            spans.push(stretch.span.clone());
            match (owner.is_fixture, is_at_home) {
                (true, _) => parts.fixtures.push(stretch),
                (false, true) => parts.own.push(stretch),
                (false, false) => parts.programs.push(stretch),
            }
        }
    }
    let row = |(test, parts): (usize, Parts)| {
        let samples =
            |stretches: &[Stretch]| wall::samples(timeline, stacks, stretches.iter()).into_values().flatten();
        let sum = |stretches: &[Stretch]| stretches.iter().map(|stretch| stretch.ns).sum::<u64>();
        let (waits, work): (Vec<_>, Vec<_>) =
            samples(&parts.own).partition(|sample| charger.wait_kind(sample.stack).is_some());
        let [waits_ns, cpu_ns] =
            [&waits, &work].map(|samples| samples.iter().map(|sample| sample.weight_ns).sum::<u64>());
        let (programs_ns, fixtures_ns) = (sum(&parts.programs), sum(&parts.fixtures));
        let reason = match cpu_ns.max(waits_ns).max(programs_ns).max(fixtures_ns) {
            most if most == fixtures_ns => fixture_reason(&charger, samples(&parts.fixtures)),
            most if most == programs_ns => program_reason(selection, &parts.programs),
            most if most == waits_ns => wait_reason(&charger, &waits),
            _ => work_reason(&charger, &work),
        };
        let [cpu_ms, programs_ms, waits_ms, fixtures_ms] =
            [cpu_ns, programs_ns, waits_ns, fixtures_ns].map(|ns| Some(ms(ns)));
        let ns = cpu_ns + programs_ns + waits_ns + fixtures_ns;
        let name = suites.name(test);
        let is_own_name = |(_, function): &(&str, &str)| name.ends_with(function);
        let reason =
            reason.rsplit_once(" in ").filter(is_own_name).map_or(&*reason, |(verb, _)| verb).to_owned();
        let split = Split { cpu_ms, programs_ms, waits_ms, fixtures_ms, reason: Some(reason) };
        Row { split, ..Row::new(name, ns, ns) }
    };
    let rows: Vec<_> = tests.into_iter().map(row).collect();
    spans.sort_by_key(|span| span.start);
    let add = |(ns, reached): (u64, u64), span: &std::ops::Range<u64>| {
        (ns + span.end.saturating_sub(span.start.max(reached)), span.end.max(reached))
    };
    let (in_tests_ns, mut notes) = (spans.iter().fold((0, 0), add).0, Vec::new());
    if rows.iter().map(|row| row.self_ms).sum::<f64>() > 1.02 * ms(in_tests_ns) {
        notes.push("Tests ran side by side, so their times add up to more than the elapsed time.".into());
    }
    if suites.spans().any(|(_, _, is_go)| is_go) {
        notes.push(
            "A goroutine waits without blocking a thread, so a Go test's sleeps, channels, locks and network waits \
             are not seen. Its row holds only the time in which it ran or was in a system call."
                .into(),
        );
    }
    Tests { rows, outside_ns: selection.total_ns().saturating_sub(in_tests_ns), notes }
}

fn work_reason(charger: &Charger, samples: &[Sample]) -> String {
    let own =
        |sample: &Sample| Some((charger.name(charger.own_callers(sample.stack).next()?), sample.weight_ns));
    // Nearly all the time may be in library code that none of the user's functions has called.
    let is_notable = |function: &&str| {
        let ns: u64 =
            samples.iter().filter_map(own).filter(|(name, _)| name == function).map(|(_, ns)| ns).sum();
        ns >= samples.iter().map(|sample| sample.weight_ns).sum::<u64>() / NOTABLE_PARTS
    };
    largest(samples.iter().filter_map(own))
        .filter(is_notable)
        .map_or("computes".into(), |function| format!("computes in {function}"))
}

fn wait_reason(charger: &Charger, samples: &[Sample]) -> String {
    let place = |sample: &Sample| {
        let function =
            Some(charger.name(charger.charged(sample.stack))).filter(|name| !name.starts_with('['));
        ((charger.wait_kind(sample.stack).unwrap_or(WaitKind::Unknown), function), sample.weight_ns)
    };
    let (kind, function) = largest(samples.iter().map(place)).unwrap_or((WaitKind::Unknown, None));
    let verb = match kind {
        WaitKind::Sleep => "sleeps".into(),
        WaitKind::Timeout => "waits out a timeout".into(),
        WaitKind::Unknown | WaitKind::Other | WaitKind::NotSampled => "waits".into(),
        WaitKind::Lock => "waits for a thread or a lock".into(),
        _ => format!("waits for a {}", kind.name()),
    };
    function.map_or(verb.clone(), |function| format!("{verb} in {function}"))
}

fn program_reason(selection: &Selection, stretches: &[Stretch]) -> String {
    let of = |stretch: &Stretch| {
        let process = &selection.tree.processes[selection.timeline().tasks[stretch.task].process?];
        Some((&*process.marker.command, stretch.ns))
    };
    format!("runs {}", largest(stretches.iter().filter_map(of)).map_or("a program".into(), brief))
}

/// A fixture is the outermost of the user's functions below the runner's frame for the test.
fn fixture_reason(charger: &Charger, samples: impl Iterator<Item = Sample>) -> String {
    let fixture = |sample: Sample| {
        let names = charger.own_callers(sample.stack).map(|stack| charger.name(stack));
        Some((names.last()?, sample.weight_ns))
    };
    largest(samples.filter_map(fixture)).map_or("fixtures".into(), |name| format!("fixture {name}"))
}

/// The key with the most time.
fn largest<K: Ord>(times: impl Iterator<Item = (K, u64)>) -> Option<K> {
    let mut sums = BTreeMap::new();
    for (key, ns) in times {
        *sums.entry(key).or_insert(0) += ns;
    }
    sums.into_iter().max_by_key(|&(_, ns)| ns).map(|(key, _)| key)
}
