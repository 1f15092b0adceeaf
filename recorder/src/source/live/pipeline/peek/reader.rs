//! The thread that is pinned to one CPU, and reads the memory of each thread that is sampled there.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::SigSet;
use perf_event_open_sys::bindings::{PERF_RECORD_MISC_SWITCH_OUT, PERF_RECORD_SAMPLE, PERF_RECORD_SWITCH};

use super::inspector::Inspector;
use super::shared::Shared;
use crate::ids::{Pid, Task, Tid};
use crate::kernel::records::Parsed;
use crate::kernel::time::{self, MILLISECOND};
use crate::kernel::{Entry, Observer, Rings, SAMPLE_SIGNAL};
use crate::source::live::pipeline::sample_copy::copy_sample;
use crate::source::live::priority::{raise_priority, try_real_time};
use crate::unwind::{Registers, Stack};

/// While this much waits for the tracker, nothing is read.
const MAX_BACKLOG: usize = 64 << 20;
/// A reader that has fallen further behind passes over the older samples.
const MAX_SAMPLES: usize = 32;
/// Reading may take one part in this many of a CPU's time, once it has used up what it may owe.
const TIME_SHARE: u64 = 4;
const MOST_OWED_NS: u64 = 100 * MILLISECOND;
/// A sample that has been copied out of the ring.
struct Seen {
    task: Task,
    bytes: Range<usize>,
    /// How much of the stack the kernel copied, which may be more than `bytes` holds.
    stack_size: u64,
    /// Whether the thread has run since, as far as this CPU's ring tells.
    is_stale: bool,
}

pub(super) struct Reader {
    ring: Observer,
    shared: Arc<Shared>,
    inspector: Inspector,
    /// When the pauses for all the reading so far will have passed.
    rested_at: u64,
    /// This thread's CPU time when that was last asked for.
    cpu_ns: u64,
}

impl Reader {
    pub fn new(ring: Observer, shared: Arc<Shared>) -> Self {
        Self { ring, inspector: Inspector::new(shared.clone()), shared, rested_at: 0, cpu_ns: 0 }
    }

    pub fn run(mut self) {
        self.settle();
        let plan = self.shared.perf_events.plan();
        let (mut seen, mut bytes) = (Vec::new(), Vec::new());
        while !self.shared.must_stop.load(Ordering::SeqCst) {
            let _ = SigSet::from(SAMPLE_SIGNAL).wait();
            if self.ring.waiting() >= Rings::batch_size(plan.sample_ring_size) {
                let _ = self.shared.nudge.write(1);
            }
            seen.clear();
            bytes.clear();
            // Only the reader of a JVM looks at the sample's own copy of the stack.
            let limit = if self.inspector.reads_java() { usize::MAX } else { 8 };
            let copy = |entry: Entry<'_>, bytes: &mut _| copy_sample(entry, plan.with_ids, limit, bytes);
            if self.ring.observe(|entry| note(entry, copy, &mut seen, &mut bytes)) {
                seen.iter().rev().for_each(|sample| _ = self.serve(sample, &bytes));
            }
            self.inspector.forget_old();
        }
    }

    fn settle(&mut self) {
        let (cpu, mut cpus) = (self.ring.cpu, CpuSet::new());
        let is_real_time = try_real_time();
        self.inspector.is_real_time = is_real_time;
        if !is_real_time {
            raise_priority();
        }
        let pinned =
            cpus.set(cpu as usize).and_then(|()| sched_setaffinity(nix::unistd::Pid::from_raw(0), &cpus));
        log::debug!(
            "started the reader of memory for CPU {cpu}; real time: {is_real_time}; pinned: {}",
            pinned.is_ok()
        );
        self.shared.perf_events.listen(cpu);
    }

    fn serve(&mut self, seen: &Seen, bytes: &[u8]) -> Option<()> {
        let needs = self.shared.needs(seen.task);
        self.shared.count_wake_up(needs.is_some());
        let (needs, layout) = (needs?, self.shared.perf_events.plan().layout());
        let (time, Parsed::Sample(raw)) = layout.parse(bytes, seen.bytes.clone(), self.ring.cpu)? else {
            return None;
        };
        let leaf = Registers::from_sample(raw.register_mask, &bytes[raw.registers])?.pointers();
        let mut stack = Stack::new(leaf.sp, &bytes[raw.stack], raw.stack_is_complete);
        let (start, copied) = (time::now(), leaf.sp..leaf.sp.saturating_add(seen.stack_size));
        if self.rested_at > start + MOST_OWED_NS || self.shared.backlog.load(Ordering::Relaxed) > MAX_BACKLOG
        {
            return None;
        }
        let peek = if seen.is_stale { None } else { self.inspector.peek(time, seen.task, &needs, copied) };
        if let Some(jvm) = &needs.residents.jvm {
            stack.pieces = peek.as_ref().map_or(&[], |peek| &peek.pieces);
            self.inspector.name_java(time, seen.task, jvm, leaf, &stack);
        }
        if let Some(peek) = peek.filter(|peek| peek.script.is_some() || !peek.pieces.is_empty()) {
            let _ = self.shared.peeks.send(peek);
        }
        let mut took_ns = time::now() - start;
        // Time in which this thread waited was no cost. Its CPU time is slow to ask for, so only a long read does.
        if took_ns > MILLISECOND {
            let before_ns = std::mem::replace(&mut self.cpu_ns, time::own_cpu_time());
            took_ns = took_ns.min(self.cpu_ns - before_ns);
        }
        self.rested_at = self.rested_at.max(start) + TIME_SHARE * took_ns;
        Some(())
    }
}

/// Copies a sample, and marks those of a thread that has run again.
fn note(entry: Entry<'_>, copy: impl Fn(Entry<'_>, &mut Vec<u8>), seen: &mut Vec<Seen>, bytes: &mut Vec<u8>) {
    // Both kinds of record go on from their header with their task.
    let task = Task { pid: Pid(entry.word(8) as u32), tid: Tid((entry.word(8) >> 32) as u32) };
    let is_switch_in =
        entry.kind() == PERF_RECORD_SWITCH && (entry.word(0) >> 32) as u32 & PERF_RECORD_MISC_SWITCH_OUT == 0;
    if is_switch_in || entry.kind() == PERF_RECORD_SAMPLE {
        seen.iter_mut().filter(|earlier| earlier.task == task).for_each(|earlier| earlier.is_stale = true);
    }
    if entry.kind() == PERF_RECORD_SAMPLE {
        if seen.len() == MAX_SAMPLES {
            seen.clear();
            bytes.clear();
        }
        let start = bytes.len();
        copy(entry, bytes);
        seen.push(Seen {
            task,
            bytes: start..bytes.len(),
            stack_size: entry.word(entry.size() - 8),
            is_stale: false,
        });
    }
}
