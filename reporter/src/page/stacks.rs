//! A profile's stacks with one frame for each function, and only those that a page shows.

use forkprof_profile::model::{Category, Profile, StackIndex};
use serde::Serialize;

use crate::names::{Numbering, base_name};
use crate::text::plain;

/// Which colour a function gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Native,
    Script,
    Kernel,
    Wait,
    Label,
}

impl Kind {
    pub fn of(name: &str, category: Category) -> Self {
        match category {
            Category::OffCpu => Self::Wait,
            _ if name.starts_with('[') => Self::Label,
            Category::Kernel => Self::Kernel,
            Category::User => Self::Native,
            Category::Other | Category::NoStack => Self::Label,
            _ => Self::Script,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Function<'a> {
    name: &'a str,
    /// Its library or script.
    place: &'a str,
    kind: Kind,
}

/// Each node is a parent, which comes earlier, and a function.
pub struct Stacks<'a> {
    functions: Vec<Function<'a>>,
    nodes: Vec<(Option<usize>, usize)>,
    node_of_stack: Vec<usize>,
}

#[derive(Default, Serialize)]
pub struct Tables {
    functions: Vec<(String, String, Kind)>,
    /// How far back each node's parent is; 0 for a root.
    back: Vec<usize>,
    function: Vec<usize>,
}

impl<'a> Stacks<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let (mut functions, mut nodes) = (Numbering::default(), Numbering::default());
        let function_of_frame = Vec::from_iter(profile.frames.iter().map(|frame| {
            let function = profile.function(frame);
            let script = function.file.as_deref().filter(|_| function.is_script).map(base_name);
            let library = function.library.map(|library| &*profile.libraries[library as usize].name);
            let (name, place) = (&*function.name, script.or(library).unwrap_or_default());
            functions.number(Function { name, place, kind: Kind::of(name, frame.category) })
        }));
        let mut node_of_stack = Vec::with_capacity(profile.stacks.len());
        for stack in &profile.stacks {
            let parent = stack.parent.map(|parent| node_of_stack[parent as usize]);
            node_of_stack.push(nodes.number((parent, function_of_frame[stack.frame as usize])));
        }
        Self { functions: functions.keys, nodes: nodes.keys, node_of_stack }
    }

    pub fn node(&self, stack: StackIndex) -> usize {
        self.node_of_stack[stack as usize]
    }

    /// By node, its place in a walk that visits a node's descendants right after it.
    pub fn order(&self) -> Vec<usize> {
        let mut sizes = vec![1; self.nodes.len()];
        for (node, &(parent, _)) in self.nodes.iter().enumerate().rev() {
            if let Some(parent) = parent {
                sizes[parent] += sizes[node];
            }
        }
        let (mut order, mut next_below, mut next_root) = (Vec::new(), Vec::new(), 0);
        for (&(parent, _), size) in self.nodes.iter().zip(sizes) {
            let next = parent.map_or(&mut next_root, |parent| &mut next_below[parent]);
            let place = std::mem::replace(next, *next + size);
            order.push(place);
            next_below.push(place + 1);
        }
        order
    }

    /// The tables of these nodes and their ancestors, in that `order`, and the row of each node there.
    pub fn tables(&self, used: impl Iterator<Item = usize>, order: &[usize]) -> (Tables, Vec<usize>) {
        let (mut is_kept, mut kept) = (vec![false; self.nodes.len()], Vec::new());
        for node in used {
            let mut next = Some(node);
            while let Some(node) = next.filter(|&node| !is_kept[node]) {
                (is_kept[node], next) = (true, self.nodes[node].0);
                kept.push(node);
            }
        }
        kept.sort_unstable_by_key(|&node| order[node]);
        let (mut tables, mut functions) = (Tables::default(), Numbering::default());
        let mut rows = vec![0; self.nodes.len()];
        for (row, node) in kept.into_iter().enumerate() {
            let (parent, function) = self.nodes[node];
            rows[node] = row;
            tables.back.push(parent.map_or(0, |parent| row - rows[parent]));
            tables.function.push(functions.number(function));
        }
        let describe = |index: usize| {
            let Function { name, place, kind } = self.functions[index];
            (shown(name), shown(place), kind)
        };
        tables.functions = functions.keys.into_iter().map(describe).collect();
        (tables, rows)
    }
}

/// A name or a command line, at a length that a person could still read.
pub fn shown(text: &str) -> String {
    const LONGEST: usize = 600;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", plain(&text[..end])),
        None => plain(text).into_owned(),
    }
}
