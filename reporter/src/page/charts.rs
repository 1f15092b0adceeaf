//! The page of a comparison. Weights are in nanoseconds or events.

use std::io::{self, Write};

use serde::Serialize;

use super::file::{self, Packed};
use super::stacks::shown;
use crate::call_tree::CallTree;
use crate::text::{Document, Unit};

/// A frame that is narrower than this share of the graph is drawn as a part of its caller, unless it has changed.
const NARROWEST: f64 = 0.0005;

/// The runs of two sides, and what changed between them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Chart {
    title: String,
    /// `None` for time.
    event: Option<String>,
    runs: [Vec<f64>; 2],
    /// Whether it is shown without being asked for.
    pub is_notable: bool,
    /// The parent, the name, the own width and the change in that.
    frames: Vec<(Option<usize>, String, f64, f64)>,
}

impl Chart {
    pub fn new(title: String, unit: &Unit, runs: [Vec<f64>; 2]) -> Self {
        let event = (!unit.is_time()).then(|| shown(unit.name()));
        Self { title: shown(&title), event, runs, is_notable: true, frames: Vec::new() }
    }

    /// `own` has each node's width, and the change in that.
    pub fn add_flame_graph(&mut self, tree: &CallTree, own: impl Iterator<Item = [f64; 2]>) {
        let own = Vec::from_iter(own);
        let mut below = Vec::from_iter(own.iter().map(|&[width, change]| (width, change != 0.0)));
        for (index, node) in tree.nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                below[parent] = (below[parent].0 + below[index].0, below[parent].1 || below[index].1);
            }
        }
        let (narrowest, mut rows) =
            (NARROWEST * own.iter().map(|[width, _]| width).sum::<f64>(), Vec::<usize>::new());
        for ((node, [width, change]), (total, has_changed)) in tree.nodes.iter().zip(own).zip(below) {
            match node.parent.map(|parent| rows[parent]) {
                Some(parent) if total <= narrowest && !has_changed => {
                    self.frames[parent].2 += width;
                    rows.push(parent);
                }
                parent => {
                    rows.push(self.frames.len());
                    self.frames.push((parent, shown(node.name), width, change));
                }
            }
        }
    }
}

pub fn write_charts(title: &str, summary: &Document, charts: &[Chart], out: impl Write) -> io::Result<()> {
    file::write(title, summary, &Packed::new(&serde_json::json!({ "charts": charts }))?, out)
}
