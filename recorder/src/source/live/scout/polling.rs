//! While a few threads switch very often, reads their CPU time from `/proc` in place of a record for each switch.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::Processes;
use crate::ids::{Task, Tid};
use crate::kernel::procfs;
use crate::kernel::time::{self, MILLISECOND, SECOND};
use crate::kernel::{EventKind, TreeEvents};
use crate::record::{Body, Record};

/// From this many switches a second, their records take some percent of a CPU. Polling ends at half of it.
const BUSY_RATE: u64 = 40_000;
const MOST_THREADS: usize = 128;
/// A new task could end between two readings, so polling is only for a tree that starts none.
const SETTLED_NS: u64 = 80 * MILLISECOND;
const SHORTEST_PERIOD_NS: u64 = 20 * MILLISECOND;

pub(super) struct Polling {
    perf_events: Arc<TreeEvents>,
    /// Empty while the switch records are on.
    threads: Vec<Polled>,
    last_birth: u64,
    period_start: u64,
    switches: u64,
}

struct Polled {
    tid: Tid,
    file: File,
    cpu_ns: u64,
    switches: u64,
}

impl Polled {
    fn open(task: Task) -> Option<Self> {
        let mut polled = Self { tid: task.tid, file: procfs::schedstat(task)?, cpu_ns: 0, switches: 0 };
        // A kernel that keeps no such statistics shows zeros.
        polled.read().filter(|&(cpu_ns, _)| cpu_ns > 0).map(|_| polled)
    }

    /// The CPU time and the switches since the last reading.
    fn read(&mut self) -> Option<(u64, u64)> {
        let mut bytes = [0; 80];
        let length = self.file.read_at(&mut bytes, 0).ok()?;
        let mut numbers = str::from_utf8(&bytes[..length]).ok()?.split_ascii_whitespace().map(str::parse);
        let (cpu_ns, switches): (u64, u64) = (numbers.next()?.ok()?, numbers.nth(1)?.ok()?);
        let change = (cpu_ns.checked_sub(self.cpu_ns)?, switches.checked_sub(self.switches)?);
        (self.cpu_ns, self.switches) = (cpu_ns, switches);
        Some(change)
    }
}

impl Polling {
    pub fn new(perf_events: Arc<TreeEvents>) -> Self {
        Self { perf_events, threads: Vec::new(), last_birth: 0, period_start: time::now(), switches: 0 }
    }

    pub fn observe(&mut self, time: u64, body: &Body, records: &mut Vec<Record>) {
        if matches!(body, Body::Fork { .. } | Body::Exec { .. }) {
            self.last_birth = time;
            if !self.threads.is_empty() {
                let now = time::now();
                // Dated before the record, since an exec gives its thread a new clock.
                self.read(time - 1, records);
                self.end(now, records);
            }
        }
    }

    /// Takes the count of the switches recorded since the last call.
    pub fn advance(&mut self, switches: u64, processes: &mut Processes) {
        let now = time::now();
        self.switches += switches;
        let period_ns = now - self.period_start;
        if !self.perf_events.plan().may_poll() || period_ns < SHORTEST_PERIOD_NS {
            return;
        }
        self.read(now, &mut processes.records);
        let rate = std::mem::take(&mut self.switches).saturating_mul(SECOND) / period_ns;
        self.period_start = now;
        if !self.threads.is_empty() && rate < BUSY_RATE / 2 {
            self.end(now, &mut processes.records);
        } else if self.threads.is_empty() && rate >= BUSY_RATE && now > self.last_birth + SETTLED_NS {
            self.begin(processes);
        }
    }

    fn begin(&mut self, processes: &mut Processes) {
        let count: usize = processes.live.values().map(|process| process.threads).sum();
        if !(1..=MOST_THREADS).contains(&count) {
            return;
        }
        let time = time::now();
        let tasks =
            processes.live.keys().flat_map(|&pid| procfs::threads(pid).map(move |tid| Task { pid, tid }));
        let threads: Option<Vec<_>> = tasks.map(Polled::open).collect();
        if let Some(threads) = threads.filter(|threads| threads.len() >= count) {
            self.threads = threads;
            self.perf_events.set_enabled(EventKind::Meter, false);
            processes.records.push(Record { time, body: Body::Polling { on: true } });
        }
    }

    fn read(&mut self, time: u64, records: &mut Vec<Record>) {
        for thread in &mut self.threads {
            if let Some((cpu_ns, switches)) = thread.read() {
                self.switches += switches;
                records.push(Record { time, body: Body::Ran { tid: thread.tid, cpu_ns } });
            }
        }
    }

    fn end(&mut self, time: u64, records: &mut Vec<Record>) {
        self.threads.clear();
        // A task born during the first pass may have copied the old state; the second reaches it.
        (0..2).for_each(|_| self.perf_events.set_enabled(EventKind::Meter, true));
        records.push(Record { time, body: Body::Polling { on: false } });
    }
}
