//! One thread's CPU time, and which samples stand for each part of it.
//!
//! The goal is that every moment of the thread has the same chance to be seen. Ticks do not give that while the thread
//! is young: its timer starts afresh, so they fall 1, 2 and 3 intervals into its life, and never in between. The
//! invariant is that each nanosecond belongs to exactly one [`Sampler`], whose samples alone may stand for it.
//!
//! For example, a thread runs 10 intervals, and a burst is aimed at the first 3. Those 3 belong to the burst's 30
//! samples, and the ticks at 1, 2 and 3 are dropped. The other 7 belong to ticks. If only 5 ticks come, the time of
//! 2 is reported as missed.

use super::timer::Timers;
use crate::event::{Reason, SampleKind, Stage};
use crate::record::{BurstState, Cpu, Trigger};

/// The ages at which the stages of a thread's youth end, in half intervals. The first stage holds no tick, and the
/// others have theirs in the middle. By the last one's end, like threads have begun to drift apart.
const STAGE_ENDS: [u64; 4] = [1, 3, 5, 9];
/// Away from a sample, missed ones are reported only in batches: the next may be about to come.
const MISSED_AT_A_TIME: u64 = 4;
/// Takes the place of a CPU while nothing tells where the thread runs.
const ANY_CPU: Cpu = Cpu::MAX;

/// What is the same for all threads.
#[derive(Clone, Copy)]
pub(in crate::tracker) struct Timing {
    pub tick_period_ns: u64,
    pub burst_period_ns: u64,
    pub kernel_sampled: bool,
    pub bursts: BurstState,
    /// The share of its usual work that a thread gets done between the interrupts of a burst.
    pub speed_in_burst: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Sampler {
    Ticks,
    AimedBurst,
    /// In a storm, the converter pools this stage of like threads, and chooses between ticks and bursts.
    Pool(usize),
}

#[derive(Default)]
pub(super) struct Clock {
    /// When the thread was first seen.
    pub start: u64,
    pub cpu_ns: u64,
    pub switches: u64,
    /// Where the thread runs, and up to when it has been charged for that.
    running: Option<(Cpu, u64)>,
    /// Its CPU time less the interrupts of bursts, so that like threads are at the same point at the same age.
    age_ns: u64,
    ticks: Timers,
    aimed_bursts: Timers,
    random_bursts: Timers,
    stages: Vec<Stage>,
    /// The part of the CPU time that only ticks have told of, until a reading replaces it.
    estimated_ns: u64,
    /// Whether samples have been lost since missed ones were last reported, and in the thread's youth.
    lost_lately: bool,
    lost_in_youth: bool,
    /// Time that would have gone to a pool, had its samples not been dropped. It is yet to be reported.
    lost_to_pools_ns: u64,
}

impl Clock {
    /// A thread that was already running has no youth: its ticks fall at no particular points of its work.
    pub fn new(start: u64, is_newborn: bool) -> Self {
        Self { start, age_ns: if is_newborn { 0 } else { u64::MAX }, ..Self::default() }
    }

    pub fn cpu(&self) -> Option<Cpu> {
        self.running.map(|(cpu, _)| cpu)
    }

    pub fn run(&mut self, cpu: Cpu, since: u64) {
        self.running = Some((cpu, since));
        self.switches += 1;
    }

    /// Stops the clock where it was last charged.
    pub fn stop(&mut self) {
        self.running = None;
    }

    /// Adds the time up to `until`, and tells how much of it came before any tick can, with no burst aimed at it.
    pub fn charge(&mut self, until: u64, timing: Timing) -> u64 {
        self.advance(until, false, timing)
    }

    /// The same, for time in which samples were being dropped.
    pub fn charge_lost(&mut self, until: u64, timing: Timing) -> u64 {
        self.note_loss(timing);
        self.advance(until, true, timing)
    }

    fn advance(&mut self, until: u64, is_lost: bool, timing: Timing) -> u64 {
        let Some((cpu, since)) = &mut self.running else { return 0 };
        let (cpu, mut ns) = (*cpu, until.saturating_sub(*since));
        *since += ns;
        self.cpu_ns = self.cpu_ns.saturating_add(ns);
        let unseen_ns = match timing.bursts {
            BurstState::Aimed => 0,
            _ => ns.min(timing.tick_period_ns.saturating_sub(self.age_ns)),
        };
        while ns > 0 {
            ns -= self.add_within_stage(cpu, ns, is_lost, timing);
        }
        unseen_ns
    }

