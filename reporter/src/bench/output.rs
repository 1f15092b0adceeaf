//! A suite's result as text, as Markdown, as a page, and in Bencher's metric format.

use std::io::{self, Write};

use anstyle::Style;
use serde_json::{Map, Value, json};

use super::Suite;
use super::judging::{Judgement, Row, Status};
use super::rounds::Rounds;
use crate::diff::Verdict;
use crate::diff::rows::LAYOUT_NOTE;
use crate::diff::text::{colour, interval, signed};
use crate::page;
use crate::text::Column::{Detail, Extra, Name, Number};
use crate::text::markdown::code;
use crate::text::{Block, Document, Table, Terminal, count};

const MOST_ROWS: usize = 5;

/// A table's title is the name of the benchmark that it is about, and what stands before that.
type Title = (&'static str, String);

impl Suite {
    pub fn to_text(&self, terminal: Terminal) -> String {
        self.document().to_text(terminal)
    }

    pub fn to_markdown(&self) -> String {
        let mut out = format!("### {}\n", self.headline(code));
        for (title, table) in self.tables() {
            out.extend(title.map(|(lead, name)| format!("\n{lead} {}:\n", code(&name))));
            out += &format!("\n{}", table.to_markdown());
        }
        out.extend(self.notes(code).iter().map(|note| format!("\n{note}\n")));
        out
    }

    /// `rounds` has both sides of each benchmark, in the suite's order.
    pub fn write_html(&self, rounds: &[[Rounds; 2]], out: impl Write) -> io::Result<()> {
        let charts =
            self.benchmarks.iter().zip(rounds).filter_map(|(benchmark, rounds)| benchmark.chart(rounds));
        page::write_charts(&self.headline(str::to_owned), &self.document(), &Vec::from_iter(charts), out)
    }

    fn document(&self) -> Document {
        let verdict =
            [Verdict::Regressed, Verdict::Improved].into_iter().find(|&verdict| self.count(verdict) > 0);
        let mut document = Document::default();
        document.add([Block::Heading(verdict.map_or(Style::new(), colour), self.headline(str::to_owned))]);
        for (title, table) in self.tables() {
            let title = title.map(|(lead, name)| Block::plain(format!("{lead} {name}:")));
            document.add(title.into_iter().chain([Block::Table(table)]));
        }
        document.add(self.notes(str::to_owned).into_iter().map(Block::plain));
        document
    }

    /// The new side's times in nanoseconds, as `bencher run --adapter json` reads them.
    pub fn to_bmf(&self) -> Value {
        let entry = |benchmark: &Judgement| {
            Some((benchmark.name.clone(), json!({ "latency": { "value": benchmark.new_ns? } })))
        };
        Value::Object(self.benchmarks.iter().filter_map(entry).collect::<Map<_, _>>())
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.benchmarks.iter().filter(|benchmark| benchmark.verdict == Status::Compared(verdict)).count()
    }

    fn headline(&self, quote: fn(&str) -> String) -> String {
        let Some(base) = self.base.as_deref().map(quote) else {
            return count(self.benchmarks.len(), "benchmark");
        };
        let compared = self
            .benchmarks
            .iter()
            .filter(|benchmark| matches!(benchmark.verdict, Status::Compared(_)))
            .count();
        let all = count(compared, "benchmark");
        match [Verdict::Regressed, Verdict::Improved, Verdict::Unchanged].map(|verdict| self.count(verdict)) {
            _ if compared == 0 => {
                format!("Inconclusive: no benchmark is in both the working tree and {base}")
            }
            [0, 0, unchanged] if unchanged == compared => format!("Unchanged: {all} against {base}"),
            [0, 0, _] => format!("No change stands out from the noise in {all} against {base}"),
            [0, improved, _] => format!("Improved: {improved} of {all} against {base}"),
            [regressed, ..] => format!("Regressed: {regressed} of {all} against {base}"),
        }
    }

    fn tables(&self) -> Vec<(Option<Title>, Table)> {
        let has_base = self.base.is_some();
        let overview = |benchmark: &Judgement| {
            let (style, verdict) = match benchmark.verdict {
                Status::Compared(verdict) => (colour(verdict), format!("{verdict:?}")),
                status => (Style::new(), format!("{status:?}")),
            };
            let [base, new] = [benchmark.base_ns, benchmark.new_ns]
                .map(|ns| ns.map(|ns| time(ns, benchmark.base_ns.unwrap_or(ns))).unwrap_or_default());
            let change = benchmark
                .change_percent
                .map(|percent| [signed(percent), interval(benchmark.interval_percent)]);
            let ([change, interval], name) = (change.unwrap_or_default(), benchmark.name.clone());
            (
                style,
                if has_base {
                    vec![base, new, change, interval, verdict.to_lowercase(), name]
                } else {
                    vec![new, name]
                },
            )
        };
        let columns = match has_base {
            true => vec![
                Extra("Base"),
                Extra("New"),
                Number("Change"),
                Extra("Interval"),
                Number("Verdict"),
                Name("Benchmark"),
            ],
            false => vec![Number("Iteration"), Name("Benchmark")],
        };
        let mut table = Table::new(columns);
        self.benchmarks.iter().map(overview).for_each(|(style, cells)| table.push(style, cells));
        let mut tables = vec![(None, table)];
        let is_shown =
            |benchmark: &&Judgement| !benchmark.rows.is_empty() && benchmark.verdict != Status::Added;
        tables
            .extend(self.benchmarks.iter().filter(is_shown).map(|benchmark| functions(benchmark, has_base)));
        tables
    }

    fn notes(&self, quote: fn(&str) -> String) -> Vec<String> {
        let names = |holds: &dyn Fn(&Judgement) -> bool| {
            let found = self.benchmarks.iter().filter(|benchmark| holds(benchmark));
            Some(found.map(|benchmark| quote(&benchmark.name)).collect::<Vec<_>>().join(", "))
                .filter(|names| !names.is_empty())
        };
        let has_regressed = |benchmark: &Judgement| benchmark.verdict == Status::Compared(Verdict::Regressed);
        let mut notes = Vec::new();
        if self.count(Verdict::Inconclusive) > 0 {
            notes.push("An inconclusive benchmark shows no change, but may have one within its interval. More --runs narrow that.".into());
        }
        let thin = names(&|benchmark| has_regressed(benchmark) && benchmark.rows.is_empty());
        notes.extend(thin.map(|names| format!("No single function explains {names}.")));
        let layout = names(&|benchmark| benchmark.may_be_layout);
        notes.extend(layout.map(|names| format!("{names}: {LAYOUT_NOTE} --align makes that rarer.")));
        if let Some(limit) = self.fail_above_percent {
            match names(&|benchmark| benchmark.failed) {
                Some(names) => notes.push(format!("Failed: the limit of {limit}% is reached by {names}.")),
                None if self.count(Verdict::Regressed) > 0 => {
                    notes.push(format!("Passed: no slowdown reaches the limit of {limit}%."))
                }
                None => {}
            }
        }
        notes
    }
}

fn functions(benchmark: &Judgement, has_base: bool) -> (Option<Title>, Table) {
    let mut rows: Vec<&Row> = benchmark.rows.iter().collect();
    rows.sort_by(|a, b| b.percent_of_whole.abs().total_cmp(&a.percent_of_whole.abs()));
    rows.truncate(MOST_ROWS);
    let largest_ns = rows.iter().map(|row| row.new_ns.max(row.base_ns.unwrap_or(0.0))).fold(0.0, f64::max);
    let time = |ns| time(ns, largest_ns);
    let cells = |row: &Row| {
        let numbers = match row.base_ns {
            Some(base_ns) => vec![time(base_ns), time(row.new_ns), signed(row.percent_of_whole)],
            None => vec![time(row.new_ns), format!("{:.1}%", row.percent_of_whole)],
        };
        [numbers, vec![row.name.clone(), row.origin.describe()]].concat()
    };
    let (lead, numbers) = match has_base {
        true => ("What changed in", vec![Extra("Base"), Extra("New"), Number("Of the whole")]),
        false => ("The hottest functions of", vec![Extra("Self"), Number("Share")]),
    };
    let mut table = Table::new([numbers, vec![Name("Function"), Detail("Where")]].concat());
    rows.into_iter().for_each(|row| table.push(Style::new(), cells(row)));
    (Some((lead, benchmark.name.clone())), table)
}

/// In the unit that gives `beside_ns` three significant digits or more.
fn time(ns: f64, beside_ns: f64) -> String {
    let (size, unit) = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")]
        .into_iter()
        .find(|&(size, _)| beside_ns >= size)
        .unwrap_or((1.0, "ns"));
    format!("{:.*} {unit}", if ns / size < 10.0 { 2 } else { 1 }, ns / size)
}
