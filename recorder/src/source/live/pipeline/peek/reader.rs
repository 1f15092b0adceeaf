//! The thread that is pinned to one CPU, and reads the memory of each thread that is sampled there.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::SigSet;
use perf_event_open_sys::bindings::{PERF_RECORD_MISC_SWITCH_OUT, PERF_RECORD_SAMPLE, PERF_RECORD_SWITCH};
use rustc_hash::FxHashMap;

use super::cache::Cache;
use super::deep_stack::{DeepStack, Precedent};
use super::shared::Shared;
use super::watchlist::Needs;
use crate::arch::Pointers;
use crate::ids::{Pid, Task, Tid};
use crate::kernel::records::Parsed;
use crate::kernel::time::{self, MILLISECOND, SECOND};
use crate::kernel::{Entry, Observer, ProcessMemory, Rings, SAMPLE_SIGNAL};
use crate::record::{Body, Charge, Peek, ProgramId};
use crate::runtimes::hotspot::{Jvm, NameReader};
use crate::runtimes::interpreter::{Interpreter, ScriptFrame, StackReader};
use crate::source::live::pipeline::sample_copy::copy_sample;
use crate::source::live::priority::{raise_priority, try_real_time};
use crate::unwind::{Piece, Registers, Stack};

/// How much of the top of a stack must be as it was at the sample.
const TOP_SIZE: usize = 512;
/// While this much waits for the tracker, nothing is read.
const MAX_BACKLOG: usize = 64 << 20;
/// A reader that has fallen further behind passes over the older samples.
const MAX_SAMPLES: usize = 32;
/// Reading may take one part in this many of a CPU's time, once it has used up what it may owe.
const TIME_SHARE: u64 = 4;
const MOST_OWED_NS: u64 = 100 * MILLISECOND;
/// What has been cached for a thread or a runtime is dropped after one to two times this long without a sample.
const CACHE_NS: u64 = SECOND;
/// That happens sooner once so many bytes of stacks have been added to it.
const MAX_KEPT: usize = 16 << 20;

#[derive(Default)]
struct Thread {
    /// Those of its memory that its last sample needed.
    blocks: Vec<u64>,
    deep_stack: DeepStack,
}

/// A sample that has been copied out of the ring.
struct Seen {
    task: Task,
    bytes: Range<usize>,
    /// How much of the stack the kernel copied, which may be more than `bytes` holds.
    stack_size: u64,
    /// Whether the thread has run since, as far as this CPU's ring tells.
    is_stale: bool,
}

type InterpreterReader = (Arc<dyn Interpreter>, Box<dyn StackReader>);

pub(super) struct Reader {
    ring: Observer,
    shared: Arc<Shared>,
    memory: ProcessMemory,
    scratch: Vec<u8>,
    threads: Cache<Tid, Thread>,
    precedents: FxHashMap<Option<ProgramId>, Precedent>,
    /// These two go by the address of the runtime's `Arc`, which each entry keeps from being reused.
    interpreters: Cache<usize, InterpreterReader>,
    jvms: Cache<usize, NameReader>,
    /// When the pauses for all the reading so far will have passed.
    rested_at: u64,
    /// This thread's CPU time when that was last asked for.
    cpu_ns: u64,
    kept_bytes: usize,
    is_real_time: bool,
}

impl Reader {
    pub fn new(ring: Observer, shared: Arc<Shared>) -> Self {
        Self {
            ring,
            shared,
            memory: ProcessMemory::new(),
            scratch: Vec::new(),
            threads: Cache::new(),
            precedents: FxHashMap::default(),
            interpreters: Cache::new(),
            jvms: Cache::new(),
            rested_at: 0,
            cpu_ns: 0,
            kept_bytes: 0,
            is_real_time: false,
        }
    }

