//! The time of one function, by the places within it.

use std::collections::BTreeMap;

use forkprof_profile::model::{Frame, StackIndex};

use crate::select::{NotFound, Selection, find_function};

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Weight {
    pub self_ns: u64,
    /// With the calls that are made there. A recursive one counts once.
    pub total_ns: u64,
}

pub struct Tally<'s, 'a> {
    pub selection: &'s Selection<'a>,
    pub name: &'a str,
    pub whole: Weight,
}

impl<'s, 'a> Tally<'s, 'a> {
    pub fn new(selection: &'s Selection<'a>, wanted: &str) -> Result<Self, NotFound> {
        let profile = selection.profile;
        let (mut is_sampled, mut is_reached) =
            (vec![false; profile.functions.len()], vec![false; profile.stacks.len()]);
        for (index, stack) in profile.stacks.iter().enumerate().rev() {
            if is_reached[index] || selection.self_ns[index] > 0 {
                is_sampled[profile.frames[stack.frame as usize].function as usize] = true;
                is_reached[stack.parent.map_or(index, |parent| parent as usize)] = true;
            }
        }
        let sampled = profile.functions.iter().zip(is_sampled).filter(|(_, is_sampled)| *is_sampled);
        let name = find_function(sampled.map(|(function, _)| &*function.name), wanted)?;
        let mut tally = Self { selection, name, whole: Weight::default() };
        tally.whole = tally.by(|_| Some(())).remove(&()).unwrap_or_default();
        Ok(tally)
    }

    /// A sample is self time if it ends in the function.
    pub fn by<K: Ord>(&self, place: impl Fn(&'a Frame) -> Option<K>) -> BTreeMap<K, Weight> {
        self.by_with(place, |stack| stack)
    }

    /// The same, for machine code. That includes what is inlined into the function.
    pub fn by_code<K: Ord>(&self, place: impl Fn(&'a Frame) -> Option<K>) -> BTreeMap<K, Weight> {
        let profile = self.selection.profile;
        self.by_with(place, |mut stack| {
            while let Some(parent) = profile.stacks[stack as usize].parent
                && profile.leaf(stack).inline_depth > 0
                && *profile.function(profile.leaf(stack)).name != *self.name
            {
                stack = parent;
            }
            stack
        })
    }

    fn by_with<K: Ord>(
        &self,
        place: impl Fn(&'a Frame) -> Option<K>,
        charged: impl Fn(StackIndex) -> StackIndex,
    ) -> BTreeMap<K, Weight> {
        let profile = self.selection.profile;
        let is_it = Vec::from_iter(profile.functions.iter().map(|function| *function.name == *self.name));
        // By stack: its innermost frame of the function.
        let mut innermost: Vec<Option<StackIndex>> = Vec::with_capacity(profile.stacks.len());
        for (index, stack) in (0..).zip(&profile.stacks) {
            let own = is_it[profile.leaf(index).function as usize].then_some(index);
            innermost.push(own.or_else(|| innermost[stack.parent? as usize]));
        }
        let mut weights = BTreeMap::<K, Weight>::new();
        for (stack, &ns) in (0..).zip(&self.selection.self_ns).filter(|(_, ns)| **ns > 0) {
            let outer = |&own: &StackIndex| innermost[profile.stacks[own as usize].parent? as usize];
            let frames = std::iter::successors(innermost[stack as usize], outer);
            let mut places = BTreeMap::new();
            for (own, key) in frames.filter_map(|own| Some((own, place(profile.leaf(own))?))) {
                places.entry(key).or_insert_with(|| own == charged(stack));
            }
            for (key, is_self) in places {
                let weight = weights.entry(key).or_default();
                weight.total_ns += ns;
                weight.self_ns += if is_self { ns } else { 0 };
            }
        }
        weights
    }
}