    /// Adds as much of `ns` as the present stage has room for, and tells how much that was.
    fn add_within_stage(&mut self, cpu: Cpu, mut ns: u64, is_lost: bool, timing: Timing) -> u64 {
        let sampler = self.sampler(timing);
        if let Some((_, end_ns)) = self.stage(timing) {
            let speed = if timing.bursts.is_on() { timing.speed_in_burst } else { 1.0 };
            let left_ns = ((end_ns - self.age_ns) as f64 / speed).ceil() as u64;
            self.age_ns = if ns < left_ns { self.age_ns + (ns as f64 * speed) as u64 } else { end_ns };
            ns = ns.min(left_ns);
        }
        match sampler {
            Sampler::Ticks => self.ticks.run(cpu, ns),
            Sampler::AimedBurst => self.aimed_bursts.run(cpu, ns),
            Sampler::Pool(_) if is_lost => self.lost_to_pools_ns += ns,
            Sampler::Pool(stage) => {
                self.stages.resize(self.stages.len().max(stage + 1), Stage::default());
                let stage = &mut self.stages[stage];
                stage.cpu_ns += ns;
                if timing.bursts == BurstState::Random {
                    self.random_bursts.run(cpu, ns);
                    stage.in_burst_ns += ns;
                    stage.due_ns += self.random_bursts.take_overdue(cpu, timing.burst_period_ns, 1, 0);
                }
            }
        }
        ns
    }

    /// The number of the present stage and the age at which it ends, while the thread is young.
    fn stage(&self, timing: Timing) -> Option<(usize, u64)> {
        let ends = STAGE_ENDS.iter().map(|halves| halves.saturating_mul(timing.tick_period_ns) / 2);
        ends.enumerate().find(|&(_, end_ns)| self.age_ns < end_ns)
    }

    fn sampler(&self, timing: Timing) -> Sampler {
        match (self.stage(timing), timing.bursts) {
            (None, _) | (_, BurstState::Off) => Sampler::Ticks,
            (Some(_), BurstState::Aimed) => Sampler::AimedBurst,
            (Some((stage, _)), BurstState::Random | BurstState::BetweenRandom) => Sampler::Pool(stage),
        }
    }

    /// Says what a sample that comes now stands for. `None` if its time belongs to other samples.
    pub fn count_sample(&mut self, trigger: Trigger, weight_ns: u64, timing: Timing) -> Option<SampleKind> {
        let (cpu, sampler) = self.cpu().map_or((ANY_CPU, Sampler::Ticks), |cpu| (cpu, self.sampler(timing)));
        match (sampler, trigger) {
            (Sampler::Ticks, Trigger::Tick) => self.ticks.fire(cpu, weight_ns),
            (Sampler::AimedBurst, Trigger::Burst) => self.aimed_bursts.fire(cpu, weight_ns),
            (Sampler::Pool(stage), Trigger::Tick) => return Some(SampleKind::StageTick(stage as u8)),
            (Sampler::Pool(stage), Trigger::Burst) if timing.bursts == BurstState::Random => {
                return Some(SampleKind::StageBurst(stage as u8));
            }
            _ => return None,
        }
        Some(SampleKind::Tick)
    }

    /// Adds time that only a tick tells of.
    pub fn estimate(&mut self, ns: u64) {
        self.estimated_ns = self.estimated_ns.saturating_add(ns);
        self.cpu_ns = self.cpu_ns.saturating_add(ns);
        self.age_ns = self.age_ns.saturating_add(ns);
        self.ticks.run(ANY_CPU, ns);
    }

    pub fn keep_estimate(&mut self) {
        self.estimated_ns = 0;
    }

    pub fn replace_estimate(&mut self, measured_ns: u64) {
        let estimated_ns = std::mem::take(&mut self.estimated_ns);
        self.cpu_ns = self.cpu_ns - estimated_ns + measured_ns;
        self.ticks.adjust(ANY_CPU, measured_ns as i64 - estimated_ns as i64);
    }

    pub fn note_loss(&mut self, timing: Timing) {
        self.lost_lately = true;
        self.lost_in_youth |= self.stage(timing).is_some();
    }

    /// The time of the samples that should have come by now where the thread runs, and did not.
    pub fn take_missed(&mut self, is_at_sample: bool, timing: Timing) -> Option<(u64, Reason)> {
        let cpu = self.cpu().unwrap_or(ANY_CPU);
        let take = |timers: &mut Timers, period_ns: u64| match is_at_sample {
            // Each sample comes a little late, so the time since the one before can seem a little short.
            true => timers.take_overdue(cpu, period_ns, 1, period_ns / 8),
            false => timers.take_overdue(cpu, period_ns, MISSED_AT_A_TIME, 0),
        };
        let ns = take(&mut self.ticks, timing.tick_period_ns)
            + take(&mut self.aimed_bursts, timing.burst_period_ns);
        self.explain_missed(ns, timing)
    }

