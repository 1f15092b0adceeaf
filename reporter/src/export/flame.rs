//! Interactive flame graphs, drawn by inferno.

use std::io::{self, Write};

use forkprof_profile::model::Category;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};

use super::folded::{for_each_stack, frame};
use crate::call_tree::CallTree;
use crate::select::Selection;
use crate::text::{Unit, plain};

const LONGEST_TITLE: usize = 100;

pub fn write_svg(selection: &Selection, out: impl Write) -> io::Result<()> {
    let tree = CallTree::by_program(selection);
    let mut palette = PaletteMap::default();
    for node in &tree.nodes {
        if let Some(colour) = colour(node.category, node.parent.is_none() || node.name.starts_with('[')) {
            palette.insert(frame(node.name), colour);
        }
    }
    let subtitle =
        format!("{}. Click a frame to zoom; press Ctrl-F to search.", plain(&selection.describe()));
    let unit = selection.unit();
    let mut options = options(&selection.profile.meta.name, subtitle, &unit);
    options.palette_map = Some(&mut palette);
    let counts = |node: usize| Some(unit.whole_number(tree.nodes[node].self_ns)).filter(|&time| time > 0);
    draw(&tree, &mut options, |node| counts(node).map(|time| time.to_string()), out)
}

pub(crate) fn options<'a>(title: &str, subtitle: String, unit: &Unit) -> Options<'a> {
    let mut options = Options::default();
    options.title = plain(title).chars().take(LONGEST_TITLE).collect();
    options.subtitle = Some(subtitle);
    options.count_name =
        if unit.is_time() { "µs".into() } else { unit.name().replace(|c: char| !c.is_alphanumeric(), "-") };
    // Otherwise one deep stack leaves the first screen empty.
    options.direction = Direction::Inverted;
    options.deterministic = true;
    // The unchanged frames of a differential graph are almost white.
    options.bgcolors = Some(BackgroundColor::Flat(Color::new(228, 231, 235)));
    options.text_truncate_direction = TextTruncateDirection::Right;
    options
}

/// Draws the nodes for which `counts` gives the end of a folded line.
pub(crate) fn draw(
    tree: &CallTree,
    options: &mut Options,
    counts: impl Fn(usize) -> Option<String>,
    out: impl Write,
) -> io::Result<()> {
    let mut lines = Vec::new();
    for_each_stack(tree, |node, stack| {
        lines.extend(counts(node).map(|counts| format!("{stack} {counts}")));
        Ok(())
    })?;
    if lines.is_empty() {
        return Err(io::Error::other("there are no samples to draw"));
    }
    // Sorted as text, `a.cold` would come between `a` and `a;b`, and cut `a` in two. A chart is only reversed.
    options.flame_chart = true;
    flamegraph::from_lines(options, lines.iter().rev().map(String::as_str), out)
}

/// Native code is left to inferno's warm colours.
fn colour(category: Category, is_label: bool) -> Option<Color> {
    let (red, green, blue) = match category {
        Category::OffCpu => (150, 185, 235),
        _ if is_label => (190, 190, 190),
        Category::Kernel => (205, 165, 225),
        Category::JavaScript(_) | Category::Python | Category::Java | Category::DotNet => (125, 205, 130),
        Category::Jit => (130, 205, 200),
        Category::Other | Category::User | Category::NoStack => return None,
    };
    Some(Color::new(red, green, blue))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Fixture;
    use crate::select::Filter;

    #[test]
    fn a_function_is_one_frame_whatever_its_neighbours_are_called() {
        let mut fixture = Fixture::new();
        fixture.spend("app", "parse", 10.0).spend("app", "parse2", 5.0).spend("app", "parse;scan", 3.0);
        let mut svg = Vec::new();
        write_svg(&Selection::new(&fixture.profile, Filter::default()).unwrap(), &mut svg).unwrap();
        assert!(String::from_utf8(svg).unwrap().contains("<title>parse (13,000 "));
    }
}
