//! Measures how much the interrupts of a burst slow a thread down. That differs tenfold between machines.

use super::perf_event::{PerfEvent, THIS_THREAD};
use super::plan::{EventKind, Plan};
use super::time;

const INTERRUPTS: usize = 9;
/// No more than this is believed: the thread was then kept from its CPU by something else.
const MOST_SHARE: f64 = 0.5;

/// From 0 to 1. The calling thread spins under the fast clock for a few periods, and sees where its own clock jumps.
pub(crate) fn share_of_burst(plan: &Plan) -> Option<f64> {
    let (mut attr, period_ns) = (plan.attributes(EventKind::Burst)?, plan.burst_period_ns()?);
    attr.set_inherit(0);
    attr.set_disabled(0);
    let _sampling = PerfEvent::open(attr, THIS_THREAD, None).ok()?;
    // The longest jump of each period is its interrupt. Periods are cut at 1 ms, past which the share is nothing anyway.
    let mut jumps = [0; INTERRUPTS];
    let mut last = time::now();
    for longest in &mut jumps {
        let end = last + period_ns.min(time::MILLISECOND);
        while last < end {
            let now = time::now();
            (*longest, last) = ((*longest).max(now - last), now);
        }
    }
    jumps.sort_unstable();
    Some((jumps[INTERRUPTS / 2] as f64 / period_ns as f64).min(MOST_SHARE))
}
