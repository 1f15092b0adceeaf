//! Follows one thread on and off its CPU, and says what each absence was.
//!
//! **Goal.** To keep every long wait with its kind and stack, at a cost that does not grow with the number of short ones.
//!
//! **Invariant.** Each moment off the CPU is in at most one [`Absence`]. A wait gets the stack of a look only if the
//! thread was blocked from before that look began until it ended.
//!
//! **Example.** A thread blocks three times for 1 ms, and a look falls in the second. Then it sleeps for 400 ms, and
//! has to wait 4 ms more for a CPU. That makes three absences: 3 ms in three waits, with the stack of the second;
//! 400 ms of sleep; and 4 ms for a CPU.

use std::ops::Range;

use forkprof_profile::model::WaitKind;

use crate::event::FrameId;
use crate::record::{Blockage, Deadline};

const MILLISECOND: u64 = 1_000_000;
/// A wait this long nearly always gets a look, and is then kept by itself.
const LONG_NS: u64 = 5 * MILLISECOND;
/// Short waits are summed over this long. A wait as long as that is kept by itself even with no look.
const WINDOW_NS: u64 = 50 * MILLISECOND;
/// A sum is left out if it is less than this, or than one part in so many of its span.
const LEAST_SUM_NS: u64 = MILLISECOND / 5;
const LEAST_SUM_PARTS: u64 = 100;
/// A timer starts a moment before its thread leaves the CPU.
const TIMER_LEAD_NS: u64 = MILLISECOND / 4;
/// The kernel may fire a timer late by this, and by one part in so many of its length.
const TIMER_SLACK_NS: u64 = MILLISECOND;
const TIMER_SLACK_PARTS: u64 = 200;
/// A lock with a shorter time limit is being retried, as Python's global lock is.
const LEAST_LOCK_TIMEOUT_NS: u64 = 10 * MILLISECOND;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Absence {
    pub span: Range<u64>,
    pub kind: WaitKind,
    pub waited_ns: u64,
    pub count: u32,
    /// Leaf first; empty if there is no stack.
    pub frames: Vec<FrameId>,
}

#[derive(Default)]
pub(super) struct Waits {
    state: State,
    /// What a look has found in the present wait.
    sighting: Option<(Blockage, Vec<FrameId>)>,
    /// When a look found that the present wait was already over.
    woken_by: Option<u64>,
    short: Option<Absence>,
    queued: Option<Absence>,
    /// The kind that a look has found in a short wait, which ended before the look did.
    glimpse: Option<WaitKind>,
    /// For the caller to take.
    pub ended: Vec<Absence>,
}

/// Each has the time since which it holds.
#[derive(Default, Clone, Copy, PartialEq)]
pub(super) enum State {
    #[default]
    Running,
    Queued(u64),
    Blocked(u64),
    /// Sampling has just begun. The thread is blocked, unless its first record shows that it was running.
    PerhapsBlocked(u64),
    Unobserved(u64),
}

impl Waits {
    pub fn new(state: State) -> Self {
        Self { state, ..Self::default() }
    }

    pub fn blocked_since(&self) -> Option<u64> {
        match self.state {
            State::Blocked(since) | State::PerhapsBlocked(since) => Some(since),
            _ => None,
        }
    }

    /// The stack of the present wait, if a look has found it.
    pub fn frames(&self) -> &[FrameId] {
        self.sighting.as_ref().map_or(&[], |(_, frames)| frames)
    }

    /// Takes a look. `frames` is asked only if the thread was blocked throughout.
    pub fn look(
        &mut self,
        read_from: u64,
        blockage: Option<Blockage>,
        frames: impl FnOnce() -> Vec<FrameId>,
    ) {
        match (blockage, self.blocked_since().is_some_and(|since| since <= read_from)) {
            (Some(blockage), true) => self.sighting = Some((blockage, frames())),
            (Some(blockage), false) => self.glimpse = Some(blockage.kind),
            (None, true) => self.woken_by = self.woken_by.or(Some(read_from)),
            (None, false) => {}
        }
    }

