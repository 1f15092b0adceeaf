//! Call trees, from the programs down or from one function up.

use std::cmp::Reverse;

use forkprof_profile::model::Category;

use super::{Limit, Row};
use crate::call_tree::CallTree;
use crate::select::{NotFound, Selection};
use crate::text::plain;

/// By default a tree shows the nodes that hold at least one part in this many.
const SCREENFUL_PARTS: u64 = 100;
const PLUMBING: [&str; 6] = ["std::", "core::", "alloc::", "test::", "fn(", "__rust_"];
const SHORTEST_FOLDED_CHAIN: usize = 4;

pub fn callees(selection: &Selection, limit: Limit) -> (Vec<Row>, usize) {
    rows(&CallTree::by_program(selection), limit)
}

/// Each row holds the function's time when called that way: its own as self, and all as total.
pub fn callers(selection: &Selection, function: &str, limit: Limit) -> Result<(Vec<Row>, usize), NotFound> {
    let calls = CallTree::by_program(selection);
    let function = find(&calls, function)?;
    let totals = calls.totals();
    // A recursive function is seen from its outermost call.
    let mut outermost: Vec<Option<usize>> = Vec::with_capacity(calls.nodes.len());
    let mut own_ns = vec![0; calls.nodes.len()];
    for (index, node) in calls.nodes.iter().enumerate() {
        let is_call = node.name == function && node.parent.is_some();
        let call = node.parent.and_then(|parent| outermost[parent]).or(is_call.then_some(index));
        if let Some(call) = call.filter(|_| is_call) {
            own_ns[call] += node.self_ns;
        }
        outermost.push(call);
    }
    let mut inverted = CallTree::default();
    let mut inverted_own_ns = Vec::new();
    for call in (0..calls.nodes.len()).filter(|&index| outermost[index] == Some(index)) {
        let mut last = None;
        for caller in calls.ancestry(call) {
            let node = inverted.child(last, caller.name, Category::Other);
            inverted_own_ns.resize(inverted.nodes.len(), 0);
            inverted_own_ns[node] += own_ns[call];
            last = Some(node);
        }
        if let Some(node) = last {
            inverted.nodes[node].self_ns += totals[call];
        }
    }
    Ok(rows_with(&inverted, limit, |node| inverted_own_ns[node]))
}

/// The function with exactly that name, or else the only one with it in its name.
fn find<'a>(tree: &CallTree<'a>, wanted: &str) -> Result<&'a str, NotFound> {
    let functions = tree.nodes.iter().filter(|node| node.parent.is_some()).map(|node| node.name);
    let mut matches: Vec<&str> = functions.filter(|name| name.contains(wanted)).collect();
    matches.sort_unstable_by_key(|name| (name.len(), *name));
    matches.dedup();
    let is_unqualified = |name: &&&str| {
        let path =
            name.split_once('(').filter(|_| name.ends_with([')', 't'])).map_or(**name, |(path, _)| path);
        path.strip_suffix(wanted).is_some_and(|scope| scope.is_empty() || scope.ends_with([':', '.']))
    };
    let unqualified: Vec<&&str> = matches.iter().filter(is_unqualified).collect();
    let problem = match (matches.as_slice(), unqualified.as_slice()) {
        ([first, ..], _) if *first == wanted => return Ok(first),
        ([only], _) | (_, &[only]) => return Ok(only),
        ([], _) => format!("no sampled function has `{wanted}` in its name"),
        (many, _) => {
            let some = many[..many.len().min(8)].join("`, `");
            format!("{} functions have `{wanted}` in their name; choose one, such as `{some}`", many.len())
        }
    };
    Err(NotFound(plain(&problem).into_owned()))
}

fn rows(tree: &CallTree, limit: Limit) -> (Vec<Row>, usize) {
    rows_with(tree, limit, |node| tree.nodes[node].self_ns)
}

