//! Measures each thread's CPU time, from the kernel's records of who runs where.
//!
//! The invariant is that a thread's [`Clock`] runs on a CPU exactly while it is that CPU's occupant. Records can be
//! lost, so time is charged only between two that were seen, and what is left over shows in the kernel's own total.
//!
//! For example, a thread is switched in at 10 ms and out at 13 ms, and is charged 3 ms. Had the ring filled up at
//! 11 ms, it would be charged 1 ms, and more only if it were the next to be seen on that CPU.

mod clock;
mod timer;

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::frames::Output;
use crate::event::{Event, SampleKind};
use crate::ids::Tid;
use crate::record::{BurstState, Cpu, Sample, Shortage, Trigger};
use clock::Clock;
pub(super) use clock::Timing;

pub(super) struct CpuTime {
    clocks: FxHashMap<Tid, Clock>,
    cpus: Vec<CpuState>,
    timing: Timing,
    /// Whether the source has switch records. Without them, samples alone tell the CPU time.
    has_switch_records: bool,
    /// Whether readings from `/proc` stand in for the switch records for now.
    is_polling: bool,
    /// `None` while sampling is off.
    sampling_since: Option<u64>,
    unseen_ns: u64,
}

#[derive(Default, Clone, Copy)]
struct CpuState {
    occupant: Option<Tid>,
    last_record: u64,
    /// Ticks are being dropped or throttled here, until the next sample.
    drops_samples: bool,
    /// Its ring has no room for switches, so nothing would stop a clock that started here.
    is_full: bool,
    /// Who ran here when the ring filled, and when that was.
    interrupted: Option<(Tid, u64)>,
    /// Records were lost just before the next one.
    pending_loss: u64,
}

impl CpuState {
    /// A record of a thread here shows that its ring takes at least switches again.
    fn note_record(&mut self, time: u64) {
        (self.last_record, self.is_full, self.interrupted, self.pending_loss) = (time, false, None, 0);
    }
}

impl CpuTime {
    pub fn new(timing: Timing, has_switch_records: bool) -> Self {
        Self {
            clocks: FxHashMap::default(),
            cpus: Vec::new(),
            timing,
            has_switch_records,
            is_polling: false,
            sampling_since: Some(0),
            unseen_ns: 0,
        }
    }

    pub fn is_sampling(&self) -> bool {
        self.sampling_since.is_some()
    }

    /// Whether switch records tell at present when threads run.
    pub fn follows_switches(&self) -> bool {
        self.has_switch_records && !self.is_polling && self.is_sampling()
    }

    pub fn start_thread(&mut self, time: u64, tid: Tid, is_newborn: bool) {
        self.clocks.insert(tid, Clock::new(time, is_newborn));
    }

    pub fn end_thread(&mut self, time: u64, tid: Tid, output: &mut Output) {
        self.stop(time, tid);
        let Some(mut clock) = self.clocks.remove(&tid) else { return };
        if let Some((cpu_ns, reason)) = clock.take_last_missed(self.timing) {
            output.push(Event::Unsampled { time, tid, cpu_ns, reason });
        }
        let ended = Event::ThreadEnded { time, tid, cpu_ns: clock.cpu_ns, switches: clock.switches };
        let stages = clock.into_stages();
        if !stages.is_empty() {
            output.push(Event::Youth { tid, stages });
        }
        output.push(ended);
    }

    /// The thread has just been started by an exec on this CPU.
    pub fn exec(&mut self, time: u64, tid: Tid, cpu: Cpu) {
        if !self.cpu(cpu).is_full {
            self.switch_in(time, tid, cpu);
        }
    }

    pub fn switch_in(&mut self, time: u64, tid: Tid, cpu: Cpu) {
        if self.follows_switches() {
            self.occupy(cpu, tid, time);
            self.cpu(cpu).note_record(time);
        }
    }

