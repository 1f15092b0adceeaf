//! Runs a fast clock in short random bursts while short tasks are being born.
//!
//! An inherited clock starts a whole interval anew in each task, so ticks never see a shorter one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::outbox::Outbox;
use crate::event::burst_interval_ns;
use crate::ids::Tid;
use crate::kernel::time;
use crate::kernel::{EventKind, TreeEvents};
use crate::record::{Body, Storm};

/// These are in sampling intervals. A short task lives less than this, waits for a CPU included.
const SHORT_LIFE: u64 = 10;
const BURST: u64 = 2;
const MEAN_GAP: u64 = 26;
/// A storm is `STORM_TASKS` short tasks within this long, and lasts until there has been no sign of it for as long.
const STORM_WINDOW: u64 = 250;
const STORM_TASKS: usize = 3;
/// So many births or exits within that window are a storm too: in a crowd, short tasks live long.
const CROWD_TASKS: usize = 24;
const REMEMBERED_BIRTHS: usize = 256;
/// Switching the clock visits every live task; gaps grow so that this takes a small share of the time.
const GAP_PER_SWITCHING_TIME: u64 = 50;

/// Watches the side band for storms.
pub(super) struct Trigger {
    interval_ns: u64,
    births: VecDeque<(Tid, u64)>,
    short_exits: Recent<STORM_TASKS>,
    forks: Recent<CROWD_TASKS>,
    exits: Recent<CROWD_TASKS>,
    storm_until: Arc<AtomicU64>,
    storms: Sender<()>,
}

/// Switches the fast clock, on a thread of its own.
pub(super) struct Switcher {
    perf_events: Arc<TreeEvents>,
    outbox: Outbox,
    storm_until: Arc<AtomicU64>,
    storms: Receiver<()>,
}

pub(super) fn pair(perf_events: Arc<TreeEvents>, outbox: Outbox) -> (Trigger, Switcher) {
    let ((sender, storms), storm_until) = (crossbeam_channel::unbounded(), Arc::<AtomicU64>::default());
    let trigger = Trigger {
        interval_ns: perf_events.plan().interval_ns,
        births: VecDeque::new(),
        short_exits: Recent::default(),
        forks: Recent::default(),
        exits: Recent::default(),
        storm_until: storm_until.clone(),
        storms: sender,
    };
    (trigger, Switcher { perf_events, outbox, storm_until, storms })
}

/// The times of the latest `N` events of one kind.
#[derive(Default)]
struct Recent<const N: usize>(VecDeque<u64>);

impl<const N: usize> Recent<N> {
    /// Tells whether all `N` are now within `window`.
    fn add(&mut self, time: u64, window: u64) -> bool {
        self.0.truncate(N - 1);
        self.0.push_front(time);
        self.0.get(N - 1).is_some_and(|&oldest| time < oldest + window)
    }
}

impl Trigger {
    pub fn observe(&mut self, time: u64, body: &Body) {
        let (interval, window) = (self.interval_ns, STORM_WINDOW * self.interval_ns);
        let is_sign = match body {
            Body::Fork { task, .. } | Body::Exec { task, .. } => {
                self.births.truncate(REMEMBERED_BIRTHS);
                self.births.push_front((task.tid, time));
                matches!(body, Body::Fork { .. }) && self.forks.add(time, window)
            }
            Body::Exit { task } => {
                let mut young =
                    self.births.iter().take_while(|&&(_, born)| time < born + SHORT_LIFE * interval);
                let was_short = young.any(|&(tid, _)| tid == task.tid);
                self.exits.add(time, window) | (was_short && self.short_exits.add(time, window))
            }
            _ => false,
        };
        if is_sign && self.storm_until.swap(time + window, Ordering::Relaxed) < time::now() {
            let _ = self.storms.send(());
        }
    }
}

impl Switcher {
    pub fn run(self) {
        while self.storms.recv().is_ok() {
            let mut change = self.advance(Storm::Calm);
            while let Some((state, due)) = change {
                match self.storms.recv_timeout(Duration::from_nanos(due.saturating_sub(time::now()))) {
                    Ok(()) => {}
                    Err(RecvTimeoutError::Timeout) => change = self.advance(state),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        }
    }

    /// Gives the next state and its end, or `None` once the storm is over.
    fn advance(&self, state: Storm) -> Option<(Storm, u64)> {
        let mut reservation = self.outbox.reserve_from_now();
        let (now, interval) = (reservation.since(), self.perf_events.plan().interval_ns);
        let goes_on = now < self.storm_until.load(Ordering::Relaxed);
        let next = match state {
            Storm::InBurst => Storm::BetweenBursts,
            _ if !goes_on || !self.perf_events.is_sampling() => Storm::Calm,
            Storm::BetweenBursts => Storm::InBurst,
            Storm::Calm => Storm::BetweenBursts,
        };
        // The second switching off, at a storm's end, reaches any task that was born during the first.
        if state != Storm::Calm {
            self.perf_events.set_enabled(EventKind::Burst, next == Storm::InBurst);
        }
        let switched = time::now();
        // The CPUs are switched one by one, and a burst counts only while all of them are on.
        // A clock that has just been started is silent for a whole interval, where a running one would be for half.
        let time = match burst_interval_ns(interval) {
            Some(fast) if next == Storm::InBurst => switched.max(now.midpoint(switched) + fast / 2),
            _ => now,
        };
        reservation.push(time, Body::Storm(next));
        // Random gaps cannot fall in step with the workload.
        let gap = |mean: u64| fastrand::u64(mean / 2..=mean * 3 / 2);
        let length = match (state, next) {
            (_, Storm::Calm) => return None,
            (_, Storm::InBurst) => BURST * interval,
            (Storm::Calm, _) => fastrand::u64(..MEAN_GAP * interval),
            _ => gap((MEAN_GAP * interval).max(GAP_PER_SWITCHING_TIME * (switched - now))),
        };
        Some((next, switched + length))
    }
}
