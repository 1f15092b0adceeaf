//! A comparison for a pull request.

use super::{Comparison, text};
use crate::text::{count, plain};

const LONGEST_NAME: usize = 200;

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
            text::cells(row).join(" | "),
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

/// A code span, in which links, mentions and HTML mean nothing.
pub fn code(text: &str) -> String {
    let mut text = plain(text).into_owned();
    if let Some((end, _)) = text.char_indices().nth(LONGEST_NAME) {
        text.replace_range(end.., "…");
    }
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let space = if longest_run > 0 || text.is_empty() { " " } else { "" };
    format!("{fence}{space}{text}{space}{fence}")
}

/// A table is split at its bars before code spans are seen, and parsers disagree on `\\|`.
pub fn cell(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    code(&text.replace("\\|", "\\ |")).replace('|', "\\|")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_cell() {
        assert_eq!(cell("operator|<b>"), r"`operator\|<b>`");
        assert_eq!(cell("a`` @all\n\\|"), r"``` a`` @all\n\ \| ```");
    }
}
