//! Reads what a thread's stack window lacks, while that thread stands still.

use std::ops::Range;
use std::sync::Arc;

use nix::errno::Errno;
use rustc_hash::FxHashMap;

use super::cache::Cache;
use super::deep_stack::{DeepStack, Precedent};
use super::shared::Shared;
use super::watchlist::Needs;
use crate::arch::Pointers;
use crate::ids::{Task, Tid};
use crate::kernel::ProcessMemory;
use crate::kernel::time::{self, SECOND};
use crate::record::{Body, Charge, Peek, ProgramId};
use crate::runtimes::hotspot::{Jvm, NameReader};
use crate::runtimes::interpreter::{Interpreter, ScriptFrame, StackReader};
use crate::unwind::{Piece, Stack};

/// How much of the top of a stack must be as it was at the sample.
const TOP_SIZE: usize = 512;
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

type InterpreterReader = (Arc<dyn Interpreter>, Box<dyn StackReader>);

/// It has caches, so each thread that reads needs its own.
pub(in crate::source::live::pipeline) struct Inspector {
    shared: Arc<Shared>,
    memory: ProcessMemory,
    scratch: Vec<u8>,
    threads: Cache<Tid, Thread>,
    precedents: FxHashMap<Option<ProgramId>, Precedent>,
    /// These two go by the address of the runtime's `Arc`, which each entry keeps from being reused.
    interpreters: Cache<usize, InterpreterReader>,
    jvms: Cache<usize, NameReader>,
    aged_at: u64,
    kept_bytes: usize,
    pub(super) is_real_time: bool,
}

impl Inspector {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            memory: ProcessMemory::new(),
            scratch: Vec::new(),
            threads: Cache::new(),
            precedents: FxHashMap::default(),
            interpreters: Cache::new(),
            jvms: Cache::new(),
            aged_at: time::now(),
            kept_bytes: 0,
            is_real_time: false,
        }
    }

    pub(super) fn reads_java(&self) -> bool {
        !self.jvms.is_empty()
    }

    pub(super) fn forget_old(&mut self) {
        if time::now() > self.aged_at + CACHE_NS || self.kept_bytes > MAX_KEPT {
            self.threads.age();
            self.interpreters.age();
            self.jvms.age();
            (self.aged_at, self.kept_bytes) = (time::now(), 0);
        }
    }

    /// For a blocked thread, whose stack has been copied from `sp` on. `None` if that copy is all that it needs.
    pub fn peek_at_blocked(&mut self, task: Task, (sp, pc): (u64, u64), copy: &[u8]) -> Option<Peek> {
        let (needs, now) = (self.shared.needs(task)?, time::now());
        self.forget_old();
        if let Some(jvm) = &needs.residents.jvm {
            self.name_java(
                now,
                task,
                jvm,
                Pointers { pc, sp, fp: 0, link: None },
                &Stack::new(sp, copy, false),
            );
        }
        self.peek(now, task, &needs, sp..sp.saturating_add(copy.len() as u64))
    }

    pub(super) fn peek(&mut self, time: u64, task: Task, needs: &Needs, copied: Range<u64>) -> Option<Peek> {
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
    pub(super) fn name_java(
        &mut self,
        time: u64,
        task: Task,
        jvm: &Arc<Jvm>,
        leaf: Pointers,
        stack: &Stack<'_>,
    ) {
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
