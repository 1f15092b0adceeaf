//! A report for a terminal.

use anstyle::{AnsiColor, Style};

use super::{Report, Row, Split, View, trees};
use crate::names::base_name;
use crate::select::{Filter, Time};
use crate::text::Column::{self, Detail, Extra, Line, Name, Number};
use crate::text::{Table, Terminal, count, duration, percent};

/// What the text needs beyond the JSON.
#[derive(Debug)]
pub struct Layout {
    pub view: View,
    pub filter: Filter,
    pub hidden: usize,
    /// All the selected time.
    pub whole_ms: f64,
}

/// A row with this share of the time is highlighted.
const HOT_SHARE: f64 = 0.1;

pub fn render(report: &Report, terminal: Terminal) -> String {
    let whole = report.layout.whole_ms;
    let mut out = terminal.paragraph(Style::new().bold(), &headline(report, whole));
    out.push('\n');
    if report.rows.is_empty() {
        out += &terminal.paragraph(Style::new(), why_empty(report));
    } else {
        out += &table(report).render(terminal);
    }
    let footnotes = footnotes(report, whole);
    if !footnotes.is_empty() {
        out.push('\n');
    }
    out.extend(footnotes.iter().map(|note| terminal.paragraph(Style::new().dimmed(), note)));
    out
}

fn headline(report: &Report, whole: f64) -> String {
    let filter = &report.layout.filter;
    let mut line = format!("{} {}", duration(whole), filter.time.phrase());
    if !filter.programs.is_empty() {
        line += &format!(" in {}", filter.programs.join(", "));
    }
    for (what, names) in
        [("commands with", &filter.commands), ("the thread", &filter.threads), ("the test", &filter.tests)]
    {
        if !names.is_empty() {
            line += &format!(" in {what} {}", names.join(", "));
        }
    }
    if let Some(region) = &filter.region {
        line += &format!(" in the region {region}");
    }
    if let Some(elapsed) = &report.elapsed {
        line += &format!(
            ", with {:.1} cores busy on average and none for {}",
            elapsed.busy_cores,
            duration(elapsed.idle_ms)
        );
    }
    if report.name.is_empty() { line } else { format!("{}: {line}", report.name) }
}

pub fn table(report: &Report) -> Table {
    let (view, whole) = (&report.layout.view, report.layout.whole_ms);
    let has_forks = *view != View::Process && report.rows.iter().any(|row| row.forks.is_some());
    let has_split = report.rows.iter().any(|row| row.split.cpu_ms.is_some());
    let mut table = Table::new(columns(view, report.elapsed.is_some(), has_split, has_forks));
    let guides = trees::guides(&report.rows, *view == View::Process);
    let time = |ms: f64| [format!("{ms:.1}"), percent(ms, whole)];
    for (row, guide) in report.rows.iter().zip(guides) {
        let mut cells = match view {
            View::Function | View::Library | View::Line | View::Region => {
                [time(row.self_ms), time(row.total_ms)].concat()
            }
            View::Tree | View::Callers(_) => [time(row.total_ms), time(row.self_ms)].concat(),
            View::Program | View::Command | View::Thread | View::Test => time(row.self_ms).to_vec(),
            View::Process => Vec::new(),
        };
        let number = |count: Option<u64>| count.map(|count| count.to_string()).unwrap_or_default();
        let tenths = |ms: Option<f64>| ms.map(|ms| format!("{ms:.1}")).unwrap_or_default();
        let per_run = row.runs.filter(|&runs| runs > 0).map(|runs| row.self_ms / runs as f64);
        match view {
            View::Program => cells.extend([number(row.runs), tenths(per_run)]),
            View::Command | View::Region => cells.extend([number(row.runs), tenths(row.wall_ms)]),
            View::Process => {
                cells.extend([row.start_ms, row.wall_ms, Some(row.self_ms), Some(row.total_ms)].map(tenths));
                cells.push(number(row.runs.or(row.forks).filter(|&count| count > 1)));
            }
            View::Test if has_split => {
                let Split { cpu_ms, programs_ms, waits_ms, fixtures_ms, .. } = row.split;
                let whole_ms = |ms: Option<f64>| {
                    ms.filter(|&ms| ms >= 0.5).map(|ms| format!("{ms:.0}")).unwrap_or_default()
                };
                cells.truncate(1);
                cells.extend([cpu_ms, programs_ms, waits_ms, fixtures_ms].map(whole_ms));
            }
            _ => {}
        }
        if has_forks {
            cells.push(number(row.forks));
        }
        let is_fork = *view == View::Process && row.forks.is_some();
        cells.push(guide + if is_fork { "(fork) " } else { "" } + &row.name);
        cells.push(with_waits(detail(view, row), row));
        let is_hot = row.self_ms > whole * HOT_SHARE && !matches!(view, View::Callers(_));
        table.push(if is_hot { AnsiColor::Yellow.on_default() } else { Style::new() }, cells);
    }
    table
}

