//! Aligned columns that fit a terminal, and the same as Markdown or HTML.

use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Terminal, html, markdown, plain};

const GAP: &str = "  ";
/// A detail that would get fewer columns than this is left out.
const NARROWEST_DETAIL: usize = 10;
/// Keeps one long name from pushing the details of all rows far to the right.
const WIDEST_PADDING: usize = 72;

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    /// Aligned right, and never cut.
    Number(&'static str),
    /// A number that gives way on a narrow terminal.
    Extra(&'static str),
    /// Loses its middle when too long, since both ends of a qualified name tell.
    Name(&'static str),
    /// A name that loses its end.
    Line(&'static str),
    /// Shown dimly after the name, if there is room.
    Detail(&'static str),
}

impl Column {
    fn title(self) -> &'static str {
        let (Self::Number(title)
        | Self::Extra(title)
        | Self::Name(title)
        | Self::Line(title)
        | Self::Detail(title)) = self;
        title
    }

    fn is_number(self) -> bool {
        matches!(self, Self::Number(_) | Self::Extra(_))
    }
}

/// Holds one name column, and at most one detail, which comes last.
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<(Style, Vec<String>)>,
}

impl Table {
    pub fn new(columns: Vec<Column>) -> Self {
        let titles = columns.iter().map(|column| column.title().to_owned()).collect();
        Self { columns, rows: vec![(Style::new().bold(), titles)] }
    }

    pub fn push(&mut self, style: Style, cells: Vec<String>) {
        self.rows.push((style, cells.iter().map(|cell| plain(cell).into_owned()).collect()));
    }

    pub fn render(&self, terminal: Terminal) -> String {
        let widths = self.widths(terminal.width);
        let mut out = String::new();
        for (index, (style, cells)) in self.rows.iter().enumerate() {
            let mut pending = String::new();
            for ((column, cell), &width) in
                self.columns.iter().zip(cells).zip(&widths).filter(|(_, w)| **w > 0)
            {
                let text = cut(cell, width, !matches!(column, Column::Line(_)));
                let padded = if terminal.width.is_some() { width } else { width.min(WIDEST_PADDING) };
                let padding = " ".repeat(padded.saturating_sub(text.width()));
                let is_number = column.is_number();
                let is_dim = index > 0 && matches!(column, Column::Detail(_));
                // Spaces are written only once something follows them.
                if is_number {
                    pending += &padding;
                }
                if !text.is_empty() {
                    out += &std::mem::take(&mut pending);
                    out += &terminal.paint(if is_dim { Style::new().dimmed() } else { *style }, &text);
                }
                pending.extend([if is_number { "" } else { &padding }, GAP]);
            }
            out.push('\n');
        }
        out
    }

    pub fn to_markdown(&self) -> String {
        // Names come first here, where no width has to be left for them.
        let mut order = Vec::from_iter(0..self.columns.len());
        order.sort_by_key(|&index| !matches!(self.columns[index], Column::Name(_) | Column::Line(_)));
        let line = |text: &dyn Fn(usize) -> String| {
            format!("| {} |\n", Vec::from_iter(order.iter().map(|&index| text(index))).join(" | "))
        };
        let mut out = line(&|index| self.columns[index].title().into());
        out += &line(&|index| if self.columns[index].is_number() { "--:" } else { ":--" }.into());
        for (_, cells) in &self.rows[1..] {
            out += &line(&|index| match self.columns[index].is_number() {
                true => cells[index].clone(),
                // A browser would drop the indents of a tree.
                false => markdown::cell(&cells[index].replace("  ", "\u{a0}\u{a0}")),
            });
        }
        out
    }

    pub fn to_html(&self) -> String {
        let row = |tag: &str, (style, cells): &(Style, Vec<String>)| {
            let cell = |(column, text): (&Column, &String)| {
                let class = match column {
                    Column::Number(_) | Column::Extra(_) => "number",
                    Column::Name(_) | Column::Line(_) => "name",
                    Column::Detail(_) => "detail",
                };
                format!("<{tag} class=\"{class}\">{}</{tag}>", html::escape(text))
            };
            format!(
                "<tr{}>{}</tr>\n",
                html::class(*style),
                String::from_iter(self.columns.iter().zip(cells).map(cell))
            )
        };
        let body = String::from_iter(self.rows[1..].iter().map(|cells| row("td", cells)));
        format!("<table>\n<thead>{}</thead>\n<tbody>\n{body}</tbody>\n</table>\n", row("th", &self.rows[0]))
    }

    /// A width of 0 hides a column.
    fn widths(&self, limit: Option<usize>) -> Vec<usize> {
        let widest =
            |index: usize| self.rows.iter().map(|(_, cells)| cells[index].width()).max().unwrap_or(0);
        let mut widths: Vec<usize> = (0..self.columns.len()).map(widest).collect();
        let name = self.columns.iter().position(|column| matches!(column, Column::Name(_) | Column::Line(_)));
        let (Some(limit), Some(name)) = (limit, name) else { return widths };
        let room = |widths: &[usize]| {
            limit.saturating_sub(
                widths[..name].iter().filter(|&&width| width > 0).map(|w| w + GAP.len()).sum(),
            )
        };
        for index in (0..name).rev().filter(|&index| matches!(self.columns[index], Column::Extra(_))) {
            if room(&widths) < widths[name].min(24) {
                widths[index] = 0;
            }
        }
        let mut room = room(&widths).max(8);
        if let Some(&wanted) = widths.get(name + 1) {
            let granted = wanted.min((room / 3).max(room.saturating_sub(widths[name] + GAP.len())));
            widths[name + 1] = if granted < wanted.min(NARROWEST_DETAIL) { 0 } else { granted };
            room -= if widths[name + 1] > 0 { granted + GAP.len() } else { 0 };
        }
        widths[name] = widths[name].min(room);
        widths
    }
}

/// Shortens a text to `width` columns, with an ellipsis in its middle or at its end.
pub fn cut(text: &str, width: usize, keep_end: bool) -> String {
    fn fitting(characters: impl Iterator<Item = char>, mut room: usize) -> usize {
        let fits = |character: &char| {
            // A variation selector widens the character before it.
            let width = if *character == '\u{fe0f}' { 1 } else { character.width().unwrap_or(0) };
            room.checked_sub(width).inspect(|&left| room = left).is_some()
        };
        characters.take_while(fits).map(char::len_utf8).sum()
    }
    if text.width() <= width {
        return text.to_owned();
    }
    let room = width.saturating_sub(1);
    let tail = if keep_end { room / 2 } else { 0 };
    let head = &text[..fitting(text.chars(), room - tail)];
    format!("{head}…{}", &text[text.len() - fitting(text.chars().rev(), tail)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> Table {
        let columns =
            [Column::Number("ms"), Column::Extra("Share"), Column::Name("Name"), Column::Detail("Library")];
        let mut table = Table::new(columns.to_vec());
        for cells in [
            ["100.0", "99%", "名前::a_rather_long::name_of::a_function", "libc.so.6"],
            ["1.0", "1%", "f\x1b", ""],
        ] {
            table.push(Style::new(), cells.map(String::from).to_vec());
        }
        table
    }

    #[test]
    fn columns_line_up_and_nothing_is_cut_in_a_pipe() {
        let expected = concat!(
            "   ms  Share  Name                                      Library\n",
            "100.0    99%  名前::a_rather_long::name_of::a_function  libc.so.6\n",
            "  1.0     1%  f\\u{1b}\n",
        );
        assert_eq!(table().render(Terminal::default()), expected);
    }

    #[test]
    fn every_line_fits_the_terminal() {
        for width in 16..80 {
            let text = table().render(Terminal { width: Some(width), colour: false });
            assert!(text.lines().all(|line| line.width() <= width), "{width}:\n{text}");
            assert!(text.contains("100.0") && text.contains("ion"), "{width}:\n{text}");
        }
    }
}
