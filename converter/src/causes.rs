//! Gathers what the summary needs to say why names and callers are missing.

use forkprof_profile::model::{Causes, GivenOptions};

use crate::names::Names;
use crate::stacks::{FinishedTree, Label, RawStack};
use crate::tracks::PendingProcessTrack;

/// The tracks' weights must be settled, and the names complete.
pub fn gather(
    tracks: &[PendingProcessTrack],
    tree: &FinishedTree,
    names: &Names,
    options: GivenOptions,
) -> Causes {
    let mut causes = Causes { libraries: names.library_facts(), options, ..Causes::default() };
    // By stack: the size of the window that cut it, which its root tells.
    let mut windows: Vec<Option<u32>> = Vec::with_capacity(tree.size());
    for stack in 0..tree.size() as u32 {
        windows.push(match tree.node(RawStack(stack)) {
            (None, root) => names.window_that_cut(root),
            (Some(_), leaf) if leaf == Label::OffCpu.frame() => None,
            (Some(parent), _) => windows[parent.0 as usize],
        });
    }
    let threads = tracks.iter().flat_map(|track| [&track.main].into_iter().chain(&track.others));
    for sample in threads.flat_map(|thread| &thread.samples) {
        if let Some(window) = windows[sample.stack.0 as usize] {
            causes.cut_ns = causes.cut_ns.saturating_add(sample.weight_ns);
            causes.stack_window = causes.stack_window.max(window);
        }
    }
    causes
}
