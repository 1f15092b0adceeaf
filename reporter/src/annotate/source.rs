//! A function's source, with the time of each line.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use forkprof_profile::model::{Frame, Library};

use super::listing::{Annotation, Part, Row};
use super::tally::{Tally, Weight};
use crate::select::{NotFound, Selection};
use crate::text::{ms, percent, plain};

/// How far from its sampled lines a function's first and last are sought.
const REACH: usize = 300;
const TAB: &str = "    ";

/// A source file as it is now.
#[derive(Default)]
pub struct Source {
    /// `None` if it cannot be read.
    pub text: Option<String>,
    /// Why it is missing, or may not be the one that ran.
    pub warning: Option<String>,
}

impl Annotation {
    /// `read` gets a file's path, and the library that was built from it, unless it is a script.
    pub fn of_source(
        selection: &Selection,
        function: &str,
        read: impl Fn(&str, Option<&Library>) -> Source,
    ) -> Result<Self, NotFound> {
        let (tally, profile) = (Tally::new(selection, function)?, selection.profile);
        let place = |frame: &Frame| {
            let function = profile.function(frame);
            let library = function.library.filter(|_| !function.is_script);
            Some((function.file.as_deref()?, library, frame.line.filter(|&line| line > 0)?))
        };
        let mut files = BTreeMap::<_, BTreeMap<_, _>>::new();
        for ((file, library, line), weight) in tally.by(place) {
            files.entry((file, library)).or_default().insert(line, weight);
        }
        if files.is_empty() {
            let advice = "native code needs debug info, as from -g, and --asm shows its instructions without";
            return Err(NotFound(format!(
                "the profile has no source lines for `{}`; {advice}",
                plain(tally.name)
            )));
        }
        let part = |(&(file, library), lines): (&(&str, Option<u32>), _)| {
            let library = library.map(|library| &profile.libraries[library as usize]);
            let is_ambiguous = files.keys().filter(|(other, _)| *other == file).count() > 1;
            let title = library
                .filter(|_| is_ambiguous)
                .map_or(file.into(), |library| format!("{file}, in {}", library.path));
            Part { title, ..part(&tally, file, read(file, library), lines) }
        };
        let unplaced = tally.by(|frame| place(frame).is_none().then_some(())).remove(&());
        let note = |weight: Weight| {
            format!("{} has no line.", percent(ms(weight.total_ns), ms(tally.whole.total_ns)))
        };
        Ok(Self::new(&tally, files.iter().map(part).collect(), unplaced.map(note).into_iter().collect()))
    }
}

fn part(
    tally: &Tally,
    file: &str,
    Source { text, mut warning }: Source,
    weights: &BTreeMap<u32, Weight>,
) -> Part {
    let lines = Vec::from_iter(text.iter().flat_map(|text| text.lines()).map(|line| line.replace('\t', TAB)));
    let sampled = Vec::from_iter(weights.keys().map(|&line| line as usize - 1));
    let (first, last) = (sampled[0], sampled[sampled.len() - 1]);
    if text.is_some() && last >= lines.len() {
        warning = Some(format!(
            "This file has changed: it no longer has a line {}, so its text may not match.",
            last + 1
        ));
    }
    let indexes =
        if last < lines.len() { extent(&lines, tally.name, first, last).collect() } else { sampled };
    let row = |index: usize| Row {
        file: Some(file.into()),
        line: Some(index as u32 + 1),
        text: lines.get(index).map_or("", |line| line.trim_end()).into(),
        ..Row::weighing(tally, weights.get(&(index as u32 + 1)).copied().unwrap_or_default())
    };
    Part { warning, rows: indexes.into_iter().map(row).collect(), ..Part::default() }
}

/// The lines to show around the sampled ones: from the nearest that looks like the function's head, to the end of its block.
fn extent(lines: &[String], function: &str, first: usize, last: usize) -> RangeInclusive<usize> {
    let indent = |index: usize| lines[index].len() - lines[index].trim_start().len();
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    let path = function
        .rsplit_once('(')
        .filter(|_| function.ends_with([')', 't']))
        .map_or(function, |(path, _)| path);
    let name =
        path.rsplit([':', '.']).next().and_then(|last| last.split(|character| !is_word(character)).next());
    let has_name = |index: usize| {
        lines[index].split(|character| !is_word(character)).any(|word| !word.is_empty() && Some(word) == name)
    };
    let is_outside =
        |index: usize| index == first || indent(index) < indent(first) || lines[first].trim() == "{";
    let Some(head) =
        (first.saturating_sub(REACH)..=first).rfind(|&index| has_name(index) && is_outside(index))
    else {
        return first.saturating_sub(2)..=(last + 2).min(lines.len() - 1);
    };
    let starts = |index: usize, brackets: [char; 2]| lines[index].trim_start().starts_with(brackets);
    let is_after = |&index: &usize| {
        index > head
            && !lines[index].trim().is_empty()
            && indent(index) <= indent(head)
            && !starts(index, ['{', ')'])
    };
    let reach = lines.len().min(last + REACH);
    let end = match (last..reach).find(is_after) {
        Some(index) if starts(index, ['}', ']']) => index + 1,
        index => index.unwrap_or(reach),
    };
    head..=(last..end).rfind(|&index| !lines[index].trim().is_empty()).unwrap_or(last)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Fixture;
    use crate::{Filter, Terminal};

    const CODE: &str =
        "int other;\n\nint walk(int n)\n{\n\tleaf();\n\treturn walk(n - 1);\n}\n\nint main() {}\n";

    fn annotated(text: &str) -> String {
        let mut fixture = Fixture::new();
        fixture.spend("app", "main;walk@a.c:6;walk@a.c:6;walk@a.c:5;leaf", 3.0).spend(
            "app",
            "main;walk@a.c:6",
            1.0,
        );
        let selection =
            Selection::new(&fixture.spend("app", "main", 4.0).profile, Filter::default()).unwrap();
        let read = |_: &str, _: Option<&Library>| Source { text: Some(text.into()), warning: None };
        Annotation::of_source(&selection, "walk", read).unwrap().to_text(Terminal::default(), false)
    }

    #[test]
    fn a_recursive_line_counts_once_and_the_whole_function_is_shown() {
        let expected = "\
walk: 1.00 ms self, 4.00 ms total, which is 50.0% of 8.00 ms of CPU time

a.c
 Self   Total  Line  Source
                  3  int walk(int n)
                  4  {
        75.0%     5      leaf();
25.0%  100.0%     6      return walk(n - 1);
                  7  }

Shares are of this function's total.
";
        assert_eq!(annotated(CODE), expected);
        assert_eq!(annotated(&CODE.replace('\n', "\r\n")), expected);
    }

    #[test]
    fn a_file_that_is_too_short_is_flagged() {
        assert!(annotated("int walk;\n").contains("no longer has a line 6"));
    }

    #[test]
    fn an_indented_block_ends_before_the_next_one() {
        let lines = Vec::from_iter(
            "class A:\n  def run(self):\n    a()\n    b()\n\n  def c():".lines().map(String::from),
        );
        assert_eq!(extent(&lines, "A.run", 2, 2), 1..=3);
    }
}