fn columns(view: &View, is_wall: bool, has_split: bool, has_forks: bool) -> Vec<Column> {
    let own_and_total = [Number("Self ms"), Extra("Self"), Number("Total ms"), Extra("Total")];
    let total_and_own = [Number("Total ms"), Extra("Total"), Number("Self ms"), Extra("Self")];
    let time = [Number(if is_wall { "Elapsed ms" } else { "Time ms" }), Extra("Share")];
    let (times, rest): (&[Column], &[Column]) = match view {
        View::Function => (&own_and_total, &[Name("Function"), Detail("In")]),
        View::Library => (&own_and_total, &[Name("Library")]),
        View::Line => (&own_and_total, &[Name("Line"), Detail("Function")]),
        View::Region => (&own_and_total, &[Extra("Runs"), Extra("Wall ms"), Name("Region")]),
        View::Program => (&time, &[Number("Runs"), Extra("ms/run"), Name("Program")]),
        View::Command => (&time, &[Extra("Runs"), Extra("Wall ms"), Line("Command")]),
        View::Thread => (&time, &[Name("Thread"), Detail("Program")]),
        View::Process => (
            &[
                Extra("Start ms"),
                Number("Wall ms"),
                Extra(if is_wall { "Self ms" } else { "CPU ms" }),
                Number("Total ms"),
            ],
            &[Number("Count"), Line("Process")],
        ),
        View::Test if has_split => (
            &time[..1],
            &[
                Extra("CPU"),
                Extra("Programs"),
                Extra("Waits"),
                Extra("Fixtures"),
                Name("Test"),
                Detail("Main reason"),
            ],
        ),
        View::Test if is_wall => (&time, &[Name("Test"), Detail("Main reason")]),
        View::Test => (&time, &[Name("Test"), Detail("Hottest function")]),
        View::Tree => (&total_and_own, &[Name("Call tree")]),
        View::Callers(_) => (&total_and_own, &[Name("Function and its callers")]),
    };
    let mut columns = [times, rest].concat();
    if has_forks {
        columns.insert(columns.len() - 1, Extra("Forks"));
    }
    columns
}

fn detail<'a>(view: &View, row: &'a Row) -> &'a str {
    let detail = match view {
        View::Function => {
            // Generated code has only a label for a library.
            let library = row.library.as_deref();
            library.filter(|name| !name.starts_with('[')).or(row.file.as_deref().map(base_name)).or(library)
        }
        View::Line => row.function.as_deref().filter(|_| row.line.is_some()),
        View::Thread => row.program.as_deref(),
        View::Test => row.split.reason.as_deref().or(row.hottest.as_deref()),
        _ => None,
    };
    detail.unwrap_or_default()
}

/// Adds the kind of wait that takes most of a row's self time.
fn with_waits(detail: &str, row: &Row) -> String {
    let most = row.waits.iter().max_by(|a, b| a.1.total_cmp(b.1));
    match most.filter(|&(_, &ms)| ms > row.self_ms / 2.0 && !row.name.starts_with('[')) {
        Some((kind, _)) => format!("{detail} (wait: {kind})").trim_start().to_owned(),
        None => detail.to_owned(),
    }
}

fn why_empty(report: &Report) -> &'static str {
    match report.layout.view {
        _ if matches!(report.layout.filter.time, Time::Blocked) && report.off_cpu_ms == 0.0 => {
            "There is no blocked time. Record with --off-cpu to measure all of it, or use --wall for the waits that \
             held the run up."
        }
        View::Region => "There are no regions. A program marks them in a file named marker-PID.txt.",
        View::Test => {
            "No test was sampled. Known runners: Rust's libtest and nextest, go test, pytest, unittest \
             and node --test."
        }
        View::Process => "This profile does not say which processes there were.",
        _ if report.elapsed.is_some() && report.cpu_ms > 0.0 => "None of that was on the critical path.",
        _ => "There are no samples.",
    }
}

fn footnotes(report: &Report, whole: f64) -> Vec<String> {
    let mut notes = Vec::new();
    if report.layout.hidden > 0 {
        notes.push(format!(
            "{} not shown; --top N sets how many are.",
            count(report.layout.hidden, "smaller row")
        ));
    }
    if report.layout.view != View::Process && report.rows.iter().any(|row| row.forks.is_some()) {
        notes.push("Forks, such as subshells and workers, add to a row's time but are not runs.".to_owned());
    }
    if let Some(outside) = report.outside_ms.filter(|_| !report.rows.is_empty()) {
        let share = percent(outside, whole);
        notes.push(format!(
            "Outside any test, such as compiling and start-up: {} ({share}).",
            duration(outside)
        ));
    }
    if report.off_cpu_ms > 0.0 && matches!(report.layout.filter.time, Time::Cpu) {
        notes.push(format!(
            "Threads were also blocked for {}; --off-cpu shows where.",
            duration(report.off_cpu_ms)
        ));
    }
    let shares = [
        (if report.cpu_ms > 0.0 { 1.0 - report.stack_share } else { 0.0 }, "of the CPU time has no stack"),
        (report.truncated_share, "of the stacks are truncated"),
        (report.unnamed_share, "of the frames have no name"),
    ];
    let notable = shares.iter().filter(|(share, _)| *share >= 0.0005);
    let mut gaps: Vec<String> =
        notable.map(|(share, what)| format!("{} {what}", percent(*share, 1.0))).collect();
    if report.lost_samples > 0 {
        gaps.push(format!("{} lost", count(report.lost_samples as usize, "sample")));
    }
    if !gaps.is_empty() {
        notes.push(gaps.join("; ") + ".");
    }
    notes.extend(report.notes.iter().cloned());
    notes
}
