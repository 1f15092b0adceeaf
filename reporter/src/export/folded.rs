//! Folded stacks: `program;caller;callee MICROSECONDS`, or with a count of events.

use std::io::{self, Write};

use crate::call_tree::CallTree;
use crate::select::Selection;
use crate::text::plain;

pub fn write_folded(selection: &Selection, mut out: impl Write) -> io::Result<()> {
    let (tree, unit) = (CallTree::by_program(selection), selection.unit());
    for_each_stack(&tree, |node, stack| match unit.whole_number(tree.nodes[node].self_ns) {
        0 => Ok(()),
        time => writeln!(out, "{stack} {time}"),
    })
}

/// Visits each node with its folded stack.
pub fn for_each_stack(
    tree: &CallTree,
    mut visit: impl FnMut(usize, &str) -> io::Result<()>,
) -> io::Result<()> {
    let mut stack = String::new();
    let mut ends: Vec<usize> = Vec::new();
    for (node, depth) in tree.walk(&tree.totals(), |_| true) {
        ends.truncate(depth);
        stack.truncate(ends.last().copied().unwrap_or(0));
        stack.extend([if depth > 0 { ";" } else { "" }, &frame(tree.nodes[node].name)]);
        ends.push(stack.len());
        visit(node, &stack)?;
    }
    Ok(())
}

/// A name that cannot be taken for a separator, a comment or a second count.
pub fn frame(name: &str) -> String {
    let mut name = plain(name.trim()).replace(';', ":");
    if let Some((head, last)) = name.rsplit_once(' ')
        && last.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        name = format!("{head}_{last}");
    }
    if name.is_empty() || name.starts_with('#') { format!("_{name}") } else { name }
}
