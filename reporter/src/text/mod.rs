//! Text for people.

mod document;
pub mod html;
pub mod markdown;
mod plain;
mod table;
mod unit;

use anstyle::Style;
pub use document::{Block, Document};
pub use plain::plain;
pub use table::{Column, Table};
use unicode_width::UnicodeWidthStr;
pub(crate) use unit::titled;
pub use unit::{Unit, grouped};

/// Where text is shown. The default suits a file or a pipe.
#[derive(Debug, Default, Clone, Copy)]
pub struct Terminal {
    /// In columns. Nothing is cut or wrapped without one.
    pub width: Option<usize>,
    pub colour: bool,
}

impl Terminal {
    pub(crate) fn paint(self, style: Style, text: &str) -> String {
        if self.colour { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }

    /// One paragraph, made plain and broken at spaces, with its final newline.
    pub(crate) fn paragraph(self, style: Style, text: &str) -> String {
        let width = self.width.unwrap_or(usize::MAX);
        let mut lines = vec![String::new()];
        for word in plain(text).split(' ') {
            match lines.last_mut() {
                Some(line) if line.is_empty() => line.push_str(&table::cut(word, width, false)),
                Some(line) if line.width() + 1 + word.width() <= width => line.extend([" ", word]),
                _ => lines.push(table::cut(word, width, false)),
            }
        }
        lines.iter().map(|line| self.paint(style, line) + "\n").collect()
    }
}

pub fn ms(ns: u64) -> f64 {
    ns as f64 / 1e6
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

/// `1 run`, `2 runs`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
