//! Makes waits count like CPU time, so that a change in elapsed time can be blamed on them.

use forkprof_profile::model::{Category, Frame, Function, Profile, Stack, StackIndex};
use rustc_hash::FxHashMap;

/// The child's own time is counted, so a wait for it would count that twice.
const WAITS_FOR_CHILD: [&str; 6] = ["wait", "wait3", "wait4", "waitid", "waitpid", "sigsuspend"];

/// Each wait gets a frame such as `[waiting in read]`. The profile's own functions keep their indexes.
pub fn as_work(profile: &Profile) -> Profile {
    let (mut result, mut waits) = (profile.clone(), FxHashMap::default());
    let Profile { functions, frames, stacks, processes, .. } = &mut result;
    let samples =
        processes.iter_mut().flat_map(|process| &mut process.threads).flat_map(|thread| &mut thread.samples);
    for sample in samples.filter(|sample| profile.is_off_cpu(sample.stack)) {
        let mut ancestry =
            std::iter::successors(Some(sample.stack), |&stack| profile.stacks[stack as usize].parent);
        let parent = ancestry
            .find(|&stack| !matches!(profile.leaf(stack).category, Category::OffCpu | Category::Kernel));
        let caller = parent.map(|stack| profile.function(profile.leaf(stack)).name.trim_start_matches('_'));
        if caller.is_some_and(|caller| WAITS_FOR_CHILD.contains(&caller)) {
            continue;
        }
        sample.stack = *waits.entry(parent).or_insert_with(|| {
            let name = caller.map_or("[waiting]".into(), |caller| format!("[waiting in {caller}]").into());
            let function = functions.len() as u32;
            functions.push(Function { name, library: None, file: None, is_script: false });
            frames.push(Frame::new(function, Category::Other));
            stacks.push(Stack { parent, frame: frames.len() as u32 - 1 });
            stacks.len() as StackIndex - 1
        });
    }
    result
}
