//! A differential flame graph.

use std::io::{self, Write};

use forkprof_profile::model::Category;
use rustc_hash::FxHashMap;

use super::runs::cpu_samples;
use super::{Comparison, text};
use crate::call_tree::CallTree;
use crate::export::flame;

pub fn write(comparison: &Comparison, out: impl Write) -> io::Result<()> {
    let basis = &comparison.basis;
    let mut tree = CallTree::default();
    // Programs are left out, since the two binaries may be named differently.
    let root = tree.child(None, "one run", Category::Other);
    let mut microseconds: Vec<[f64; 2]> = Vec::new();
    for (side, runs) in [comparison.base.runs, comparison.new.runs].into_iter().enumerate() {
        for (profile, numbers) in basis.sides[side].iter().zip(&basis.matching.numbers[side]) {
            let mut known = FxHashMap::default();
            let name = |function: u32| &*basis.matching.names[numbers[function as usize]];
            for sample in cpu_samples(profile) {
                let node = tree.descend(root, profile, sample.stack, name, &mut known);
                microseconds.resize(tree.nodes.len(), [0.0; 2]);
                microseconds[node][side] += sample.weight_ns as f64 / 1000.0 / runs as f64;
            }
        }
    }
    // Only the functions of the table get a colour: each frame its part of their change.
    let rows: FxHashMap<&str, _> = comparison.rows.iter().map(|row| (&*row.name, row)).collect();
    let counts = |node: usize| {
        let [base, new] = *microseconds.get(node)?;
        let (width, change) = match rows.get(tree.nodes[node].name) {
            Some(row) if row.new_ms > 0.0 => (new, new * row.change_ms / row.new_ms),
            Some(_) => (base, -base),
            None => (new, 0.0),
        };
        (width >= 0.5).then(|| format!("{:.0} {width:.0}", (width - change).max(0.0)))
    };
    let subtitle =
        "Red frames got slower and blue ones faster. Widths are new times; removed code keeps its old one.";
    flame::draw(&tree, &mut flame::options(&text::headline(comparison), subtitle.to_owned()), counts, out)
}
