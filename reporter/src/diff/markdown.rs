//! A comparison for a pull request.

use super::{Comparison, text};
use crate::text::count;
use crate::text::markdown::{cell, code};

pub fn render(comparison: &Comparison) -> String {
    let mut out = format!("### {}\n\n", text::headline(comparison));
    for (label, side) in [("Base", &comparison.base), ("New", &comparison.new)] {
        out += &format!("- {label}: {} ({})\n", code(side.name), count(side.runs, "run"));
    }
    out += "\n| Per run | Base | New | Change | 99% interval |\n|:--|--:|--:|--:|--:|\n";
    for (name, cells) in text::totals(comparison) {
        out += &format!("| {name} | {} |\n", cells.join(" | "));
    }
    if !comparison.rows.is_empty() {
        out += "\n| Function | Base | New | Change | Of the whole | Where |\n|:--|--:|--:|--:|--:|:--|\n";
    }
    for row in text::shown_rows(comparison) {
        out += &format!(
            "| {} | {} | {} |\n",
            cell(&row.name),
            text::cells(comparison, row).join(" | "),
            cell(&row.origin.describe())
        );
    }
    for note in text::notes(comparison) {
        out += &format!("\n{note}\n");
    }
    for warning in &comparison.warnings {
        out += &format!("\n> **Warning:** {}\n", code(warning));
    }
    out
}
