//! One thread's life.

use std::ops::Range;

use forkprof_profile::model::{Sample, Wait};

pub type TaskIndex = usize;

#[derive(Default)]
pub struct Task<'a> {
    /// Its process track, and its thread track within that.
    pub track: usize,
    pub thread: usize,
    pub life: Range<u64>,
    /// As its marker has them. They are 0 where that does not say.
    pub(super) tid: u32,
    pub(super) parent_tid: u32,
    /// In the process tree, if the profile has one.
    pub process: Option<usize>,
    /// The main thread of its process.
    pub main: TaskIndex,
    /// The task that started it, or that ran its program by an exec.
    pub parent: Option<TaskIndex>,
    /// The threads and processes that it started, in order of end. A process is the main task of its last program.
    pub children: Vec<TaskIndex>,
    /// Of a main task: the processes that any of its threads started, in the same way.
    pub child_processes: Vec<TaskIndex>,
    /// Whether a marker tells of it. If not, it is all that one track holds of a process, which may be many threads.
    pub is_single: bool,
    /// It only holds samples whose time belongs to the lives of others, such as those between a fork and its exec.
    pub is_shadow: bool,
    pub samples: &'a [Sample],
    /// Its waits for a CPU, and all the others. Each list is in order, and has no overlaps.
    pub queued: Vec<Wait>,
    pub blocks: Vec<Wait>,
}

impl Task<'_> {
    /// The last block that began before a time.
    pub fn block_before(&self, time_ns: u64) -> Option<&Wait> {
        self.blocks[..self.blocks.partition_point(|block| block.start_ns < time_ns)].last()
    }

    pub fn blocked_ns(&self, span: &Range<u64>) -> u64 {
        waited_within(&self.blocks, span)
    }

    /// The time in which it ran or could have.
    pub fn busy_ns(&self, span: &Range<u64>) -> u64 {
        overlap(&self.life, span).saturating_sub(self.blocked_ns(span))
    }

    pub fn queued_ns(&self, span: &Range<u64>) -> u64 {
        waited_within(&self.queued, span).min(self.busy_ns(span))
    }

    /// Those after the span's start, up to and including its end. A sample stands for the time before it.
    pub fn samples_in(&self, span: &Range<u64>) -> &[Sample] {
        let after = |time_ns| self.samples.partition_point(|sample| sample.time_ns <= time_ns);
        &self.samples[after(span.start)..after(span.end.max(span.start))]
    }
}

/// The waits of a sum are taken to be spread evenly over it.
fn waited_within(waits: &[Wait], span: &Range<u64>) -> u64 {
    let later = &waits[waits.partition_point(|wait| wait.end_ns <= span.start)..];
    let within = |wait: &Wait| {
        part_of(wait.waited_ns, overlap(&(wait.start_ns..wait.end_ns), span), wait.end_ns - wait.start_ns)
    };
    later.iter().take_while(|wait| wait.start_ns < span.end).map(within).sum()
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

/// `ns` times `part` over `whole`.
pub fn part_of(ns: u64, part: u64, whole: u64) -> u64 {
    (u128::from(ns) * u128::from(part)).checked_div(whole.into()).unwrap_or(0) as u64
}