    pub fn switch_out(&mut self, time: u64, tid: Tid, cpu: Cpu, output: &mut Output) {
        if self.follows_switches() {
            self.seen_running(time, tid, cpu);
            self.charge(time, cpu);
            self.report_missed(time, tid, false, output);
            self.stop(time, tid);
        }
    }

    /// Brings the sampled thread's clock up to the sample.
    pub fn reach_sample(&mut self, time: u64, sample: &Sample) {
        let tid = sample.raw.task.tid;
        if self.follows_switches() {
            self.seen_running(time, tid, sample.cpu);
            self.charge(time, sample.cpu);
        } else if let (Some(clock), Trigger::Tick) = (self.clocks.get_mut(&tid), sample.trigger) {
            clock.estimate(sample.weight_ns);
        }
        self.cpu(sample.cpu).drops_samples = false;
    }

    /// Says which time a sample stands for, if any. [`Self::reach_sample`] comes first.
    pub fn count_sample(&mut self, time: u64, sample: &Sample, output: &mut Output) -> Option<SampleKind> {
        let tid = sample.raw.task.tid;
        let kind = self.clocks.get_mut(&tid)?.count_sample(sample.trigger, sample.weight_ns, self.timing)?;
        if kind == SampleKind::Tick {
            self.report_missed(time, tid, true, output);
        }
        Some(kind)
    }

    /// A sample of this thread came, but cannot be used.
    pub fn discard_sample(&mut self, tid: Tid) {
        if let Some(clock) = self.clocks.get_mut(&tid) {
            clock.note_loss(self.timing);
        }
    }

    /// Records were lost before `time`, from the ring of samples of `cpu` if one is given. Tells when.
    pub fn lose(&mut self, time: u64, cpu: Option<Cpu>, records: u64) -> Range<u64> {
        if self.is_polling {
            self.clocks.values_mut().for_each(|clock| clock.note_loss(self.timing));
        }
        let Some(cpu) = cpu.filter(|_| self.has_switch_records && !self.is_polling) else {
            return time..time;
        };
        let state = self.cpu(cpu);
        state.pending_loss += records;
        state.drops_samples = true;
        Some(state.last_record).filter(|&last| last > 0).unwrap_or(time).min(time)..time
    }

    pub fn throttle(&mut self, cpu: Cpu) {
        self.cpu(cpu).drops_samples = true;
    }

    pub fn ring_full(&mut self, time: u64, cpu: Cpu, shortage: Shortage) {
        self.cpu(cpu).drops_samples = true;
        if shortage == Shortage::Switches {
            self.cpu(cpu).is_full = true;
            if let Some(tid) = self.cpu(cpu).occupant {
                self.stop(time, tid);
                self.cpu(cpu).interrupted = Some((tid, time));
            }
        }
    }

    pub fn set_sampling(&mut self, time: u64, on: bool) {
        if on {
            self.sampling_since.get_or_insert(time);
        } else {
            self.sampling_since = None;
            self.stop_all(time);
        }
    }

    pub fn set_bursts(&mut self, time: u64, state: BurstState, output: &mut Output) {
        self.charge_all(time, output);
        self.timing.bursts = state;
    }

    pub fn set_speed_in_burst(&mut self, speed: f64) {
        self.timing.speed_in_burst = speed;
    }

    /// The time since the last call that threads spent before their first ticks, with no burst aimed at them.
    pub fn take_unseen_time(&mut self) -> u64 {
        std::mem::take(&mut self.unseen_ns)
    }

    pub fn set_polling(&mut self, time: u64, on: bool) {
        self.stop_all(time);
        self.clocks.values_mut().for_each(Clock::keep_estimate);
        self.is_polling = on;
        // Whoever is next seen running with no switch has run since now.
        self.sampling_since = self.sampling_since.map(|_| time);
    }

