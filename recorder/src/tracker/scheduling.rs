//! Who runs where: CPU time and blocked time, from the kernel's switch records.

use super::{CpuState, Tracker};
use crate::event::Event;
use crate::ids::Tid;
use crate::record::Cpu;

/// Away from a tick, missing ones are reported only in batches: the next may be about to come.
const MISSED_TICKS_AT_A_TIME: u64 = 4;

impl Tracker {
    pub(super) fn cpu(&mut self, cpu: Cpu) -> &mut CpuState {
        let index = cpu as usize;
        if index >= self.cpus.len() {
            self.cpus.resize(index + 1, CpuState::default());
        }
        &mut self.cpus[index]
    }

    pub(super) fn has_switches(&self) -> bool {
        self.options.has_switches && !self.is_polling
    }

    pub(super) fn set_polling(&mut self, time: u64, on: bool) {
        for tid in self.threads.keys().copied().collect::<Vec<_>>() {
            self.stop_thread(time, tid);
        }
        self.threads.values_mut().for_each(|thread| thread.clock.keep_estimate());
        self.is_polling = on;
        // Whoever is next seen running with no switch has run since now.
        self.sampling_since = self.sampling_since.map(|_| time);
    }

    pub(super) fn ran(&mut self, time: u64, tid: Tid, cpu_ns: u64) {
        if let Some(thread) = self.threads.get_mut(&tid).filter(|_| self.is_polling) {
            thread.clock.replace_estimate(cpu_ns);
            self.report_unsampled(time, tid, MISSED_TICKS_AT_A_TIME);
        }
    }

    pub(super) fn switch_in(&mut self, time: u64, tid: Tid, cpu: Cpu) {
        if self.has_switches() && self.sampling_since.is_some() {
            self.end_wait(time, tid);
            self.occupy(cpu, tid, time);
            self.cpu(cpu).hear(time);
        }
    }

    pub(super) fn switch_out(&mut self, time: u64, tid: Tid, cpu: Cpu, preempted: bool) {
        if !self.has_switches() || self.sampling_since.is_none() {
            return;
        }
        self.seen_running(time, tid, cpu);
        self.stop_thread(time, tid);
        self.report_unsampled(time, tid, MISSED_TICKS_AT_A_TIME);
        if self.options.off_cpu
            && let Some(thread) = self.threads.get_mut(&tid)
        {
            thread.blocked_since = (!preempted).then_some(time);
        }
    }

    /// Makes sure that the thread's clock runs, though its switch-in was not seen.
    pub(super) fn seen_running(&mut self, time: u64, tid: Tid, cpu: Cpu) {
        let state = self.cpu(cpu);
        let CpuState { occupant, last_record, interrupted, pending_loss, .. } = *state;
        state.hear(time);
        if occupant == Some(tid) && pending_loss == 0 {
            return;
        }
        let (Some(thread), Some(sampling_since)) = (self.threads.get_mut(&tid), self.sampling_since) else {
            return;
        };
        thread.blocked_since = None;
        if pending_loss > 0 {
            thread.clock.note_loss();
        }
        if occupant != Some(tid) {
            let since = match interrupted {
                // It cannot have run for longer than the ticks that were lost.
                Some((before, since)) if before == tid => {
                    since.max(time.saturating_sub((pending_loss + 1).saturating_mul(self.timing.interval_ns)))
                }
                // It has run since sampling began.
                _ if last_record <= sampling_since && pending_loss == 0 => sampling_since,
                _ => time,
            };
            let since = since.max(thread.start);
            self.occupy(cpu, tid, since);
        }
    }

    fn occupy(&mut self, cpu: Cpu, tid: Tid, since: u64) {
        // Either of these means a lost switch-out, whose time is not known.
        if let Some(previous) = self.cpu(cpu).occupant {
            self.stop_thread(0, previous);
        }
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        if let Some(elsewhere) = thread.clock.cpu() {
            self.cpus[elsewhere as usize].occupant = None;
        }
        thread.clock.run(cpu, since);
        self.cpus[cpu as usize].occupant = Some(tid);
    }

    /// Brings the clock of the thread that runs on `cpu` up to `time`.
    pub(super) fn charge(&mut self, time: u64, cpu: Cpu) {
        let CpuState { occupant, drops_samples, .. } = *self.cpu(cpu);
        if let Some(thread) = occupant.and_then(|tid| self.threads.get_mut(&tid)) {
            thread.clock.charge(time, self.timing);
            if drops_samples {
                thread.clock.note_loss();
            }
        }
    }

    pub(super) fn stop_thread(&mut self, time: u64, tid: Tid) {
        if let Some(cpu) = self.threads.get(&tid).and_then(|thread| thread.clock.cpu()) {
            self.charge(time, cpu);
            self.threads.get_mut(&tid).into_iter().for_each(|thread| thread.clock.stop());
            self.cpus[cpu as usize].occupant = None;
        }
    }

    pub(super) fn charge_all(&mut self, time: u64) {
        for cpu in 0..self.cpus.len() as Cpu {
            if let Some(tid) = self.cpu(cpu).occupant {
                self.charge(time, cpu);
                self.report_unsampled(time, tid, MISSED_TICKS_AT_A_TIME);
            }
        }
    }

    pub(super) fn report_unsampled(&mut self, time: u64, tid: Tid, least_ticks: u64) {
        if let Some(thread) = self.threads.get_mut(&tid)
            && let Some((cpu_ns, reason)) = thread.clock.take_missed_ticks(least_ticks, self.timing)
        {
            self.output.push(Event::Unsampled { time, tid, cpu_ns, reason });
        }
    }

    pub(super) fn end_wait(&mut self, time: u64, tid: Tid) {
        if self.options.off_cpu
            && let Some(thread) = self.threads.get_mut(&tid)
        {
            let frames = std::mem::take(&mut thread.blocking_stack);
            if let Some(since) = thread.blocked_since.take() {
                let stack = (!frames.is_empty()).then(|| thread.change_stack(&frames));
                self.output.push(Event::Blocked { span: since..time, tid, stack });
            }
        }
    }

    pub(super) fn set_sampling(&mut self, time: u64, on: bool) {
        if on {
            if self.sampling_since.is_none() {
                self.sampling_since = Some(time);
                // Each is waiting, unless its first record shows that it was running.
                self.threads.values_mut().for_each(|thread| thread.blocked_since = Some(time));
            }
            return;
        }
        self.sampling_since = None;
        for tid in self.threads.keys().copied().collect::<Vec<_>>() {
            self.stop_thread(time, tid);
            self.end_wait(time, tid);
        }
    }
}
