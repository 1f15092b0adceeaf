//! Text that the profiled program controls, made harmless.

use std::borrow::Cow;

/// Escapes the characters that steer a terminal, break a line or reorder what is shown.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(is_steering) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_steering(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

fn is_steering(character: char) -> bool {
    let reorders = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let breaks_line = matches!(character, '\u{2028}' | '\u{2029}');
    let breaks_xml = matches!(character, '\u{fffe}' | '\u{ffff}');
    character.is_control() || reorders || breaks_line || breaks_xml
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_names_are_untouched() {
        assert!(matches!(plain("Vec<T>::größe \"a\\b\" 名前"), Cow::Borrowed(_)));
    }

    #[test]
    fn escapes_and_bidi_marks_are_spelled_out() {
        assert_eq!(plain("a\x1b[2J\n\u{9b}\u{202e}b"), r"a\u{1b}[2J\n\u{9b}\u{202e}b");
    }
}
