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
/// An idle thread keeps this many waits apart, and one more for each such time.
const FREE_WAITS: u64 = 64;
const TIME_PER_WAIT_NS: u64 = 500_000_000;
/// A wait of unknown kind that is shorter than this had no look only because its thread has had many.
const UNSEEN_NS: u64 = 50_000_000;

/// Decides for one live thread which of its waits are joined.
#[derive(Default)]
pub struct Joiner {
    /// Its last start of a task, across which nothing is joined.
    pub last_birth_ns: u64,
    /// When the time for all the waits that were kept apart will have passed.
    paid_at_ns: u64,
}

impl Joiner {
    /// Tells whether that made `waits` longer.
    pub fn add(&mut self, waits: &mut Vec<PendingWait>, next: PendingWait) -> bool {
        let is_cpu = |wait: &PendingWait| wait.kind == WaitKind::Cpu;
        let is_flood = self.paid_at_ns > next.start_ns + FREE_WAITS * TIME_PER_WAIT_NS;
        let blocked_at =
            waits.iter().rposition(|wait| !is_cpu(wait) || wait.end_ns + UNSEEN_NS < next.start_ns);
        if is_cpu(&next) {
            // It joins one that lies within the thread's latest sum of waits.
            let sum = blocked_at.map(|index| waits[index]).filter(|sum| !is_cpu(sum) && sum.count > 1);
            let last = waits.iter_mut().rev().take(2).find(|wait| is_cpu(wait));
            if let Some(last) =
                last.filter(|last| sum.is_some_and(|sum| (sum.start_ns..sum.end_ns).contains(&last.start_ns)))
            {
                join(last, next);
                return false;
            }
        } else if let Some(last) = blocked_at.map(|index| &mut waits[index]).filter(|last| !is_cpu(last)) {
            let is_unseen = |wait: &PendingWait| {
                wait.kind == WaitKind::Unknown && wait.waited_ns / u64::from(wait.count) < UNSEEN_NS
            };
            let is_same = (last.kind, last.stack) == (next.kind, next.stack);
            let may_join = is_same && next.kind.is_timed()
                || is_flood && (is_same || is_unseen(last) || is_unseen(&next));
            let added_ns = next.end_ns.saturating_sub(last.end_ns);
            let is_idle =
                |waited_ns: u64, span_ns: u64| span_ns.saturating_sub(waited_ns) <= span_ns / IDLE_PARTS;
            if may_join
                && last.start_ns >= self.last_birth_ns
                && is_idle(next.waited_ns, added_ns)
                && is_idle(last.waited_ns, last.end_ns - last.start_ns)
            {
                join(last, next);
                return false;
            }
        }
        if !is_cpu(&next) && !is_flood {
            self.paid_at_ns = self.paid_at_ns.max(next.start_ns) + TIME_PER_WAIT_NS;
        }
        waits.push(next);
        true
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

    /// 1,000 waits of 10 ms, with `work_ms` between them.
    fn kept(kind: WaitKind, work_ms: u64) -> usize {
        let (mut joiner, mut waits) = (Joiner::default(), Vec::new());
        for start_ns in (0..1000).map(|index| index * (10 + work_ms) * MS) {
            let stack = Some(RawStack(1));
            joiner.add(
                &mut waits,
                Wait { start_ns, end_ns: start_ns + 10 * MS, kind, stack, waited_ns: 10 * MS, count: 1 },
            );
        }
        let sums = waits.iter().fold((0, 0), |(ns, count), wait| (ns + wait.waited_ns, count + wait.count));
        assert_eq!(sums, (10_000 * MS, 1000));
        waits.len()
    }

    #[test]
    fn an_idle_thread_keeps_few_waits_and_a_working_one_keeps_all() {
        assert_eq!(kept(WaitKind::Timeout, 0), 1);
        assert!((64..100).contains(&kept(WaitKind::Lock, 0)));
        assert_eq!(kept(WaitKind::Sleep, 5), 1000);
    }
}
