//! A differential flame graph.

use std::io::{self, Write};

use forkprof_profile::model::{Category, Profile};
use rustc_hash::FxHashMap;

use super::matching::Matching;
use super::runs::cpu_samples;
use crate::call_tree::CallTree;
use crate::export::flame;
use crate::text::{Unit, ms};

pub struct Differential<'a> {
    pub tree: CallTree<'a>,
    /// By node, for one run: its own width, and the change in that.
    pub ms: Vec<[f64; 2]>,
}

impl<'a> Differential<'a> {
    /// Only the functions in `changes` get one, from their base and new figures there: each frame its part.
    pub fn of(
        sides: [&[Profile]; 2],
        runs: [usize; 2],
        matching: &'a Matching,
        changes: &FxHashMap<&str, [f64; 2]>,
    ) -> Self {
        let mut tree = CallTree::default();
        // Programs are left out, since the two binaries may be named differently.
        let root = tree.child(None, "one run", Category::Other);
        let mut times = vec![[0.0; 2]];
        for (side, runs) in runs.into_iter().enumerate() {
            for (profile, numbers) in sides[side].iter().zip(&matching.numbers[side]) {
                let mut known = FxHashMap::default();
                let name = |function: u32| &*matching.names[numbers[function as usize]];
                for sample in cpu_samples(profile) {
                    let node = tree.descend(root, profile, sample.stack, name, &mut known);
                    times.resize(tree.nodes.len(), [0.0; 2]);
                    times[node][side] += ms(sample.weight_ns) / runs as f64;
                }
            }
        }
        let nodes = tree.nodes.iter().zip(times).map(|(node, [base, new])| match changes.get(node.name) {
            Some(&[base_of_all, new_of_all]) if new_of_all > 0.0 => {
                [new, new * (1.0 - base_of_all / new_of_all)]
            }
            Some(_) => [base, -base],
            None => [new, 0.0],
        });
        Self { ms: nodes.collect(), tree }
    }

    pub fn write_svg(&self, title: &str, unit: &Unit, out: impl Write) -> io::Result<()> {
        let counts = |node: usize| {
            let [width, change] = self.ms[node];
            let [before, width] = [width - change, width].map(|ms| unit.whole_number((ms * 1e6) as u64));
            (width > 0).then(|| format!("{before} {width}"))
        };
        let subtitle = "Red frames got slower and blue ones faster. Widths are new times; removed code keeps its old one.";
        flame::draw(&self.tree, &mut flame::options(title, subtitle.to_owned(), unit), counts, out)
    }
}
