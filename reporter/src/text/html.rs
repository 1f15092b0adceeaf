//! Text as HTML.

use anstyle::{AnsiColor, Color, Effects, Style};

use super::plain;

/// For an element's content, and not for an attribute.
pub fn escape(text: &str) -> String {
    html_escape::encode_text(&plain(text)).into_owned()
}

/// What stands between backticks becomes code.
pub fn prose(text: &str) -> String {
    let parts: Vec<_> = text.split('`').collect();
    if parts.len() % 2 == 0 {
        return escape(text);
    }
    let part = |(index, part): (usize, &&str)| match index % 2 {
        0 => escape(part),
        _ => format!("<code>{}</code>", escape(part)),
    };
    parts.iter().enumerate().map(part).collect()
}

/// The attribute that stands for a terminal's style.
pub fn class(style: Style) -> &'static str {
    match style.get_fg_color() {
        Some(Color::Ansi(AnsiColor::Red)) => " class=\"worse\"",
        Some(Color::Ansi(AnsiColor::Green)) => " class=\"better\"",
        _ if style.get_effects().contains(Effects::DIMMED) => " class=\"dim\"",
        _ => "",
    }
}
