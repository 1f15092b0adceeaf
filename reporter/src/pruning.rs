//! Takes frames out of a profile's stacks, so that their time becomes their callers'.

use forkprof_profile::model::{Profile, Stack, StackIndex};

use crate::names::Numbering;

/// `is_dropped` tells by stack whether its last frame goes. A root always stays.
pub fn drop_frames(profile: &mut Profile, is_dropped: &[bool]) {
    let mut kept = Numbering::default();
    let mut renumbered: Vec<StackIndex> = Vec::with_capacity(profile.stacks.len());
    for (stack, &is_dropped) in profile.stacks.iter().zip(is_dropped) {
        renumbered.push(match stack.parent.map(|parent| renumbered[parent as usize]) {
            Some(parent) if is_dropped => parent,
            parent => kept.number(Stack { parent, frame: stack.frame }) as StackIndex,
        });
    }
    profile.stacks = kept.keys;
    for thread in profile.processes.iter_mut().flat_map(|process| &mut process.threads) {
        let of_waits = thread.waits.iter_mut().filter_map(|wait| wait.stack.as_mut());
        for stack in thread.samples.iter_mut().map(|sample| &mut sample.stack).chain(of_waits) {
            *stack = renumbered[*stack as usize];
        }
    }
}

/// By stack, whether any of its frames is of a function that `holds`, which goes by index.
pub fn stacks_under(profile: &Profile, holds: &[bool]) -> Vec<bool> {
    let mut found: Vec<bool> = Vec::with_capacity(profile.stacks.len());
    for stack in &profile.stacks {
        let function = profile.frames[stack.frame as usize].function;
        found.push(holds[function as usize] || stack.parent.is_some_and(|parent| found[parent as usize]));
    }
    found
}
