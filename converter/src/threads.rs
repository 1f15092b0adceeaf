//! The threads that are alive, and their samples.

use std::ops::Range;
use std::sync::Arc;

use forkprof_recorder::event::{Reason, SampleKind, StackChange};
use forkprof_recorder::{Pid, Tid};
use rustc_hash::FxHashMap;

use crate::accounting::ThreadAccount;
use crate::samples::{PendingSample, PoolId, Role, WeightKind};
use crate::stacks::{Label, LastStack, StackTree};
use crate::tracks::PendingThreadTrack;
use crate::waits::{Allowance, Joiner, PendingWait};

/// The kernel cuts a thread's name to this length.
const KERNEL_NAME_BYTES: usize = 15;
/// How many samples back a wait looks for an equal one to join.
const JOINED_WAITS_REACH: usize = 4;

pub struct LiveThread {
    pub pid: Pid,
    pub track: PendingThreadTrack,
    pub account: ThreadAccount,
    /// Whether it was given a name after its start.
    pub is_renamed: bool,
    /// The thread that started it, if that was seen.
    pub parent: Option<Tid>,
    joiner: Joiner,
    last_stack: LastStack,
}

impl LiveThread {
    /// Whether it was renamed to something other than its program's name, whole or as the kernel cuts it.
    pub fn has_own_name(&self, program: &str) -> bool {
        let name = &*self.track.name;
        self.is_renamed && name != program && !(name.len() == KERNEL_NAME_BYTES && program.starts_with(name))
    }

    pub fn add_sample(
        &mut self,
        time_ns: u64,
        kind: SampleKind,
        weight_ns: u64,
        change: &StackChange,
        stacks: &mut StackTree,
    ) {
        let kind = match kind {
            SampleKind::Tick => WeightKind::Tick,
            SampleKind::EarlyTick => WeightKind::Pooled(PoolId(0), Role::Tick),
            SampleKind::Burst => WeightKind::Pooled(PoolId(0), Role::Burst),
            SampleKind::StageTick(stage) => WeightKind::Pooled(PoolId(stage), Role::Tick),
            SampleKind::StageBurst(stage) => WeightKind::Pooled(PoolId(stage), Role::Burst),
        };
        let stack = stacks.apply(&mut self.last_stack, change);
        self.track.samples.push(PendingSample::new(time_ns, weight_ns, stack, kind));
    }

    pub fn add_unsampled(&mut self, time_ns: u64, cpu_ns: u64, reason: Reason) {
        let label = match reason {
            Reason::Kernel => Label::Kernel,
            Reason::Lost => Label::Lost,
            Reason::NotSampled => Label::NotSampled,
        };
        self.track.samples.push(PendingSample::label(time_ns, cpu_ns, label, WeightKind::Unsampled));
    }

    /// For `--off-cpu`.
    pub fn add_blocked_sample(
        &mut self,
        span: Range<u64>,
        change: Option<&StackChange>,
        stacks: &mut StackTree,
        interval_ns: u64,
    ) {
        let caller = change.map(|change| stacks.apply(&mut self.last_stack, change));
        let stack =
            caller.map_or(Label::OffCpu.stack(), |caller| stacks.child(caller, Label::OffCpu.frame()));
        let weight_ns = span.end.saturating_sub(span.start);
        let sample = PendingSample::new(span.start, weight_ns, stack, WeightKind::Blocked);
        // A thread can block a hundred times within one interval.
        self.track.add_or_join(sample, span.end.saturating_sub(interval_ns), JOINED_WAITS_REACH);
    }
}

#[derive(Default)]
pub struct LiveThreads {
    by_tid: FxHashMap<Tid, LiveThread>,
    wait_allowance: Allowance,
}

impl LiveThreads {
    pub fn start(&mut self, time_ns: u64, pid: Pid, tid: Tid, name: Arc<str>) {
        let track = PendingThreadTrack::new(name, tid.0, time_ns);
        let thread = LiveThread {
            pid,
            track,
            account: ThreadAccount::default(),
            is_renamed: false,
            parent: None,
            joiner: Joiner::default(),
            last_stack: LastStack::default(),
        };
        self.by_tid.insert(tid, thread);
    }

    pub fn get_mut(&mut self, tid: Tid) -> Option<&mut LiveThread> {
        self.by_tid.get_mut(&tid)
    }

    /// Tells whether the wait was kept apart from the thread's earlier ones.
    pub fn add_wait(
        &mut self,
        tid: Tid,
        wait: PendingWait,
        change: Option<&StackChange>,
        stacks: &mut StackTree,
    ) -> bool {
        let Some(thread) = self.by_tid.get_mut(&tid) else { return false };
        let stack = change.map(|change| stacks.apply(&mut thread.last_stack, change));
        thread.joiner.add(&mut thread.track.waits, PendingWait { stack, ..wait }, &mut self.wait_allowance)
    }

    /// Notes that a thread has just started a task.
    pub fn note_birth(&mut self, parent: Tid, time_ns: u64) {
        if let Some(parent) = self.by_tid.get_mut(&parent) {
            parent.joiner.last_birth_ns = time_ns;
        }
    }

    pub fn end(&mut self, time_ns: u64, tid: Tid) -> Option<LiveThread> {
        let mut thread = self.by_tid.remove(&tid)?;
        thread.track.end_ns = time_ns.max(thread.track.start_ns);
        Some(thread)
    }

    /// In ascending order. This looks at every thread.
    pub fn tids_of(&self, pid: Pid) -> Vec<Tid> {
        let mut tids: Vec<_> =
            self.by_tid.iter().filter(|(_, thread)| thread.pid == pid).map(|(&tid, _)| tid).collect();
        tids.sort_unstable();
        tids
    }

    pub fn tracks_by_process(&mut self) -> FxHashMap<Pid, Vec<&mut PendingThreadTrack>> {
        let mut by_process: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for thread in self.by_tid.values_mut() {
            by_process.entry(thread.pid).or_default().push(&mut thread.track);
        }
        by_process
    }
}
