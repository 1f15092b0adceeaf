//! Keeps a thread's waits few, however often it wakes with nothing to do.
//!
//! The moment at which a thread wakes can show who woke it, so waits are kept apart as long as they are not many.
//! The invariant is that joining keeps the time waited and the count. For example, a pool's thread that checks its
//! queue every 10 ms for an hour has one wait, with a count of 360,000.

use forkprof_profile::model::{Wait, WaitKind};

use crate::stacks::RawStack;

pub type PendingWait = Wait<RawStack>;

/// A thread is idle while it waits for all but one part in this many of its time.
const IDLE_PARTS: u64 = 10;
/// The waits of idle threads are kept apart up to a number, and then one for each such time. The whole recording has
/// such an allowance, and each thread has a small one besides.
const SHARED_RATE: Rate = Rate { at_once: 1000, gap_ns: 10_000_000 };
const OWN_RATE: Rate = Rate { at_once: 8, gap_ns: 1_000_000_000 };
/// A wait of unknown kind that is shorter than this had no look only because its thread has had many.
const UNSEEN_NS: u64 = 50_000_000;

struct Rate {
    at_once: u64,
    gap_ns: u64,
}

/// When the gaps for all that was allowed so far will have passed.
#[derive(Default)]
pub struct Allowance(u64);

impl Allowance {
    fn take(&mut self, rate: Rate, time_ns: u64) -> bool {
        let has_room = self.0 < time_ns + rate.at_once * rate.gap_ns;
        if has_room {
            self.0 = self.0.max(time_ns) + rate.gap_ns;
        }
        has_room
    }
}

/// Decides for one live thread which of its waits are joined.
#[derive(Default)]
pub struct Joiner {
    /// Its last start of a task, across which nothing is joined.
    pub last_birth_ns: u64,
    allowance: Allowance,
}

impl Joiner {
    /// Tells whether that made `waits` longer.
    pub fn add(&mut self, waits: &mut Vec<PendingWait>, next: PendingWait, shared: &mut Allowance) -> bool {
        // The sums of waits for a CPU come between the others.
        let latest = |is_cpu: bool| {
            (0..waits.len()).rev().take(3).find(|&index| (waits[index].kind == WaitKind::Cpu) == is_cpu)
        };
        let partner = match (next.kind, latest(false), latest(true)) {
            (WaitKind::Cpu, Some(block), Some(queued)) => {
                let (block, start_ns) = (waits[block], waits[queued].start_ns);
                let is_in_sum = block.count > 1 && (block.start_ns..block.end_ns).contains(&start_ns);
                (is_in_sum && next.start_ns <= block.end_ns).then_some(queued)
            }
            (WaitKind::Cpu, ..) => None,
            (_, block, _) => block.filter(|&block| self.should_join(&waits[block], &next, shared)),
        };
        match partner {
            Some(index) => join(&mut waits[index], next),
            None => waits.push(next),
        }
        partner.is_none()
    }

    fn should_join(&mut self, last: &PendingWait, next: &PendingWait, shared: &mut Allowance) -> bool {
        let mean_ns = |wait: &PendingWait| wait.waited_ns / u64::from(wait.count);
        let is_unseen = |wait: &PendingWait| wait.kind == WaitKind::Unknown && mean_ns(wait) < UNSEEN_NS;
        let is_idle =
            |waited_ns: u64, span_ns: u64| span_ns.saturating_sub(waited_ns) <= span_ns / IDLE_PARTS;
        let is_same = (last.kind, last.stack) == (next.kind, next.stack);
        let may_join = (is_same || is_unseen(last) || is_unseen(next))
            && last.start_ns >= self.last_birth_ns
            && is_idle(next.waited_ns, next.end_ns.saturating_sub(last.end_ns))
            && is_idle(last.waited_ns, last.end_ns - last.start_ns);
        // Nobody woke a thread whose own clock did, so joining those loses nothing.
        let is_ticking =
            last.kind.is_timed() && (is_same || is_unseen(next) && mean_ns(next) >= mean_ns(last) / 2);
        may_join
            && (is_ticking
                || !self.allowance.take(OWN_RATE, next.start_ns) && !shared.take(SHARED_RATE, next.start_ns))
    }
}

/// The result has the kind and stack of `first`, if that has any.
pub fn join(first: &mut PendingWait, second: PendingWait) {
    first.start_ns = first.start_ns.min(second.start_ns);
    first.end_ns = first.end_ns.max(second.end_ns);
    first.waited_ns = (first.waited_ns + second.waited_ns).min(first.end_ns - first.start_ns);
    first.count = first.count.saturating_add(second.count);
    if first.kind == WaitKind::Unknown {
        (first.kind, first.stack) = (second.kind, second.stack);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// How many are left of 1,000 waits of 10 ms in each thread, with `work_ms` between them.
    fn kept(threads: usize, kind: WaitKind, work_ms: u64) -> usize {
        let mut threads: Vec<(Joiner, Vec<_>)> = (0..threads).map(|_| Default::default()).collect();
        let mut shared = Allowance::default();
        for start_ns in (0..1000).map(|index| index * (10 + work_ms) * MS) {
            let (end_ns, stack) = (start_ns + 10 * MS, Some(RawStack(1)));
            for (joiner, waits) in &mut threads {
                joiner.add(
                    waits,
                    Wait { start_ns, end_ns, kind, stack, waited_ns: 10 * MS, count: 1 },
                    &mut shared,
                );
            }
        }
        for (_, waits) in &threads {
            let sums =
                waits.iter().fold((0, 0), |(ns, count), wait| (ns + wait.waited_ns, count + wait.count));
            assert_eq!(sums, (10_000 * MS, 1000));
        }
        threads.iter().map(|(_, waits)| waits.len()).sum()
    }

    #[test]
    fn an_idle_pool_keeps_few_waits_and_a_working_or_lone_thread_keeps_all() {
        assert_eq!(kept(50, WaitKind::Timeout, 0), 50);
        assert!((2000..3000).contains(&kept(50, WaitKind::Lock, 0)));
        assert_eq!((kept(50, WaitKind::Sleep, 5), kept(1, WaitKind::Lock, 0)), (50_000, 1000));
    }
}