    /// Ends the present state at `time`.
    pub fn enter(&mut self, time: u64, next: State) {
        match std::mem::replace(&mut self.state, next) {
            State::Running => {}
            State::Queued(since) => self.add_queued(since..time, time.saturating_sub(since), 1),
            State::Blocked(since) | State::PerhapsBlocked(since) => self.end_wait(since..time.max(since)),
            State::Unobserved(since) => {
                self.keep(Absence::whole(since..time.max(since), WaitKind::NotSampled))
            }
        }
    }

    /// The thread is on a CPU, whether or not its arrival there was recorded.
    pub fn find_running(&mut self, time: u64) {
        match self.state {
            State::Running | State::Unobserved(_) => return,
            State::Blocked(since) | State::Queued(since) => self.state = State::Unobserved(since),
            State::PerhapsBlocked(_) => self.state = State::Running,
        }
        (self.sighting, self.woken_by) = (None, None);
        self.enter(time, State::Running);
    }

    /// Takes a reading from `/proc`, which stands in for the records of the switches within `span`.
    pub fn poll(&mut self, span: Range<u64>, cpu_ns: u64, queued_ns: u64, switches: u32) {
        if cpu_ns == 0 && self.state == State::Running {
            self.state = State::Blocked(span.start);
        } else if cpu_ns > 0 {
            self.enter(span.start, State::Running);
            let length_ns = span.end.saturating_sub(span.start);
            let queued_ns = queued_ns.min(length_ns.saturating_sub(cpu_ns));
            let waited_ns = length_ns.saturating_sub(cpu_ns + queued_ns);
            self.add_queued(span.clone(), queued_ns, switches);
            self.add_short(Absence { waited_ns, count: switches, ..Absence::whole(span, WaitKind::Unknown) });
        }
    }

    /// Ends the sums, as the thread's end and each long wait do.
    pub fn flush(&mut self) {
        self.close_short();
        self.ended.extend(self.queued.take().filter(Absence::is_notable));
    }

    fn end_wait(&mut self, span: Range<u64>) {
        let unseen = (Blockage { kind: WaitKind::Unknown, deadline: None }, Vec::new());
        let (Blockage { mut kind, deadline }, frames) = self.sighting.take().unwrap_or(unseen);
        let mut woken = self.woken_by.take().unwrap_or(span.end).min(span.end);
        let due = deadline.map(|deadline| match deadline {
            Deadline::At(time) => time.max(span.start),
            Deadline::After(ns) => span.start.saturating_add(ns),
        });
        if let Some(due) = due.filter(|&due| due <= woken + TIMER_LEAD_NS) {
            let limit_ns = due - span.start;
            if kind != WaitKind::Sleep && (kind != WaitKind::Lock || limit_ns >= LEAST_LOCK_TIMEOUT_NS) {
                kind = WaitKind::Timeout;
            }
            if woken > due + TIMER_SLACK_NS + limit_ns / TIMER_SLACK_PARTS {
                woken = due;
            }
        }
        let wait = Absence { frames, ..Absence::whole(span.start..woken, kind) };
        if wait.waited_ns >= if kind == WaitKind::Unknown { WINDOW_NS } else { LONG_NS } {
            self.keep(wait);
        } else {
            self.add_short(wait);
        }
        if woken < span.end {
            self.add_queued(woken..span.end, span.end - woken, 1);
        }
    }

    fn keep(&mut self, wait: Absence) {
        self.flush();
        self.ended.extend(Some(wait).filter(Absence::is_notable));
    }

    fn add_short(&mut self, wait: Absence) {
        // A sum has one kind, so a look that finds another begins a new one.
        let differs = |sum: &Absence| {
            ![WaitKind::Unknown, wait.kind].contains(&sum.kind) && wait.kind != WaitKind::Unknown
        };
        if self.short.as_ref().is_some_and(|sum| !sum.has_room_for(&wait) || differs(sum)) {
            self.close_short();
        }
        Absence::add(&mut self.short, wait);
    }

    fn close_short(&mut self) {
        let glimpse = self.glimpse.take();
        if let Some(mut sum) = self.short.take().filter(Absence::is_notable) {
            sum.kind = glimpse.filter(|_| sum.kind == WaitKind::Unknown).unwrap_or(sum.kind);
            self.ended.push(sum);
        }
    }

