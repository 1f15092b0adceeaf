//! Helper threads in a loop of sleeps, such as Go's monitor. They are awake at many a wake-up, and seldom its cause.

use forkprof_profile::model::{Wait, WaitKind};

use crate::timeline::{Task, TaskIndex};

/// A thread that has run for longer than this since its last sleep has left the loop.
const AWAKE_NS: u64 = 5_000_000;
/// Sleeps that are too short for a look are of unknown kind, so a sleep is sought among this many blocks.
const RECENT_BLOCKS: usize = 4;

pub fn is_ticking(tasks: &[Task], task: TaskIndex, time_ns: u64) -> bool {
    let (mut next_ns, mut sleeps, mut is_timed) = (time_ns, 0, false);
    for block in begun_blocks(&tasks[task], time_ns).iter().rev().take(RECENT_BLOCKS) {
        if !may_be_tick(block) || next_ns > block.end_ns + AWAKE_NS {
            break;
        }
        // A thread at work has short waits too.
        if block.kind.is_timed() || 2 * block.waited_ns >= block.end_ns - block.start_ns {
            sleeps += u64::from(block.count);
        }
        (next_ns, is_timed) = (block.start_ns, is_timed || block.kind.is_timed());
    }
    tasks[task].main != task && is_timed && sleeps > 1
}

/// The latest sleep of a thread that ticked from `start_ns` to `end_ns`, and went on afterwards.
pub fn tick_across<'t>(tasks: &'t [Task], task: TaskIndex, start_ns: u64, end_ns: u64) -> Option<&'t Wait> {
    let (own, begun) = (&tasks[task], begun_blocks(&tasks[task], end_ns));
    let goes_on = begun.last()?.end_ns > end_ns || own.blocks.get(begun.len()).is_some_and(may_be_tick);
    let has_only_ticked = || begun.iter().rev().take_while(|block| block.end_ns > start_ns).all(may_be_tick);
    let is_across =
        is_ticking(tasks, task, end_ns) && goes_on && own.life.start <= start_ns && has_only_ticked();
    begun.iter().rev().take(RECENT_BLOCKS).find(|block| is_across && block.kind.is_timed())
}

fn begun_blocks<'t>(task: &'t Task, time_ns: u64) -> &'t [Wait] {
    &task.blocks[..task.blocks.partition_point(|block| block.start_ns < time_ns)]
}

fn may_be_tick(block: &Wait) -> bool {
    block.kind.is_timed() || block.kind == WaitKind::Unknown
}