    /// Takes a reading from `/proc`: the thread's CPU time since the last.
    pub fn polled(&mut self, time: u64, tid: Tid, cpu_ns: u64, output: &mut Output) {
        // The first reading after an exec also holds time of the earlier program.
        let polling_since = self.sampling_since.filter(|_| self.is_polling);
        if let Some(clock) = self.clocks.get_mut(&tid).filter(|clock| Some(clock.start) <= polling_since) {
            clock.replace_estimate(cpu_ns);
            self.report_missed(time, tid, false, output);
        }
    }

    /// Brings every running clock up to `time`.
    pub fn charge_all(&mut self, time: u64, output: &mut Output) {
        for cpu in 0..self.cpus.len() as Cpu {
            if let Some(tid) = self.cpu(cpu).occupant {
                self.charge(time, cpu);
                self.report_missed(time, tid, false, output);
            }
        }
    }

    fn cpu(&mut self, cpu: Cpu) -> &mut CpuState {
        let index = cpu as usize;
        if index >= self.cpus.len() {
            self.cpus.resize(index + 1, CpuState::default());
        }
        &mut self.cpus[index]
    }

    /// Makes sure that the thread's clock runs, even if its switch-in was not seen.
    fn seen_running(&mut self, time: u64, tid: Tid, cpu: Cpu) {
        let state = self.cpu(cpu);
        let CpuState { occupant, last_record, interrupted, pending_loss, .. } = *state;
        state.note_record(time);
        if occupant == Some(tid) {
            return;
        }
        let (Some(clock), Some(sampling_since)) = (self.clocks.get(&tid), self.sampling_since) else {
            return;
        };
        let since = match interrupted {
            // It cannot have run for longer than the ticks that were lost.
            Some((before, since)) if before == tid => {
                since.max(time.saturating_sub((pending_loss + 1).saturating_mul(self.timing.tick_period_ns)))
            }
            // It has run since sampling began.
            _ if last_record <= sampling_since && pending_loss == 0 => sampling_since,
            _ => time,
        };
        self.occupy(cpu, tid, since.max(clock.start));
    }

    fn occupy(&mut self, cpu: Cpu, tid: Tid, since: u64) {
        // Either of these means a lost switch-out, whose time is not known.
        if let Some(previous) = self.cpu(cpu).occupant {
            self.stop(0, previous);
        }
        let Some(clock) = self.clocks.get_mut(&tid) else { return };
        if let Some(elsewhere) = clock.cpu() {
            self.cpus[elsewhere as usize].occupant = None;
        }
        clock.run(cpu, since);
        self.cpus[cpu as usize].occupant = Some(tid);
    }

    /// Brings the clock of the thread that runs on `cpu` up to `time`.
    fn charge(&mut self, time: u64, cpu: Cpu) {
        let CpuState { occupant, drops_samples, .. } = *self.cpu(cpu);
        if let Some(clock) = occupant.and_then(|tid| self.clocks.get_mut(&tid)) {
            let charge = if drops_samples { Clock::charge_lost } else { Clock::charge };
            self.unseen_ns = self.unseen_ns.saturating_add(charge(clock, time, self.timing));
        }
    }

    fn stop(&mut self, time: u64, tid: Tid) {
        if let Some(cpu) = self.clocks.get(&tid).and_then(Clock::cpu) {
            self.charge(time, cpu);
            self.clocks.entry(tid).and_modify(Clock::stop);
            self.cpus[cpu as usize].occupant = None;
        }
    }

    fn stop_all(&mut self, time: u64) {
        for cpu in 0..self.cpus.len() {
            if let Some(tid) = self.cpus[cpu].occupant {
                self.stop(time, tid);
            }
        }
    }

    fn report_missed(&mut self, time: u64, tid: Tid, is_at_sample: bool, output: &mut Output) {
        if let Some(clock) = self.clocks.get_mut(&tid)
            && let Some((cpu_ns, reason)) = clock.take_missed(is_at_sample, self.timing)
        {
            output.push(Event::Unsampled { time, tid, cpu_ns, reason });
        }
    }
}
