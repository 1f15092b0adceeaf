//! A comparison for a terminal, and the wording that Markdown shares.

use anstyle::{AnsiColor, Style};

use super::analysis::Change;
use super::{Comparison, Row, Verdict};
use crate::text::Column::{Extra, Name, Number};
use crate::text::{Table, Terminal, count, duration};

const MOST_ROWS: usize = 20;
/// A change in wall time that the CPU time does not share is pointed out from this percentage.
const NOTABLE_WALL_PERCENT: f64 = 5.0;

pub fn render(comparison: &Comparison, terminal: Terminal) -> String {
    let colour = match comparison.verdict {
        Verdict::Regressed => AnsiColor::Red.on_default(),
        Verdict::Improved => AnsiColor::Green.on_default(),
        Verdict::Unchanged => Style::new(),
        Verdict::Inconclusive => AnsiColor::Yellow.on_default(),
    };
    let mut out = terminal.paragraph(colour.bold(), &headline(comparison));
    for (label, side) in [("Base:", &comparison.base), ("New: ", &comparison.new)] {
        out += &terminal
            .paragraph(Style::new(), &format!("{label} {} ({})", side.name, count(side.runs, "run")));
    }
    let mut table = Table::new(vec![
        Extra("Base"),
        Extra("New"),
        Number("Change"),
        Extra("99% interval"),
        Name("Per run"),
    ]);
    for (name, cells) in totals(comparison) {
        table.push(Style::new(), [&cells[..], &[name.to_owned()]].concat());
    }
    out.extend(["\n", &table.render(terminal)]);
    if !comparison.rows.is_empty() {
        let columns =
            vec![Extra("Base"), Extra("New"), Number("Change"), Extra("Of the whole"), Name("Function")];
        let mut table = Table::new(columns);
        for row in shown_rows(comparison) {
            let colour = if row.change_ms > 0.0 { AnsiColor::Red } else { AnsiColor::Green };
            table.push(colour.on_default(), [&cells(row)[..], std::slice::from_ref(&row.name)].concat());
        }
        out.extend(["\n", &table.render(terminal)]);
    }
    let notes = notes(comparison);
    if !notes.is_empty() {
        out.push('\n');
    }
    out.extend(notes.iter().map(|note| terminal.paragraph(Style::new(), note)));
    out
}

pub fn headline(comparison: &Comparison) -> String {
    let percent = comparison.change_percent.abs();
    match comparison.verdict {
        Verdict::Regressed => format!("Regressed: {}% more CPU time", digits(percent)),
        Verdict::Improved => format!("Improved: {}% less CPU time", digits(percent)),
        Verdict::Unchanged if comparison.basis.is_same => {
            "Unchanged: both sides are the same recording".to_owned()
        }
        Verdict::Unchanged => format!("Unchanged: CPU time is within {}%", margin(comparison)),
        Verdict::Inconclusive => "Inconclusive: no change stands out from the noise".to_owned(),
    }
}

fn margin(comparison: &Comparison) -> f64 {
    (comparison.basis.margin_percent * 1000.0).round() / 1000.0
}

fn digits(percent: f64) -> String {
    format!("{percent:.*}", if percent.abs() < 10.0 { 2 } else { 1 })
}

fn signed(percent: f64) -> String {
    format!("{}{}%", if percent < 0.0 { "-" } else { "+" }, digits(percent.abs()))
}

/// A name with the cells for base, new, change and interval.
pub fn totals(comparison: &Comparison) -> Vec<(&'static str, [String; 4])> {
    let cells = |change: &Change| {
        let interval =
            change.interval_percent.map(|[low, high]| format!("{} to {}", signed(low), signed(high)));
        let interval = interval.unwrap_or_else(|| "unknown".to_owned());
        [duration(change.base_ms), duration(change.new_ms), signed(change.change_percent), interval]
    };
    let corrected = comparison.basis.corrected.map(|change| ("CPU time, less drift", cells(&change)));
    corrected
        .into_iter()
        .chain([("CPU time", cells(&comparison.cpu)), ("Wall time", cells(&comparison.wall))])
        .collect()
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
pub fn cells(row: &Row) -> [String; 4] {
    let time = |ms: f64| if ms > 0.0 { duration(ms) } else { "none".to_owned() };
    let change = format!("{}{}", if row.change_ms > 0.0 { "+" } else { "" }, duration(row.change_ms));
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
    notes.extend(comparison.runs_needed.map(|runs| advice(comparison, runs)));
    let beyond_cpu = comparison.wall.change_percent - comparison.cpu.change_percent.max(0.0);
    if comparison.wall.is_significant()
        && beyond_cpu > NOTABLE_WALL_PERCENT
        && comparison.verdict != Verdict::Regressed
    {
        notes.push(
            "Wall time rose without CPU time: the new side waits longer. The verdict is on CPU time."
                .to_owned(),
        );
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
