//! Call trees, from the programs down or from one function up.

use std::cmp::Reverse;

use forkprof_profile::model::{Category, Profile};
use rustc_hash::FxHashSet;

use super::{Limit, Row};
use crate::call_tree::CallTree;
use crate::library_code::library_functions;
use crate::select::{NotFound, Selection, find_function};

/// By default a tree shows the nodes that hold at least one part in this many.
const SCREENFUL_PARTS: u64 = 100;
/// A frame only passes a call on if one callee has this share of its time.
const PASSED_SHARE: f64 = 0.98;
const FEWEST_FOLDED: usize = 3;

pub fn callees(selection: &Selection, limit: Limit) -> (Vec<Row>, usize) {
    let tree = CallTree::by_program(selection);
    rows(selection.profile, &tree, limit, |node| tree.nodes[node].self_ns)
}

/// Each row holds the function's time when called that way: its own as self, and all as total.
pub fn callers(selection: &Selection, function: &str, limit: Limit) -> Result<(Vec<Row>, usize), NotFound> {
    let calls = CallTree::by_program(selection);
    let function = find_function(
        calls.nodes.iter().filter(|node| node.parent.is_some()).map(|node| node.name),
        function,
    )?;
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
    Ok(rows(selection.profile, &inverted, limit, |node| inverted_own_ns[node]))
}

/// Also returns the number of nodes left out.
fn rows(
    profile: &Profile,
    tree: &CallTree,
    limit: Limit,
    self_ns: impl Fn(usize) -> u64,
) -> (Vec<Row>, usize) {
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
    (if limit == Limit::Screenful { with_chains_folded(profile, rows) } else { rows }, heaviest.len() - count)
}

/// Gives one row to the frames in a chain that only pass a call on. The chain keeps its ends, its labels, and the
/// user's own functions where they call a library or are called by one.
fn with_chains_folded(profile: &Profile, rows: Vec<Row>) -> Vec<Row> {
    let functions = profile.functions.iter().zip(library_functions(profile));
    let own: FxHashSet<&str> =
        functions.filter(|(_, is_library)| !is_library).map(|(function, _)| &*function.name).collect();
    let is_own = |row: &Row| own.contains(&*row.name);
    // The rest of such a frame's time may be in a small branch, which must then have no row.
    let passes_on = |index: usize| {
        let (row, below) = (&rows[index], &rows[index + 1..]);
        let mut callees = below
            .iter()
            .take_while(|callee| callee.depth > row.depth)
            .filter(|callee| callee.depth == row.depth.map(|depth| depth + 1));
        callees.next().is_some_and(|callee| callee.total_ms >= PASSED_SHARE * row.total_ms)
            && callees.next().is_none()
    };
    let is_foldable = |index: usize| {
        let [Some(caller), Some(row), Some(callee)] =
            [index.wrapping_sub(1), index, index + 1].map(|index| rows.get(index))
        else {
            return false;
        };
        let is_landmark = row.name.starts_with('[') || is_own(row) && !(is_own(caller) && is_own(callee));
        !is_landmark && passes_on(index - 1) && passes_on(index) && caller.depth < row.depth
    };
    let marked = Vec::from_iter(rows.iter().zip((0..rows.len()).map(is_foldable)));
    let mut shown = Vec::new();
    // The new depth of the latest row at each old one.
    let mut depths: Vec<usize> = Vec::new();
    for chain in marked.chunk_by(|a, b| a.1 && b.1) {
        let is_long = chain.len() >= FEWEST_FOLDED;
        for (index, (row, _)) in chain.iter().enumerate() {
            depths.truncate(row.depth.unwrap_or(0));
            let is_hidden = is_long && index > 0;
            depths.push(depths.last().map_or(0, |parent| parent + usize::from(!is_hidden)));
            if !is_hidden {
                let (name, self_ms) = match is_long {
                    true => {
                        (format!("… {} frames", chain.len()), chain.iter().map(|(row, _)| row.self_ms).sum())
                    }
                    false => (row.name.clone(), row.self_ms),
                };
                shown.push(Row {
                    name,
                    depth: depths.last().copied(),
                    self_ms,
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
