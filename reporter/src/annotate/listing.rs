//! Rows of code with their shares, as text or JSON.

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use super::tally::{Tally, Weight};
use crate::text::Column::{Detail, Line, Number};
use crate::text::{Block, Document, Table, Terminal, ms, percent};

/// A longer listing keeps only the rows around those that have time.
const SCREENFULS: usize = 100;
const CONTEXT: usize = 3;
const HOT_SHARE: f64 = 0.1;
const MOST_PARTS: usize = 4;

/// Serialises as the output of `annotate --json`.
#[derive(Serialize)]
pub struct Annotation {
    schema: u32,
    function: String,
    unit: String,
    #[serde(rename = "self")]
    own: f64,
    total: f64,
    notes: Vec<String>,
    /// The heaviest first.
    parts: Vec<Part>,
    #[serde(skip)]
    headline: String,
}

/// One source file, or one body of machine code.
#[derive(Default, Serialize)]
pub(super) struct Part {
    pub title: String,
    pub warning: Option<String>,
    pub rows: Vec<Row>,
}

#[derive(Default, Serialize)]
pub(super) struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    pub text: String,
    #[serde(rename = "self")]
    pub own: f64,
    pub total: f64,
}

impl Row {
    pub fn weighing(tally: &Tally, weight: Weight) -> Self {
        let [own, total] = [weight.self_ns, weight.total_ns].map(|ns| tally.selection.unit().number(ms(ns)));
        Self { own, total, ..Self::default() }
    }
}

impl Annotation {
    pub(super) fn new(tally: &Tally, mut parts: Vec<Part>, notes: Vec<String>) -> Self {
        let (selection, unit, Row { own, total, .. }) =
            (tally.selection, tally.selection.unit(), Row::weighing(tally, tally.whole));
        let weight = |part: &Part| part.rows.iter().map(|row| row.total).sum::<f64>();
        parts.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        let headline = format!(
            "{}: {} self, {} total, which is {} of {}",
            tally.name,
            unit.short(ms(tally.whole.self_ns)),
            unit.short(ms(tally.whole.total_ns)),
            percent(ms(tally.whole.total_ns), ms(selection.total_ns())),
            selection.describe(),
        );
        Self {
            schema: 1,
            function: tally.name.into(),
            unit: unit.name().into(),
            own,
            total,
            notes,
            parts,
            headline,
        }
    }

    /// Unless it is to be `whole`, long stretches with no time are left out.
    pub fn to_text(&self, terminal: Terminal, whole: bool) -> String {
        let mut document = Document::default();
        document.add([Block::Heading(Style::new(), self.headline.clone())]);
        let shown = if whole { self.parts.len() } else { MOST_PARTS };
        let mut is_cut = self.parts.len() > shown;
        for part in self.parts.iter().take(shown) {
            let has_time = |rows: &[Row]| rows.iter().any(|row| row.total > 0.0);
            let is_kept = |index: usize| {
                let around =
                    &part.rows[index.saturating_sub(CONTEXT)..part.rows.len().min(index + CONTEXT + 1)];
                whole || part.rows.len() <= SCREENFULS || index == 0 || has_time(around)
            };
            is_cut |= !(0..part.rows.len()).all(is_kept);
            let warning =
                part.warning.clone().map(|text| Block::Paragraph(AnsiColor::Yellow.on_default(), text));
            let table = Block::Table(self.table(&part.rows, is_kept));
            document.add([Block::plain(part.title.clone())].into_iter().chain(warning).chain([table]));
        }
        let cut = is_cut.then(|| "Some code is left out; --whole shows it.".to_owned());
        let shares = "Shares are of this function's total.".to_owned();
        document.add([shares].into_iter().chain(cut).chain(self.notes.clone()).map(Block::dim));
        document.to_text(terminal)
    }

    fn table(&self, rows: &[Row], is_kept: impl Fn(usize) -> bool) -> Table {
        let is_code = rows.iter().any(|row| row.address.is_some());
        let mut columns = vec![Number("Self"), Number("Total")];
        columns.extend(match is_code {
            true => vec![Number("Address"), Line("Instruction"), Detail("Source")],
            false => vec![Number("Line"), Line("Source")],
        });
        let (width, mut table, mut last_place) = (columns.len(), Table::new(columns), None);
        for (index, row) in rows.iter().enumerate() {
            if !is_kept(index) {
                let gap = ["", "", "⋮", "", ""].map(String::from);
                is_kept(index - 1).then(|| table.push(Style::new().dimmed(), gap[..width].to_vec()));
                continue;
            }
            let share = |part: f64| if part > 0.0 { percent(part, self.total) } else { String::new() };
            let number =
                row.address.map(|address| format!("{address:x}")).or(row.line.map(|line| line.to_string()));
            let place = row.file.as_deref().map(crate::names::base_name).zip(row.line);
            let is_new = std::mem::replace(&mut last_place, place) != place;
            let detail = place.filter(|_| is_new).map(|(file, line)| format!("{file}:{line}"));
            let cells = [
                share(row.own),
                share(row.total),
                number.unwrap_or_default(),
                row.text.clone(),
                detail.unwrap_or_default(),
            ];
            let style = match row.total {
                0.0 => Style::new().dimmed(),
                total if total >= HOT_SHARE * self.total => AnsiColor::Red.on_default().bold(),
                _ => Style::new(),
            };
            table.push(style, cells[..width].to_vec());
        }
        table
    }
}
