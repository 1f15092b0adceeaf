//! The threads that are alive, and their samples.

use std::ops::Range;
use std::sync::Arc;

use forkprof_recorder::event::{Reason, SampleKind, StackChange};
use forkprof_recorder::{Pid, Tid};

use super::lane::{Kind, Lane, Slice};
use super::stacks::{Label, Trail};
use super::{Converter, accounting};
use forkprof_profile::model::{Marker, MarkerKind};

pub struct Thread {
    pub pid: Pid,
    pub lane: Lane,
    trail: Trail,
    /// Its early time, and the part of that within bursts.
    early: Option<(u64, u64)>,
}

impl Converter {
    pub(super) fn start_thread(&mut self, time: u64, pid: Pid, tid: Tid, name: Arc<str>) {
        self.end_thread(time, tid, None, 0);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.live_threads += 1;
            let lane = Lane::new(name, tid.0, time);
            self.threads.insert(tid, Thread { pid, lane, trail: Trail::default(), early: None });
        }
    }

    pub(super) fn name_thread(&mut self, tid: Tid, name: Arc<str>) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.lane.name = name;
        }
    }

    pub(super) fn sample(
        &mut self,
        time_ns: u64,
        tid: Tid,
        kind: SampleKind,
        weight_ns: u64,
        stack: &StackChange,
    ) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let kind = match kind {
            SampleKind::Tick => Kind::Tick,
            SampleKind::EarlyTick => Kind::ShortTaskTick,
            SampleKind::Burst => Kind::Burst,
        };
        let path = self.stacks.follow(&mut thread.trail, stack);
        thread.lane.slices.push(Slice::new(time_ns, weight_ns, path, kind));
        self.samples += 1;
        self.ledger.count_samples(1);
    }

    pub(super) fn unsampled(&mut self, time: u64, tid: Tid, cpu_ns: u64, reason: Reason) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let label = match reason {
            Reason::Kernel => Label::Kernel,
            Reason::Lost => Label::Lost,
            Reason::NotSampled => Label::NotSampled,
        };
        thread.lane.slices.push(Slice::label(time, cpu_ns, label, Kind::Unsampled));
        self.ledger.count_samples(1);
    }

    pub(super) fn set_early_time(&mut self, tid: Tid, cpu_ns: u64, in_burst_ns: u64) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.early = Some((cpu_ns, in_burst_ns));
        }
    }

    pub(super) fn blocked(&mut self, span: Range<u64>, tid: Tid, stack: Option<&StackChange>) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let caller = stack.map(|stack| self.stacks.follow(&mut thread.trail, stack));
        let path =
            caller.map_or(Label::OffCpu.path(), |caller| self.stacks.child(caller, Label::OffCpu.site()));
        let slice = Slice::new(span.start, span.end.saturating_sub(span.start), path, Kind::Blocked);
        // A thread can block a hundred times within one interval.
        thread.lane.add_or_join(slice, span.end.saturating_sub(self.setup.interval_ns), 4);
        self.ledger.count_samples(1);
    }

    /// Puts a marker on a thread, or on its process if the thread has ended.
    pub(super) fn mark(&mut self, span: Range<u64>, pid: Pid, tid: Tid, kind: MarkerKind) {
        let thread =
            self.threads.get_mut(&tid).filter(|thread| thread.pid == pid).map(|thread| &mut thread.lane);
        let lane = thread.or_else(|| self.processes.get_mut(&pid).map(|process| &mut process.track.main));
        if let Some(lane) = lane.filter(|_| self.ledger.admits_marker()) {
            lane.markers.push(Marker { start_ns: span.start, end_ns: span.end.max(span.start), kind });
        }
    }

    /// With no `cpu_ns`, the thread's end was not recorded, and its samples are all that is known.
    pub(super) fn end_thread(&mut self, time: u64, tid: Tid, cpu_ns: Option<u64>, switches: u64) {
        let Some(Thread { pid, mut lane, early, .. }) = self.threads.remove(&tid) else { return };
        let floor_ns = self.run_start();
        let Some(process) = self.processes.get_mut(&pid) else { return };
        lane.end_ns = time.max(lane.start_ns);
        accounting::close_thread(&mut lane, cpu_ns, early, &self.setup);
        self.ledger.count_samples(2);
        process.live_threads -= 1;
        process.cpu_ns = process.cpu_ns.saturating_add(lane.cpu_ns);
        process.activity.add_thread(tid == pid.leader(), switches);
        if tid == pid.leader() {
            process.track.main.append(lane, u64::MAX);
        } else {
            process.track.others.add(lane, &mut self.tracks.quota, floor_ns);
        }
    }
}
