//! Charges each moment of a run to what the run was then waiting for.
//!
//! **Goal.** The chain of work and waits that made the run as long as it was. No dependency is recorded, so the chain
//! is inferred, backwards from the end: a task holds the path while it runs, a wait leads to whoever ended it
//! ([`wakers`]), and a task's start leads to whoever started it. `docs/elapsed.md` says where that errs.
//!
//! **Invariant.** The stretches add up to the time that was walked, and each step goes back in time or to an older task.
//!
//! **Example.** `make` runs `a` and then `c`, with `b` beside them:
//!
//! ```text
//! make  ·──────wait──────·──wait──·─wait─·     The last wait ended with c, which make had started when a ended.
//! a     ████████████████                       So the path is a and c, and b gets nothing.
//! b     █████████████████████████
//! c                      ████████████████
//! ```

#[cfg(test)]
mod tests;
mod wakers;

use std::ops::Range;

use forkprof_profile::model::{StackIndex, Wait, WaitKind};

use crate::timeline::{TaskIndex, Timeline, overlap, part_of};
use wakers::{Scope, Waker, Wakers};

/// A sum of short waits is walked in pieces of this length, but in no more than so many.
const PIECE_NS: u64 = 50_000_000;
const MOST_PIECES: u64 = 1000;
/// The recorder keeps a wait of this length by itself.
const LONG_NS: u64 = 5_000_000;

/// A part of the path. Several share a span where the order of their short turns is not known.
#[derive(Debug, Clone, PartialEq)]
pub struct Stretch {
    pub task: TaskIndex,
    pub span: Range<u64>,
    pub ns: u64,
    pub activity: Activity,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Activity {
    Running,
    Waiting(WaitKind, Option<StackIndex>),
    /// Before the command's exec, or after its exit.
    StartOrExit,
}

pub struct PathFinder<'t, 'a> {
    timeline: &'t Timeline<'a>,
    wakers: Wakers<'t, 'a>,
}

/// One walk's progress.
struct Walk<'w, 't, 'a> {
    finder: &'w PathFinder<'t, 'a>,
    scope: Scope<'w>,
    task: TaskIndex,
    time_ns: u64,
    floor_ns: u64,
    /// Who was waiting for the present task, and since when, unless it was waiting for that task's end.
    waiter: Option<(TaskIndex, u64)>,
    stretches: Vec<Stretch>,
}

impl<'t, 'a> PathFinder<'t, 'a> {
    pub fn new(timeline: &'t Timeline<'a>) -> Self {
        Self { timeline, wakers: Wakers::new(timeline) }
    }

    /// The paths of all runs, in order of time.
    pub fn of_runs(&self) -> Vec<Stretch> {
        let tasks = &self.timeline.tasks;
        let mut mains: Vec<_> =
            (0..tasks.len()).filter(|&task| tasks[task].main == task && !tasks[task].is_shadow).collect();
        // Of those that end together, as all do when attaching, the oldest comes last.
        mains.sort_by_key(|&task| (tasks[task].life.end, std::cmp::Reverse(task)));
        let of_run = |run: Range<u64>| {
            let ended = &mains[..mains.partition_point(|&task| tasks[task].life.end <= run.end)];
            let last = ended.last().filter(|&&task| tasks[task].life.end > run.start).or(mains.last());
            last.map(|&last| self.walk(last, run, &|_, _| true)).unwrap_or_default()
        };
        self.timeline.runs().into_iter().flat_map(of_run).collect()
    }

    /// What `root` was waiting for within a span, in order of time. `scope` tells whether a task may hold the path.
    pub fn walk(&self, root: TaskIndex, span: Range<u64>, scope: Scope<'_>) -> Vec<Stretch> {
        let (time_ns, floor_ns, tasks) = (span.end, span.start, &self.timeline.tasks);
        let mut walk =
            Walk { finder: self, scope, task: root, time_ns, floor_ns, waiter: None, stretches: Vec::new() };
        walk.charge(tasks[root].life.end, Activity::StartOrExit);
        while walk.time_ns > floor_ns {
            let task = &tasks[walk.task];
            if walk.time_ns > task.life.start {
                walk.step();
                continue;
            }
            let parent = task.parent.filter(|&parent| parent == root || scope(parent, walk.time_ns));
            match parent.or(Some(root).filter(|&root| tasks[root].life.start < walk.time_ns)) {
                Some(next) => (walk.task, walk.waiter) = (next, None),
                None => walk.charge(floor_ns, Activity::StartOrExit),
            }
        }
        walk.stretches.reverse();
        walk.stretches
    }
}

