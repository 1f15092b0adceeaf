//! Runs a fast clock in short random bursts while short tasks are being born.
//!
//! An inherited clock starts a whole interval anew in each task, so ticks never see a shorter one.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::event::burst_interval_ns;
use crate::ids::Tid;
use crate::kernel::time;
use crate::kernel::{EventKind, TreeEvents};
use crate::record::{Body, Record, Storm};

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

pub(super) struct Bursts {
    perf_events: Arc<TreeEvents>,
    /// `None` if the ticks are fast enough by themselves.
    interval_ns: Option<u64>,
    births: VecDeque<(Tid, u64)>,
    short_exits: Recent<STORM_TASKS>,
    forks: Recent<CROWD_TASKS>,
    exits: Recent<CROWD_TASKS>,
    last_sign: u64,
    state: Storm,
    next_change: Option<u64>,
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

impl Bursts {
    pub fn new(perf_events: Arc<TreeEvents>) -> Self {
        let interval_ns = perf_events.plan().burst_interval_ns().map(|_| perf_events.plan().interval_ns);
        Self {
            perf_events,
            interval_ns,
            births: VecDeque::new(),
            short_exits: Recent::default(),
            forks: Recent::default(),
            exits: Recent::default(),
            last_sign: 0,
            state: Storm::Calm,
            next_change: None,
        }
    }

    pub fn next_change(&self) -> Option<u64> {
        self.next_change
    }

    pub fn observe(&mut self, time: u64, body: &Body) {
        let Some(interval) = self.interval_ns else { return };
        let window = STORM_WINDOW * interval;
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
        if is_sign {
            self.last_sign = time;
            self.next_change.get_or_insert(time);
        }
    }

    pub fn advance(&mut self, records: &mut Vec<Record>) {
        let now = time::now();
        let (Some(interval), true) = (self.interval_ns, self.next_change.is_some_and(|due| due <= now))
        else {
            return;
        };
        let goes_on = now < self.last_sign + STORM_WINDOW * interval;
        let next = match self.state {
            Storm::InBurst => Storm::BetweenBursts,
            _ if !goes_on || !self.perf_events.is_sampling() => Storm::Calm,
            Storm::BetweenBursts => Storm::InBurst,
            Storm::Calm => Storm::BetweenBursts,
        };
        // The second switching off, at a storm's end, reaches any task that was born during the first.
        if self.state != Storm::Calm {
            self.perf_events.set_enabled(EventKind::Burst, next == Storm::InBurst);
        }
        let switched = time::now();
        // Random gaps cannot fall in step with the workload.
        let gap = |mean: u64| fastrand::u64(mean / 2..=mean * 3 / 2);
        self.next_change = match (self.state, next) {
            (_, Storm::Calm) => None,
            (_, Storm::InBurst) => Some(switched + BURST * interval),
            (Storm::Calm, _) => Some(switched + fastrand::u64(..MEAN_GAP * interval)),
            _ => Some(switched + gap((MEAN_GAP * interval).max(GAP_PER_SWITCHING_TIME * (switched - now)))),
        };
        self.state = next;
        // The CPUs are switched one by one, and a burst counts only while all of them are on.
        // A clock that has just been started is silent for a whole interval, where a running one would be for half.
        let time = match burst_interval_ns(interval) {
            Some(fast) if next == Storm::InBurst => switched.max(now.midpoint(switched) + fast / 2),
            _ => now,
        };
        records.push(Record { time, body: Body::Storm(next) });
    }
}
