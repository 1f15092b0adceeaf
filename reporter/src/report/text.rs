//! A report for a terminal, and as Markdown.

use anstyle::{AnsiColor, Style};

use super::{Report, Row, Split, View, trees};
use crate::names::base_name;
use crate::select::{Filter, Time};
use crate::text::Column::{self, Detail, Extra, Line, Name, Number};
use crate::text::markdown::{code, whole_code};
use crate::text::{Block, Document, Table, Unit, count, percent, titled};

/// What the text needs beyond the JSON.
#[derive(Debug)]
pub struct Layout {
    pub view: View,
    pub filter: Filter,
    pub hidden: usize,
    /// All the selected time.
    pub whole_ms: f64,
    pub description: String,
    /// For weights, and for wall times.
    pub unit: Unit,
    pub clock: Unit,
}

/// A row with this share of the time is highlighted.
const HOT_SHARE: f64 = 0.1;

pub fn document(report: &Report) -> Document {
    let mut document = Document::default();
    document.add([Block::Heading(Style::new(), headline(report))]);
    document.add([match report.rows.is_empty() {
        true => Block::plain(why_empty(report).into()),
        false => Block::Table(table(report)),
    }]);
    document.add(footnotes(report, str::to_owned).into_iter().chain(report.notes.clone()).map(Block::dim));
    document
}

pub fn markdown(report: &Report) -> String {
    let body =
        if report.rows.is_empty() { format!("{}\n", why_empty(report)) } else { table(report).to_markdown() };
    // The headline and the notes may hold names from the profiled program.
    let notes = footnotes(report, code)
        .into_iter()
        .chain(report.notes.iter().map(|note| format!("> {}", whole_code(note))));
    format!(
        "### {}\n\n{body}{}",
        whole_code(&headline(report)),
        String::from_iter(notes.map(|note| format!("\n{note}\n")))
    )
}

fn headline(report: &Report) -> String {
    let mut line = report.layout.description.clone();
    if let Some(elapsed) = &report.elapsed {
        let idle = report.layout.clock.amount(elapsed.idle_ms);
        line += &format!(", with {:.1} cores busy on average and none for {idle}", elapsed.busy_cores);
    }
    if report.name.is_empty() { line } else { format!("{}: {line}", report.name) }
}

pub fn table(report: &Report) -> Table {
    let Layout { view, unit, clock, .. } = &report.layout;
    let whole = report.layout.whole_ms;
    let has_forks = *view != View::Process && report.rows.iter().any(|row| row.forks.is_some());
    let has_split = report.rows.iter().any(|row| row.split.cpu_ms.is_some());
    let mut table = Table::new(columns(&report.layout, report.elapsed.is_some(), has_split, has_forks));
    let guides = trees::guides(&report.rows, *view == View::Process);
    let time = |ms: f64| [unit.cell(ms), percent(ms, whole)];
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
        let cell = |unit: &Unit, ms: Option<f64>| ms.map(|ms| unit.cell(ms)).unwrap_or_default();
        let per_run = row.runs.filter(|&runs| runs > 0).map(|runs| row.self_ms / runs as f64);
        match view {
            View::Program => cells.extend([number(row.runs), cell(unit, per_run)]),
            View::Command | View::Region => cells.extend([number(row.runs), cell(clock, row.wall_ms)]),
            View::Process => {
                cells.extend([
                    cell(clock, row.start_ms),
                    cell(clock, row.wall_ms),
                    unit.cell(row.self_ms),
                    unit.cell(row.total_ms),
                ]);
                cells.push(number(row.runs.or(row.forks).filter(|&count| count > 1)));
            }
            View::Test if has_split => {
                let Split { cpu_ms, programs_ms, waits_ms, fixtures_ms, .. } = row.split;
                cells.truncate(1);
                cells.extend(
                    [cpu_ms, programs_ms, waits_ms, fixtures_ms]
                        .map(|ms| cell(unit, ms.filter(|&ms| ms >= 0.5))),
                );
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

fn columns(
    Layout { view, unit, clock, .. }: &Layout,
    is_wall: bool,
    has_split: bool,
    has_forks: bool,
) -> Vec<Column> {
    let (own, total, wall) = (titled!(unit, "Self"), titled!(unit, "Total"), titled!(clock, "Wall"));
    let own_and_total = [Number(own), Extra("Self"), Number(total), Extra("Total")];
    let total_and_own = [Number(total), Extra("Total"), Number(own), Extra("Self")];
    let (time, per_run) = match unit {
        Unit::Events(_) => ("Count", "Per run"),
        _ if is_wall => (titled!(unit, "Elapsed"), titled!(unit, "Per run")),
        _ => (titled!(unit, "Time"), titled!(unit, "Per run")),
    };
    let time = [Number(time), Extra("Share")];
    let (times, rest): (&[Column], &[Column]) = match view {
        View::Function => (&own_and_total, &[Name("Function"), Detail("In")]),
        View::Library => (&own_and_total, &[Name("Library")]),
        View::Line => (&own_and_total, &[Name("Line"), Detail("Function")]),
        View::Region => (&own_and_total, &[Extra("Runs"), Extra(wall), Name("Region")]),
        View::Program => (&time, &[Number("Runs"), Extra(per_run), Name("Program")]),
        View::Command => (&time, &[Extra("Runs"), Extra(wall), Line("Command")]),
        View::Thread => (&time, &[Name("Thread"), Detail("Program")]),
        View::Process => (
            &[
                Extra(titled!(clock, "Start")),
                Number(wall),
                Extra(if is_wall || !unit.is_time() { own } else { titled!(unit, "CPU") }),
                Number(total),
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

fn footnotes(report: &Report, quote: fn(&str) -> String) -> Vec<String> {
    let (whole, unit) = (report.layout.whole_ms, &report.layout.unit);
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
            unit.short(outside)
        ));
    }
    if report.off_cpu_ms > 0.0 && matches!(report.layout.filter.time, Time::Cpu) {
        notes.push(format!(
            "Threads were also blocked for {}; --off-cpu shows where.",
            unit.short(report.off_cpu_ms)
        ));
    }
    let stackless = match unit.is_time() {
        true => "of the CPU time has no stack".into(),
        false => format!("of the {} have no stack", quote(unit.name())),
    };
    let shares = [
        (if report.cpu_ms > 0.0 { 1.0 - report.stack_share } else { 0.0 }, &*stackless),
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
    notes
}
