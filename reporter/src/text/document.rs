//! Paragraphs and tables, for a terminal or for a page.

use anstyle::Style;

use super::table::Table;
use super::{Terminal, html, plain};

pub enum Block {
    Heading(Style, String),
    Paragraph(Style, String),
    /// It is neither wrapped nor cut, so that it can be copied.
    Command(String),
    Table(Table),
}

/// Sections, which stand a line apart.
#[derive(Default)]
pub struct Document(Vec<Vec<Block>>);

impl Block {
    pub fn plain(text: String) -> Self {
        Self::Paragraph(Style::new(), text)
    }

    pub fn dim(text: String) -> Self {
        Self::Paragraph(Style::new().dimmed(), text)
    }
}

impl Document {
    /// An empty section is left out.
    pub fn add(&mut self, section: impl IntoIterator<Item = Block>) {
        self.0.extend(Some(Vec::from_iter(section)).filter(|blocks| !blocks.is_empty()));
    }

    pub fn to_text(&self, terminal: Terminal) -> String {
        let text = |block: &Block| match block {
            Block::Heading(style, text) => terminal.paragraph(style.bold(), text),
            Block::Paragraph(style, text) => terminal.paragraph(*style, text),
            Block::Command(line) => format!("{}\n", plain(line)),
            Block::Table(table) => table.render(terminal),
        };
        Vec::from_iter(self.0.iter().map(|section| String::from_iter(section.iter().map(text)))).join("\n")
    }

    pub fn to_html(&self) -> String {
        let element = |block: &Block| match block {
            Block::Heading(style, text) => {
                format!("<h1{}>{}</h1>\n", html::class(*style), html::escape(text))
            }
            Block::Paragraph(style, text) => format!("<p{}>{}</p>\n", html::class(*style), html::prose(text)),
            Block::Command(line) => format!("<pre>{}</pre>\n", html::escape(line)),
            Block::Table(table) => table.to_html(),
        };
        let section = |blocks: &Vec<Block>| {
            let class =
                if blocks.iter().any(|block| matches!(block, Block::Table(_))) { "figures" } else { "prose" };
            format!("<div class=\"{class}\">\n{}</div>\n", String::from_iter(blocks.iter().map(element)))
        };
        self.0.iter().map(section).collect()
    }
}
