//! A comparison for a terminal, and the wording that Markdown shares.

use anstyle::{AnsiColor, Style};

use super::analysis::Change;
use super::rows::{LAYOUT_NOTE, Row};
use super::{Comparison, Time, Verdict};
use crate::text::Column::{Detail, Extra, Name, Number};
use crate::text::{Block, Document, Table, Unit, count};

const MOST_ROWS: usize = 20;
/// A change in wall time that the CPU time does not share is pointed out from this percentage.
const NOTABLE_WALL_PERCENT: f64 = 5.0;

pub fn document(comparison: &Comparison) -> Document {
    let mut document = Document::default();
    let sides = [("Base:", &comparison.base), ("New: ", &comparison.new)]
        .map(|(label, side)| Block::plain(format!("{label} {} ({})", side.name, count(side.runs, "run"))));
    document.add([Block::Heading(colour(comparison.verdict), headline(comparison))].into_iter().chain(sides));
    let mut table = Table::new(vec![
        Extra("Base"),
        Extra("New"),
        Number("Change"),
        Extra("99% interval"),
        Name("Per run"),
    ]);
    for (index, (name, cells)) in totals(comparison).into_iter().enumerate() {
        table.push(
            if index == 0 { Style::new() } else { Style::new().dimmed() },
            [&cells[..], &[name]].concat(),
        );
    }
    document.add([Block::Table(table)]);
    if !comparison.rows.is_empty() {
        let columns = vec![
            Extra("Base"),
            Extra("New"),
            Number("Change"),
            Extra("Of the whole"),
            Name("Function"),
            Detail("Where"),
        ];
        let mut table = Table::new(columns);
        for row in shown_rows(comparison) {
            let colour = if row.change_ms > 0.0 { AnsiColor::Red } else { AnsiColor::Green };
            table.push(
                colour.on_default(),
                [&cells(comparison, row)[..], &[row.name.clone(), row.origin.describe()]].concat(),
            );
        }
        document.add([Block::Table(table)]);
    }
    document.add(notes(comparison).into_iter().map(Block::plain));
    document
}

pub fn colour(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Regressed => AnsiColor::Red.on_default(),
        Verdict::Improved => AnsiColor::Green.on_default(),
        Verdict::Unchanged => Style::new(),
        Verdict::Inconclusive => AnsiColor::Yellow.on_default(),
    }
}

pub fn headline(comparison: &Comparison) -> String {
    let (percent, basis) = (digits(comparison.change_percent.abs()), &comparison.basis);
    let time = if comparison.time == Time::Wall { "wall time" } else { basis.unit.quantity() };
    let (less, differs) = if basis.unit.is_time() { ("less", "differs") } else { ("fewer", "differ") };
    let verdict = match comparison.verdict {
        Verdict::Regressed => format!("Regressed: {percent}% more {time}"),
        Verdict::Improved => format!("Improved: {percent}% {less} {time}"),
        Verdict::Unchanged if basis.is_same => "Unchanged: both sides are the same recording".to_owned(),
        Verdict::Unchanged => format!("Unchanged: {time} {differs} by only {percent}%"),
        Verdict::Inconclusive if basis.is_timed_harness => {
            "Inconclusive: the sides need not have done the same work".to_owned()
        }
        Verdict::Inconclusive => format!("Inconclusive: no change in {time} stands out from the noise"),
    };
    match waits_longer(comparison) {
        true => format!("{verdict}, but wall time rose by {}%", digits(comparison.wall.change_percent)),
        false => verdict,
    }
}

/// Whether the wall time has risen in a way that the verdict does not show.
fn waits_longer(comparison: &Comparison) -> bool {
    let beyond_cpu = comparison.wall.change_percent - comparison.cpu.change_percent.max(0.0);
    comparison.time == Time::Cpu
        && comparison.basis.unit.is_time()
        && comparison.wall.is_significant()
        && beyond_cpu > NOTABLE_WALL_PERCENT
        && comparison.verdict != Verdict::Regressed
}

fn margin(comparison: &Comparison) -> f64 {
    (comparison.basis.margin_percent * 1000.0).round() / 1000.0
}

fn digits(percent: f64) -> String {
    format!("{percent:.*}", if percent.abs() < 10.0 { 2 } else { 1 })
}

pub fn signed(percent: f64) -> String {
    format!("{}{}%", if percent < 0.0 { "-" } else { "+" }, digits(percent.abs()))
}

pub fn interval(percent: Option<[f64; 2]>) -> String {
    percent.map_or_else(|| "unknown".to_owned(), |[low, high]| format!("{} to {}", signed(low), signed(high)))
}

