//! Names as Markdown.

use super::plain;

const LONGEST_NAME: usize = 200;

/// A code span, in which links, mentions and HTML mean nothing.
pub fn code(text: &str) -> String {
    let mut text = text.to_owned();
    if let Some((end, _)) = text.char_indices().nth(LONGEST_NAME) {
        text.replace_range(end.., "…");
    }
    whole_code(&text)
}

/// The same, for a text that must not be cut.
pub fn whole_code(text: &str) -> String {
    let text = plain(text);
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
