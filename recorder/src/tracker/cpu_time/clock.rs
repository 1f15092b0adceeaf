//! One thread's CPU time, and how much of it samples stand for.

use crate::event::{EARLY_INTERVALS, Reason};
use crate::record::{Cpu, Storm};

#[derive(Default)]
pub(super) struct Clock {
    /// When the thread was born.
    pub start: u64,
    pub cpu_ns: u64,
    pub switches: u64,
    /// Where the thread runs, and up to when it has been charged for that.
    running: Option<(Cpu, u64)>,
    /// CPU time less the weights of ticks. Below 0 where a thread took over another's running timer.
    balance_ns: i64,
    /// The part of the CPU time that only ticks have told of, until a reading replaces it.
    estimated_ns: u64,
    early_ns: u64,
    early_in_burst_ns: u64,
    /// A bit for each CPU that it has run on, modulo 64.
    cpus: u64,
    lost_samples: bool,
}

/// What is the same for all threads.
#[derive(Clone, Copy)]
pub(in crate::tracker) struct Timing {
    pub interval_ns: u64,
    pub kernel_sampled: bool,
    pub storm: Storm,
}

impl Clock {
    pub fn new(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn cpu(&self) -> Option<Cpu> {
        self.running.map(|(cpu, _)| cpu)
    }

    pub fn run(&mut self, cpu: Cpu, since: u64) {
        self.running = Some((cpu, since));
        self.switches += 1;
        self.cpus |= 1 << (cpu % 64);
    }

    /// Stops the clock where it was last charged.
    pub fn stop(&mut self) {
        self.running = None;
    }

    pub fn charge(&mut self, until: u64, timing: Timing) {
        if let Some((_, since)) = &mut self.running {
            let ns = until.saturating_sub(*since);
            *since += ns;
            self.add(ns, timing);
        }
    }

    fn add(&mut self, ns: u64, timing: Timing) {
        let early = ns.min(self.early_time_left(timing));
        self.cpu_ns = self.cpu_ns.saturating_add(ns);
        self.early_ns += early;
        self.early_in_burst_ns += if timing.storm == Storm::InBurst { early } else { 0 };
        self.balance_ns = self.balance_ns.saturating_add_unsigned(ns - early);
    }

    pub fn estimate(&mut self, ns: u64) {
        self.estimated_ns = self.estimated_ns.saturating_add(ns);
        self.cpu_ns = self.cpu_ns.saturating_add(ns);
        self.balance_ns = self.balance_ns.saturating_add_unsigned(ns);
    }

    pub fn keep_estimate(&mut self) {
        self.estimated_ns = 0;
    }

    pub fn replace_estimate(&mut self, measured_ns: u64) {
        let estimated_ns = std::mem::take(&mut self.estimated_ns);
        self.cpu_ns = self.cpu_ns - estimated_ns + measured_ns;
        self.balance_ns += measured_ns as i64 - estimated_ns as i64;
    }

    fn early_time_left(&self, timing: Timing) -> u64 {
        match timing.storm {
            Storm::Calm => 0,
            _ => (EARLY_INTERVALS * timing.interval_ns).saturating_sub(self.cpu_ns),
        }
    }

    pub fn is_early(&self, timing: Timing) -> bool {
        self.early_time_left(timing) > 0
    }

    pub fn tick(&mut self, weight_ns: u64) {
        self.balance_ns = self.balance_ns.saturating_sub_unsigned(weight_ns);
    }

    pub fn note_loss(&mut self) {
        self.lost_samples = true;
    }

    /// The time of ticks that should have come by now and did not, if they are at least `least`.
    pub fn take_missed_ticks(&mut self, least: u64, timing: Timing) -> Option<(u64, Reason)> {
        // Each CPU has a timer of its own, and those not running hold half an interval on average.
        let in_other_timers = u64::from(self.cpus.count_ones().saturating_sub(1)) * timing.interval_ns / 2;
        let overdue = u64::try_from(self.balance_ns).ok()?.checked_sub(in_other_timers)?;
        // A tick comes a little late, so the one before it seems a little early.
        let overdue = overdue + timing.interval_ns / 8;
        if overdue < least * timing.interval_ns {
            return None;
        }
        let ns = (overdue - overdue % timing.interval_ns).min(self.balance_ns as u64);
        self.tick(ns);
        let reason = match (std::mem::take(&mut self.lost_samples), timing.kernel_sampled) {
            (true, _) => Reason::Lost,
            (false, true) => Reason::NotSampled,
            (false, false) => Reason::Kernel,
        };
        Some((ns, reason))
    }

    /// The time after the last tick.
    pub fn take_rest(&mut self) -> Option<u64> {
        u64::try_from(std::mem::take(&mut self.balance_ns)).ok().filter(|&ns| ns > 0)
    }

    /// The early time, and its part within bursts. With samples missing, that part would pass for kernel time.
    pub fn early_time(&self) -> Option<(u64, u64)> {
        (self.early_ns > 0)
            .then_some((self.early_ns, if self.lost_samples { 0 } else { self.early_in_burst_ns }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER: Timing = Timing { interval_ns: 1000, kernel_sampled: false, storm: Storm::Calm };

    #[test]
    fn missing_ticks_are_kernel_time_and_the_tail_is_not() {
        let mut clock = Clock::default();
        clock.run(0, 0);
        clock.charge(3990, USER);
        clock.tick(1000);
        assert_eq!(clock.take_missed_ticks(1, USER), Some((2990, Reason::Kernel)));
        clock.charge(4400, USER);
        assert_eq!(clock.take_missed_ticks(1, USER), None);
        assert_eq!((clock.take_rest(), clock.cpu_ns), (Some(410), 4400));
    }

    #[test]
    fn only_the_start_of_a_life_within_a_storm_is_early() {
        let mut clock = Clock::default();
        clock.add(1000, USER);
        clock.add(2000, Timing { storm: Storm::InBurst, ..USER });
        clock.add(9000, Timing { storm: Storm::BetweenBursts, ..USER });
        assert_eq!(clock.early_time(), Some((4000, 2000)));
        assert_eq!(clock.take_rest(), Some(8000));
    }
}