/// Also returns the number of nodes left out.
fn rows_with(tree: &CallTree, limit: Limit, self_ns: impl Fn(usize) -> u64) -> (Vec<Row>, usize) {
    let totals = tree.totals();
    // The sort is stable, so a node ranks before its children and the kept ones form a tree.
    let mut heaviest: Vec<usize> = (0..totals.len()).filter(|&node| totals[node] > 0).collect();
    heaviest.sort_by_key(|&node| Reverse(totals[node]));
    let whole: u64 = tree.nodes.iter().map(|node| node.self_ns).sum();
    let count = match limit {
        Limit::All => heaviest.len(),
        Limit::Top(count) => count.min(heaviest.len()),
        Limit::Screenful => heaviest.partition_point(|&node| totals[node] >= whole / SCREENFUL_PARTS),
    };
    let mut kept = vec![false; totals.len()];
    heaviest[..count].iter().for_each(|&node| kept[node] = true);
    let row = |(node, depth): (usize, usize)| Row {
        depth: Some(depth),
        ..Row::new(tree.nodes[node].name, self_ns(node), totals[node])
    };
    let rows = tree.walk(&totals, |node| kept[node]).into_iter().map(row).collect();
    (if limit == Limit::Screenful { without_plumbing(rows) } else { rows }, heaviest.len() - count)
}

/// Gives one row to each chain of frames that only pass a call on. Rust has dozens above each thread.
fn without_plumbing(rows: Vec<Row>) -> Vec<Row> {
    let is_plumbing = |row: &Row| {
        let name = row.name.trim_start_matches('<');
        row.self_ms == 0.0 && PLUMBING.iter().any(|start| name.starts_with(start))
    };
    let passes_on =
        |a: &Row, b: &Row| is_plumbing(a) && is_plumbing(b) && a.total_ms == b.total_ms && b.depth > a.depth;
    let mut shown = Vec::new();
    // The new depth of the latest row at each old one.
    let mut depths: Vec<usize> = Vec::new();
    for chain in rows.chunk_by(passes_on) {
        let is_long = chain.len() >= SHORTEST_FOLDED_CHAIN;
        for (index, row) in chain.iter().enumerate() {
            depths.truncate(row.depth.unwrap_or(0));
            let is_folded = is_long && index > 0;
            depths.push(depths.last().map_or(0, |parent| parent + usize::from(!is_folded)));
            if !is_folded {
                let name = if is_long {
                    format!("… {} frames of Rust's library", chain.len())
                } else {
                    row.name.clone()
                };
                shown.push(Row {
                    name,
                    depth: depths.last().copied(),
                    self_ms: row.self_ms,
                    total_ms: row.total_ms,
                    ..Row::default()
                });
            }
        }
    }
    shown
}

/// The lines that lead to each row. Unless it `always_indents`, a lone child stands right under its parent, so that
/// deep stacks stay in view.
pub fn guides(rows: &[Row], always_indents: bool) -> Vec<String> {
    let depth = |row: &Row| row.depth.unwrap_or(0);
    let mut has_next_sibling = vec![false; rows.len()];
    let mut has_previous_sibling = vec![false; rows.len()];
    let mut path: Vec<usize> = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        if let Some(&sibling) = path.get(depth(row)) {
            has_next_sibling[sibling] = true;
            has_previous_sibling[index] = true;
        }
        path.truncate(depth(row));
        path.push(index);
    }
    let mut indents: Vec<String> = Vec::new();
    let guide = |(index, row): (usize, &Row)| {
        indents.truncate(depth(row));
        let (branch, below) = match (has_previous_sibling[index], has_next_sibling[index]) {
            _ if depth(row) == 0 => ("", if always_indents { "" } else { "  " }),
            (false, false) if !always_indents => ("", ""),
            (_, true) => ("├ ", "│ "),
            (_, false) => ("└ ", "  "),
        };
        let indent = indents.last().cloned().unwrap_or_default();
        indents.push(format!("{indent}{below}"));
        indent + branch
    };
    rows.iter().enumerate().map(guide).collect()
}
