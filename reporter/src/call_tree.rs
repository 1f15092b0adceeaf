//! Stacks merged by the names of their functions.

use std::cmp::Reverse;

use forkprof_profile::model::{Category, Profile, StackIndex};
use rustc_hash::FxHashMap;

use crate::select::Selection;

pub struct Node<'a> {
    pub name: &'a str,
    /// Always an earlier node.
    pub parent: Option<usize>,
    pub category: Category,
    pub self_ns: u64,
}

#[derive(Default)]
pub struct CallTree<'a> {
    pub nodes: Vec<Node<'a>>,
    children: FxHashMap<(Option<usize>, &'a str), usize>,
}

impl<'a> CallTree<'a> {
    /// The selected time, under one root for each program.
    pub fn by_program(selection: &Selection<'a>) -> Self {
        let mut tree = Self::default();
        let mut known = FxHashMap::default();
        let profile = selection.profile;
        for thread in &selection.threads {
            let root = tree.child(None, &thread.process.name, Category::Other);
            for sample in &thread.samples {
                let name = |function: u32| &*profile.functions[function as usize].name;
                let node = tree.descend(root, profile, sample.stack, name, &mut known);
                tree.nodes[node].self_ns += sample.weight_ns;
            }
        }
        tree
    }

    pub fn child(&mut self, parent: Option<usize>, name: &'a str, category: Category) -> usize {
        *self.children.entry((parent, name)).or_insert_with(|| {
            self.nodes.push(Node { name, parent, category, self_ns: 0 });
            self.nodes.len() - 1
        })
    }

    /// The node of a stack below `root`. `known` remembers the answers for one profile.
    pub fn descend(
        &mut self,
        root: usize,
        profile: &Profile,
        stack: StackIndex,
        name: impl Fn(u32) -> &'a str,
        known: &mut FxHashMap<(usize, StackIndex), usize>,
    ) -> usize {
        let mut node = root;
        let mut new = Vec::new();
        for stack in std::iter::successors(Some(stack), |&stack| profile.stacks[stack as usize].parent) {
            if let Some(&found) = known.get(&(root, stack)) {
                node = found;
                break;
            }
            new.push(stack);
        }
        for &stack in new.iter().rev() {
            let frame = profile.leaf(stack);
            node = self.child(Some(node), name(frame.function), frame.category);
            known.insert((root, stack), node);
        }
        node
    }

    /// Each node's time with that of its descendants.
    pub fn totals(&self) -> Vec<u64> {
        let mut totals: Vec<u64> = self.nodes.iter().map(|node| node.self_ns).collect();
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                totals[parent] += totals[index];
            }
        }
        totals
    }

    /// A node and its ancestors.
    pub fn ancestry(&self, node: usize) -> impl Iterator<Item = &Node<'a>> {
        std::iter::successors(Some(&self.nodes[node]), |node| node.parent.map(|parent| &self.nodes[parent]))
    }

    /// The kept nodes and their depths, each before its children, and the heaviest sibling first.
    pub fn walk(&self, totals: &[u64], keep: impl Fn(usize) -> bool) -> Vec<(usize, usize)> {
        let mut kept: Vec<usize> = (0..self.nodes.len()).filter(|&node| keep(node)).collect();
        kept.sort_by_key(|&node| (self.nodes[node].parent, Reverse(totals[node]), self.nodes[node].name));
        let children = |parent: Option<usize>| {
            let first = kept.partition_point(|&node| self.nodes[node].parent < parent);
            kept[first..kept.partition_point(|&node| self.nodes[node].parent <= parent)].iter().rev()
        };
        let mut order = Vec::with_capacity(kept.len());
        let mut waiting: Vec<(usize, usize)> = children(None).map(|&node| (node, 0)).collect();
        while let Some((node, depth)) = waiting.pop() {
            order.push((node, depth));
            waiting.extend(children(Some(node)).map(|&child| (child, depth + 1)));
        }
        order
    }
}
