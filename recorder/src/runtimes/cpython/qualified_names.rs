//! Before 3.11, a code object has only its own name. This finds the classes and functions around it in its source.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use forkprof_binary::image::open_regular;
use rustc_hash::FxHashMap;

use crate::runtimes::interpreter::ScriptFunction;

const MAX_SOURCE_SIZE: u64 = 4 << 20;
/// Python allows no more levels of indentation.
const MAX_DEPTH: usize = 100;

/// A `class` or a `def`.
pub(super) struct Scope {
    name: String,
    is_function: bool,
    parent: Option<usize>,
    indent: usize,
    /// That of its first decorator, if it has any.
    first_line: u32,
    body_line: u32,
    last_line: u32,
}

#[derive(Default)]
pub(crate) struct QualifiedNames {
    files: FxHashMap<Arc<str>, Vec<Scope>>,
}

impl QualifiedNames {
    /// It is the plain name if the file is not there, or does not define that name at that line.
    pub fn of(&mut self, function: &ScriptFunction) -> String {
        let qualified = function.unqualified_at.and_then(|line| {
            let read = || source(Path::new(&*function.file)).map_or_else(Vec::new, |text| scopes(&text));
            qualify(self.files.entry(function.file.clone()).or_insert_with(read), &function.name, line)
        });
        qualified.unwrap_or_else(|| function.name.clone())
    }
}

fn source(path: &Path) -> Option<String> {
    let ((file, _), mut bytes) = (open_regular(path).ok()?, Vec::new());
    file.take(MAX_SOURCE_SIZE).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) fn qualify(scopes: &[Scope], name: &str, line: u32) -> Option<String> {
    let mut outer = if name == "<module>" {
        None
    } else if name.starts_with('<') {
        scopes.iter().rposition(|scope| (scope.body_line..=scope.last_line).contains(&line))
    } else {
        scopes.iter().find(|scope| scope.first_line == line && scope.name == name)?.parent
    };
    let mut qualified = name.to_owned();
    while let Some(scope) = outer.map(|index| &scopes[index]) {
        qualified = format!("{}.{}{qualified}", scope.name, if scope.is_function { "<locals>." } else { "" });
        outer = scope.parent;
    }
    Some(qualified)
}

/// In the order of their starts.
pub(super) fn scopes(source: &str) -> Vec<Scope> {
    let (mut scopes, mut open) = (Vec::<Scope>::new(), Vec::<usize>::new());
    let (mut lexer, mut decorated_at, mut is_in_header) = (Lexer::default(), None, false);
    for (number, line) in (1..).zip(source.trim_start_matches('\u{feff}').lines()) {
        let text = line.trim_start();
        if lexer.is_between_statements() && !text.is_empty() && !text.starts_with('#') {
            let indent = line.len() - text.len();
            open.retain(|&index| scopes[index].indent < indent);
            let first_line = decorated_at.take().unwrap_or(number);
            let mut words =
                text.split(|c: char| c.is_whitespace() || "([:".contains(c)).filter(|word| !word.is_empty());
            match (words.find(|&word| word != "async"), words.next()) {
                (Some(keyword @ ("def" | "class")), Some(name)) if open.len() < MAX_DEPTH => {
                    let (name, is_function, parent) = (name.into(), keyword == "def", open.last().copied());
                    open.push(scopes.len());
                    scopes.push(Scope {
                        name,
                        is_function,
                        parent,
                        indent,
                        first_line,
                        body_line: 0,
                        last_line: 0,
                    });
                    is_in_header = true;
                }
                _ if text.starts_with('@') => decorated_at = Some(first_line),
                _ => {}
            }
        }
        lexer.pass(line.as_bytes());
        if let Some(scope) = scopes.last_mut().filter(|_| is_in_header) {
            // A body may stand on the line that ends the header.
            let has_body = !text.split('#').next().unwrap_or(text).trim_end().ends_with(':');
            is_in_header = !lexer.is_between_statements();
            scope.body_line = number + u32::from(!has_body);
        }
        for &index in &open {
            scopes[index].last_line = number;
        }
    }
    scopes
}

/// Follows what lets a statement go on over several lines.
#[derive(Default)]
struct Lexer {
    brackets: usize,
    /// The quotes that will end the present string.
    quotes: Option<&'static [u8]>,
    has_backslash: bool,
}

impl Lexer {
    fn is_between_statements(&self) -> bool {
        self.brackets == 0 && self.quotes.is_none() && !self.has_backslash
    }

    fn pass(&mut self, mut line: &[u8]) {
        const QUOTES: [&[u8]; 4] = [b"\"\"\"", b"'''", b"\"", b"'"];
        self.has_backslash = false;
        while let Some(&byte) = line.first() {
            let mut length = 1;
            match (byte, self.quotes) {
                (b'\\', _) => (self.has_backslash, length) = (line.len() == 1, line.len().min(2)),
                (_, Some(quotes)) if line.starts_with(quotes) => (self.quotes, length) = (None, quotes.len()),
                (_, Some(_)) => {}
                (b'#', None) => return,
                (b'(' | b'[' | b'{', None) => self.brackets += 1,
                (b')' | b']' | b'}', None) => self.brackets = self.brackets.saturating_sub(1),
                (b'"' | b'\'', None) => {
                    self.quotes = QUOTES.into_iter().find(|quotes| line.starts_with(quotes));
                    length = self.quotes.map_or(1, <[u8]>::len);
                }
                _ => {}
            }
            line = &line[length..];
        }
    }
}