/// A name with the cells for base, new, change and interval. The verdict goes by the first.
pub fn totals(comparison: &Comparison) -> Vec<(String, [String; 4])> {
    let Comparison { cpu, wall, basis, .. } = comparison;
    let cells = |unit: &Unit, change: &Change| {
        let interval = interval(change.interval_percent);
        [unit.short(change.base_ms), unit.short(change.new_ms), signed(change.change_percent), interval]
    };
    if !basis.unit.is_time() {
        let events = (format!("{} (the verdict)", basis.unit.name()), cells(&basis.unit, cpu));
        return vec![events, ("Wall time".into(), cells(&Unit::for_times_up_to(wall.base_ms), wall))];
    }
    let rows = match (comparison.time, &basis.corrected) {
        (Time::Wall, _) => vec![("Wall time (the verdict)", wall), ("CPU time", cpu)],
        (Time::Cpu, None) => vec![("CPU time (the verdict)", cpu), ("Wall time", wall)],
        (Time::Cpu, Some(corrected)) => vec![
            ("CPU time, less drift (the verdict)", corrected),
            ("CPU time, with the machine's drift", cpu),
            ("Wall time, with the machine's drift", wall),
        ],
    };
    rows.into_iter().map(|(name, change)| (name.into(), cells(&basis.unit, change))).collect()
}

/// The largest changes either way, with the largest rise first.
pub fn shown_rows<'a>(comparison: &'a Comparison) -> Vec<&'a Row> {
    let mut rows: Vec<&Row> = comparison.rows.iter().collect();
    rows.sort_by(|a, b| b.change_ms.abs().total_cmp(&a.change_ms.abs()));
    rows.truncate(MOST_ROWS);
    rows.sort_by(|a, b| b.change_ms.total_cmp(&a.change_ms));
    rows
}

/// Base, new, change and share of the whole.
pub fn cells(comparison: &Comparison, row: &Row) -> [String; 4] {
    let unit = &comparison.basis.unit;
    let time = |ms: f64| if ms > 0.0 { unit.short(ms) } else { "none".to_owned() };
    let change = format!("{}{}", if row.change_ms > 0.0 { "+" } else { "" }, unit.short(row.change_ms));
    [time(row.base_ms), time(row.new_ms), change, signed(row.percent_of_whole)]
}

pub fn notes(comparison: &Comparison) -> Vec<String> {
    let mut notes = Vec::new();
    if comparison.rows.len() > MOST_ROWS {
        notes.push(format!(
            "{} not shown; --json lists all.",
            count(comparison.rows.len() - MOST_ROWS, "smaller change")
        ));
    }
    match comparison.verdict {
        Verdict::Inconclusive if comparison.basis.is_timed_harness => {}
        _ if comparison.basis.is_brief => {
            notes.push(
                "The runs are too short to tell functions apart. Give them more work, or raise --rate."
                    .to_owned(),
            );
        }
        Verdict::Regressed | Verdict::Improved if comparison.rows.is_empty() => {
            notes.push("No single function explains it: the change is spread thinly.".to_owned());
        }
        Verdict::Unchanged | Verdict::Inconclusive
            if comparison.drift_corrected && comparison.rows.len() > 1 =>
        {
            notes.push(
                "Time moved between these functions, with no significant change in their sum.".to_owned(),
            );
        }
        _ if comparison.basis.ambiguous => {
            notes.push(
                "Some functions changed against the others, but the runs cannot tell which.".to_owned(),
            );
        }
        _ => {}
    }
    match comparison.verdict {
        Verdict::Regressed | Verdict::Improved if comparison.basis.may_be_layout => {
            notes.push(LAYOUT_NOTE.to_owned())
        }
        Verdict::Unchanged if !comparison.basis.is_same => {
            let unless = if comparison.interleaved { "" } else { ", if the machine kept its speed" };
            notes.push(format!(
                "A change of {}% is ruled out with 95% confidence{unless}.",
                margin(comparison)
            ));
        }
        _ => {}
    }
    notes.extend(comparison.runs_needed.map(|runs| advice(comparison, runs)));
    if waits_longer(comparison) {
        notes.push("The new side waits longer. Pass --wall to put the verdict on wall time.".to_owned());
    }
    match comparison.fail_above_percent {
        Some(limit) if comparison.failed => {
            notes.push(format!("Failed: the slowdown reaches the limit of {limit}%."))
        }
        Some(limit) if comparison.verdict == Verdict::Regressed => {
            notes.push(format!("Passed: the slowdown is under the limit of {limit}%."));
        }
        _ => {}
    }
    notes
}

fn advice(comparison: &Comparison, runs: usize) -> String {
    if comparison.interval_percent.is_none() {
        let caveat = if comparison.rows.is_empty() { "" } else { ", so the differences above may be noise" };
        return format!(
            "One run does not show how much runs vary{caveat}. Record {runs} runs a side or more."
        );
    }
    let how = if comparison.interleaved { "" } else { ", interleaved by forkprof compare," };
    format!(
        "About {runs} runs a side{how} would settle whether the whole changed by {}% or more.",
        margin(comparison)
    )
}