    pub fn run(mut self) {
        self.settle();
        let plan = self.shared.perf_events.plan();
        let (mut seen, mut bytes, mut aged_at) = (Vec::new(), Vec::new(), time::now());
        while !self.shared.must_stop.load(Ordering::SeqCst) {
            let _ = SigSet::from(SAMPLE_SIGNAL).wait();
            if self.ring.waiting() >= Rings::batch_size(plan.sample_ring_size) {
                let _ = self.shared.nudge.write(1);
            }
            seen.clear();
            bytes.clear();
            // Only the reader of a JVM looks at the sample's own copy of the stack.
            let limit = if self.jvms.is_empty() { 8 } else { usize::MAX };
            let copy = |entry: Entry<'_>, bytes: &mut _| copy_sample(entry, plan.with_ids, limit, bytes);
            if self.ring.observe(|entry| note(entry, copy, &mut seen, &mut bytes)) {
                seen.iter().rev().for_each(|sample| _ = self.serve(sample, &bytes));
            }
            if time::now() > aged_at + CACHE_NS || self.kept_bytes > MAX_KEPT {
                self.threads.age();
                self.interpreters.age();
                self.jvms.age();
                (aged_at, self.kept_bytes) = (time::now(), 0);
            }
        }
    }

    fn settle(&mut self) {
        let (cpu, mut cpus) = (self.ring.cpu, CpuSet::new());
        let is_real_time = try_real_time();
        self.is_real_time = is_real_time;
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
        let peek = if seen.is_stale { None } else { self.peek(time, seen.task, &needs, copied) };
        if let Some(jvm) = &needs.residents.jvm {
            stack.pieces = peek.as_ref().map_or(&[], |peek| &peek.pieces);
            self.name_java(time, seen.task, jvm, leaf, &stack);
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

    fn peek(&mut self, time: u64, task: Task, needs: &Needs, copied: Range<u64>) -> Option<Peek> {
        let (start, sp, size, mut top) =
            (time::now(), copied.start, copied.end - copied.start, [0; TOP_SIZE]);
        let (thread, top) =
            (self.threads.get(task.tid, Thread::default), &mut top[..TOP_SIZE.min(size as usize)]);
        let top = match self.memory.begin(task.tid, (sp, top), &thread.blocks) {
            Err(Errno::EPERM | Errno::ENOSYS) => {
                self.shared.note_refusal(time, task.pid);
                return None;
            }
            Err(_) => return None,
            Ok(()) => Piece { address: sp, bytes: (&*top).into() },
        };
        let script = needs.residents.interpreter.as_ref().and_then(|interpreter| {
            let new = || (interpreter.clone(), interpreter.new_reader());
            let (_, reader) = self.interpreters.get(Arc::as_ptr(interpreter).addr(), new);
            let script = reader.read(&mut self.memory, task, sp);
            self.memory.used_blocks(&mut thread.blocks);
            Some((interpreter.clone(), script?))
        });
        // An interpreter's threads are woken for in any case, so they need not wait until the tracker asks.
        let is_window_full = size >= self.shared.perf_events.plan().window().into();
        let (pieces, new_bytes) = if needs.deep_program.is_some() || script.is_some() && is_window_full {
            let precedent = self.precedents.entry(needs.deep_program).or_default();
            thread.deep_stack.read(task, copied, needs.hint.as_ref(), precedent, &mut self.scratch)
        } else {
            Default::default()
        };
        self.kept_bytes += new_bytes;
        let frames = script.as_ref().map_or(0, |(_, script)| script.frames.len());
        let size =
            TOP_SIZE + new_bytes + pieces.len() * size_of::<Piece>() + frames * size_of::<ScriptFrame>();
        let _charge = Charge::new(&self.shared.backlog, size);
        Some(Peek {
            task,
            span: start..time::now(),
            is_real_time: self.is_real_time,
            top,
            script,
            pieces,
            _charge,
        })
    }

    /// A method outlives its frames, so this needs no proof.
    fn name_java(&mut self, time: u64, task: Task, jvm: &Arc<Jvm>, leaf: Pointers, stack: &Stack<'_>) {
        let blocks = &mut self.threads.get(task.tid, Thread::default).blocks;
        let reader = self.jvms.get(Arc::as_ptr(jvm).addr(), || NameReader::new(jvm.clone()));
        let _ = self.memory.begin(task.tid, (0, &mut []), blocks);
        let names = reader.read(&mut self.memory, time, leaf, stack);
        self.memory.used_blocks(blocks);
        if !names.is_empty() {
            self.shared.tell_before(time, Body::JavaNames { pid: task.pid, names });
        }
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