    /// The same for all CPUs, at the thread's end.
    pub fn take_last_missed(&mut self, timing: Timing) -> Option<(u64, Reason)> {
        let ns = self.ticks.take_all_overdue(timing.tick_period_ns)
            + self.aimed_bursts.take_all_overdue(timing.burst_period_ns);
        self.explain_missed(ns, timing)
    }

    fn explain_missed(&mut self, ns: u64, timing: Timing) -> Option<(u64, Reason)> {
        let ns = ns + std::mem::take(&mut self.lost_to_pools_ns);
        if ns == 0 {
            return None;
        }
        let reason = match (std::mem::take(&mut self.lost_lately), timing.kernel_sampled) {
            (true, _) => Reason::Lost,
            (false, true) => Reason::NotSampled,
            (false, false) => Reason::Kernel,
        };
        Some((ns, reason))
    }

    /// The time that belongs to pools. A thread that lost samples stands for no other, as they would pass for
    /// time in the kernel.
    pub fn into_stages(self) -> Vec<Stage> {
        let outside_bursts = |stage: Stage| Stage { cpu_ns: stage.cpu_ns, ..Stage::default() };
        if self.lost_in_youth { self.stages.into_iter().map(outside_bursts).collect() } else { self.stages }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER: Timing = Timing {
        tick_period_ns: 1000,
        burst_period_ns: 100,
        kernel_sampled: false,
        bursts: BurstState::Off,
        speed_in_burst: 0.8,
    };

    fn newborn() -> Clock {
        let mut clock = Clock::new(0, true);
        clock.run(0, 0);
        clock
    }

    #[test]
    fn missing_ticks_are_kernel_time_and_the_tail_is_not() {
        let mut clock = newborn();
        clock.charge(3990, USER);
        assert_eq!(clock.count_sample(Trigger::Tick, 1000, USER), Some(SampleKind::Tick));
        assert_eq!(clock.take_missed(true, USER), Some((2990, Reason::Kernel)));
        clock.charge(4900, USER);
        assert_eq!((clock.take_last_missed(USER), clock.cpu_ns), (None, 4900));
    }

    #[test]
    fn an_aimed_burst_takes_the_place_of_ticks_while_the_thread_is_young() {
        let (mut clock, aimed) = (newborn(), Timing { bursts: BurstState::Aimed, ..USER });
        let kinds = |clock: &mut Clock| {
            [(Trigger::Tick, 1000), (Trigger::Burst, 100)]
                .map(|(trigger, ns)| clock.count_sample(trigger, ns, aimed))
        };
        assert_eq!(clock.charge(300, aimed), 0);
        assert_eq!(kinds(&mut clock), [None, Some(SampleKind::Tick)]);
        assert_eq!(clock.take_missed(true, aimed), Some((200, Reason::Kernel)));
        clock.charge(7000, aimed);
        assert_eq!(kinds(&mut clock), [Some(SampleKind::Tick), None]);
    }

    #[test]
    fn a_stage_lasts_longer_by_the_time_that_a_bursts_interrupts_take() {
        let mut clock = newborn();
        assert_eq!(clock.charge(250, USER), 250);
        clock.charge(1500, Timing { bursts: BurstState::Random, ..USER });
        clock.charge(9000, Timing { bursts: BurstState::BetweenRandom, ..USER });
        let stages = clock.into_stages();
        let times: Vec<_> =
            stages.iter().map(|stage| [stage.cpu_ns, stage.in_burst_ns, stage.due_ns]).collect();
        assert_eq!(times, [[313, 313, 300], [937 + 251, 937, 900], [1000, 0, 0], [2000, 0, 0]]);
    }

    #[test]
    fn time_whose_samples_are_dropped_in_a_storm_is_lost_and_joins_no_pool() {
        let (mut clock, storm) = (newborn(), Timing { bursts: BurstState::BetweenRandom, ..USER });
        clock.charge(100, storm);
        clock.charge_lost(400, storm);
        assert_eq!(clock.take_last_missed(storm), Some((300, Reason::Lost)));
        assert_eq!(clock.into_stages(), [Stage { cpu_ns: 100, ..Stage::default() }]);
    }

    #[test]
    fn a_thread_that_was_found_running_has_no_youth() {
        let mut clock = Clock::new(0, false);
        clock.run(0, 0);
        assert_eq!(clock.charge(2000, Timing { bursts: BurstState::Random, ..USER }), 0);
        assert!(clock.into_stages().is_empty());
    }
}
