//! Command lines as text.

/// A linker's command line can run to megabytes.
const MAX_LENGTH: usize = 128 << 10;

/// Joins arguments as one would type them in a shell.
pub fn quote(arguments: &[impl AsRef<str>]) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "_-+=/.,:@%^".contains(character);
    let quote = |word: &str| match word {
        _ if !word.is_empty() && word.chars().all(is_plain) => word.to_owned(),
        _ => format!("'{}'", word.replace('\'', r"'\''")),
    };
    let mut line = arguments.iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ");
    if let Some(end) = (MAX_LENGTH..line.len()).find(|&end| line.is_char_boundary(end)) {
        line.replace_range(end.., "…");
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_shell_would_misread_is_quoted() {
        assert_eq!(quote(&["cc", "-DA=1", "", "it's $HOME"]), r"cc -DA=1 '' 'it'\''s $HOME'");
    }

    #[test]
    fn a_huge_line_is_cut_and_says_so() {
        let line = quote(&["x", &"é".repeat(MAX_LENGTH)]);
        assert!(line.ends_with("é…") && line.len() < MAX_LENGTH + 8);
    }
}