    fn add_queued(&mut self, span: Range<u64>, waited_ns: u64, count: u32) {
        let wait = Absence { waited_ns, count, ..Absence::whole(span, WaitKind::Cpu) };
        self.ended.extend(self.queued.take_if(|sum| !sum.has_room_for(&wait)).filter(Absence::is_notable));
        Absence::add(&mut self.queued, wait);
    }
}

impl Absence {
    fn whole(span: Range<u64>, kind: WaitKind) -> Self {
        Self { waited_ns: span.end.saturating_sub(span.start), span, kind, count: 1, frames: Vec::new() }
    }

    fn has_room_for(&self, next: &Self) -> bool {
        next.span.end <= self.span.start + WINDOW_NS
    }

    fn add(sum: &mut Option<Self>, next: Self) {
        let Some(sum) = sum else { return *sum = Some(next) };
        sum.span.end = next.span.end.max(sum.span.end);
        sum.waited_ns += next.waited_ns;
        sum.count = sum.count.saturating_add(next.count);
        if next.kind != WaitKind::Unknown {
            (sum.kind, sum.frames) = (next.kind, next.frames);
        }
    }

    fn is_notable(&self) -> bool {
        self.waited_ns >= LEAST_SUM_NS.max(self.span.end.saturating_sub(self.span.start) / LEAST_SUM_PARTS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = MILLISECOND;

    /// Blocks from `start` to `end` ms. A look, if there is one, finds frame 7.
    fn block(waits: &mut Waits, (start, end): (u64, u64), found: Option<(WaitKind, Option<u64>)>) {
        waits.enter(start * MS, State::Blocked(start * MS));
        if let Some((kind, limit)) = found {
            let blockage = Blockage { kind, deadline: limit.map(|ms| Deadline::After(ms * MS)) };
            waits.look(start * MS + 1, Some(blockage), || vec![FrameId(7)]);
        }
        waits.enter(end * MS, State::Running);
    }

    /// Each absence's kind, time in ms, count, and whether it has a stack.
    fn told(mut waits: Waits) -> Vec<(WaitKind, u64, u32, bool)> {
        waits.flush();
        waits
            .ended
            .iter()
            .map(|wait| (wait.kind, wait.waited_ns / MS, wait.count, !wait.frames.is_empty()))
            .collect()
    }

    #[test]
    fn short_waits_are_summed_and_a_late_wake_up_is_a_wait_for_a_cpu() {
        let mut waits = Waits::default();
        block(&mut waits, (0, 1), None);
        block(&mut waits, (2, 3), Some((WaitKind::Pipe, None)));
        block(&mut waits, (4, 5), None);
        block(&mut waits, (6, 410), Some((WaitKind::Sleep, Some(400))));
        let expected =
            [(WaitKind::Pipe, 3, 3, true), (WaitKind::Sleep, 400, 1, true), (WaitKind::Cpu, 4, 1, false)];
        assert_eq!(told(waits), expected);
    }

    #[test]
    fn a_wait_that_lasts_until_its_limit_is_a_timeout_unless_it_is_a_brief_try_at_a_lock() {
        let kind = |length, limit| {
            let mut waits = Waits::default();
            block(&mut waits, (0, length), Some((WaitKind::Lock, Some(limit))));
            told(waits)[0].0
        };
        assert_eq!(
            [kind(100, 100), kind(90, 100), kind(5, 5)],
            [WaitKind::Timeout, WaitKind::Lock, WaitKind::Lock]
        );
    }

    #[test]
    fn a_look_that_began_in_an_earlier_wait_gives_no_stack() {
        let mut waits = Waits::new(State::Blocked(10 * MS));
        waits.look(9 * MS, Some(Blockage { kind: WaitKind::Pipe, deadline: None }), || vec![FrameId(7)]);
        waits.enter(100 * MS, State::Running);
        assert_eq!(told(waits), [(WaitKind::Unknown, 90, 1, false)]);
    }

    #[test]
    fn a_wait_whose_end_was_lost_is_not_claimed() {
        let mut waits = Waits::new(State::Blocked(0));
        waits.find_running(80 * MS);
        assert_eq!(told(waits), [(WaitKind::NotSampled, 80, 1, false)]);
    }
}