impl Walk<'_, '_, '_> {
    fn step(&mut self) {
        let task = &self.finder.timeline.tasks[self.task];
        match task.block_before(self.time_ns) {
            _ if self.time_ns > task.life.end => self.charge(task.life.end, Activity::StartOrExit),
            Some(block) if block.end_ns < self.time_ns => self.charge_turns(block.end_ns, 0, None),
            Some(block) if block.count == 1 => self.cross_wait(block),
            Some(block) => self.cross_sum(block),
            None => self.charge_turns(task.life.start, 0, None),
        }
    }

    fn cross_wait(&mut self, wait: &Wait) {
        let waiting = Activity::Waiting(wait.kind, wait.stack);
        let tasks = &self.finder.timeline.tasks;
        let may_be_idle = !wait.kind.is_timed() && wait.kind != WaitKind::Disk;
        if let Some(waker) = self.finder.wakers.of_wait(self.task, wait, self.time_ns, self.scope) {
            self.follow(waker, wait);
        } else if let Some((waiter, since_ns)) = self.waiter.take_if(|(waiter, since_ns)| {
            may_be_idle && wait.start_ns < *since_ns && tasks[*waiter].life.start < self.time_ns
        }) {
            // A server's wait for its next request held nobody up before its client began to wait.
            self.charge(since_ns, waiting);
            self.task = waiter;
        } else {
            self.charge(wait.start_ns, waiting);
        }
    }

    fn follow(&mut self, waker: Waker, wait: &Wait) {
        self.charge(waker.time_ns, Activity::Waiting(wait.kind, wait.stack));
        self.waiter = (!waker.has_ended).then_some((self.task, wait.start_ns));
        self.task = waker.task;
    }

    fn cross_sum(&mut self, sum: &Wait) {
        let (finder, tasks) = (self.finder, &self.finder.timeline.tasks);
        if let Some((child, share)) = finder.wakers.child_in_sum(self.task, sum, self.time_ns, self.scope) {
            let end_ns = tasks[child].life.end.max(self.floor_ns);
            self.charge_turns(end_ns, (share * (self.time_ns - end_ns) as f64) as u64, Some(sum));
            (self.task, self.waiter) = (child, None);
            return;
        }
        // Of long waits that were joined, the last still shows who ended it.
        let is_at_long_wait = self.time_ns == sum.end_ns && sum.waited_ns / u64::from(sum.count) >= LONG_NS;
        if let Some(waker) =
            is_at_long_wait.then(|| finder.wakers.of_wait(self.task, sum, self.time_ns, self.scope)).flatten()
        {
            return self.follow(waker, sum);
        }
        let length_ns = PIECE_NS.max((sum.end_ns - sum.start_ns) / MOST_PIECES);
        let piece = self.time_ns.saturating_sub(length_ns).max(sum.start_ns).max(self.floor_ns)..self.time_ns;
        let (own, whole_ns) = (&tasks[self.task], piece.end - piece.start);
        let (mut busy_ns, mut left_ns) = (own.busy_ns(&piece), whole_ns);
        if let Some(partner) = finder.wakers.partner_in_sum(self.task, sum, &piece, self.scope) {
            // Of two that run side by side, the busier one sets the pace.
            let theirs_ns = tasks[partner].busy_ns(&piece);
            let theirs_ns = if theirs_ns > busy_ns { theirs_ns } else { theirs_ns.min(whole_ns - busy_ns) };
            self.push_busy(partner, &piece, theirs_ns);
            left_ns -= theirs_ns;
            busy_ns = busy_ns.min(left_ns);
        }
        self.push_busy(self.task, &piece, busy_ns);
        self.push(self.task, &piece, left_ns - busy_ns, Activity::Waiting(sum.kind, sum.stack));
        self.time_ns = piece.start;
    }

    /// Goes back to `since_ns` on the present task, which was blocked for `blocked_ns` of that time.
    fn charge_turns(&mut self, since_ns: u64, blocked_ns: u64, sum: Option<&Wait>) {
        let span = since_ns.max(self.floor_ns)..self.time_ns;
        self.push_busy(self.task, &span, span.end - span.start - blocked_ns);
        if let Some(sum) = sum {
            self.push(self.task, &span, blocked_ns, Activity::Waiting(sum.kind, sum.stack));
        }
        self.time_ns = span.start;
    }

    /// Goes back to `since_ns` on the present task, if that is earlier.
    fn charge(&mut self, since_ns: u64, activity: Activity) {
        let span = since_ns.max(self.floor_ns).min(self.time_ns)..self.time_ns;
        self.push(self.task, &span, span.end - span.start, activity);
        self.time_ns = span.start;
    }

    /// Divides `ns` between running and waiting for a CPU, as the task's busy time in the span is.
    fn push_busy(&mut self, task: TaskIndex, span: &Range<u64>, ns: u64) {
        let own = &self.finder.timeline.tasks[task];
        let queued_ns = part_of(ns, own.queued_ns(span), own.busy_ns(span));
        self.push(task, span, queued_ns, Activity::Waiting(WaitKind::Cpu, None));
        self.push(task, span, ns - queued_ns, Activity::Running);
    }

    fn push(&mut self, task: TaskIndex, span: &Range<u64>, ns: u64, activity: Activity) {
        if ns > 0 {
            self.stretches.push(Stretch { task, span: span.clone(), ns, activity });
        }
    }
}

impl Stretch {
    /// The part of it that lies within `span`.
    pub fn within(&self, span: &Range<u64>) -> Self {
        let ns = part_of(self.ns, overlap(&self.span, span), self.span.end - self.span.start);
        Self { span: self.span.start.max(span.start)..self.span.end.min(span.end), ns, ..*self }
    }
}
