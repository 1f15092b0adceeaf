//! The inherited events on a process tree.

use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use super::perf_event::{PerfEvent, THIS_THREAD, software_event};
use super::records::Layout;
use super::rings::RingOwners;
use crate::arch;
use crate::error::Error;
use crate::ids::Tid;
use crate::record::{Cpu, Trigger};

/// Rings at least this large hold a whole burst of the largest samples.
const ROOMY_RING: usize = 2 << 20;
/// A sample's registers and call chain.
const BESIDE_WINDOW: usize = 2048;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum EventKind {
    /// Forks, execs, mappings and exits.
    SideBand,
    /// The sampling clock.
    Tick,
    /// A record for each context switch. A recording that never turns these off gets them with its ticks.
    SwitchRecords,
    /// A faster clock that runs in short bursts, to see tasks that end before their first tick.
    Burst,
    /// A stack at each context switch.
    SwitchStacks,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Plan {
    pub interval_ns: u64,
    /// The kernel throttles any event that samples faster.
    pub max_rate: u32,
    pub stack_size: u32,
    pub sample_ring_size: usize,
    pub kernel: bool,
    pub off_cpu: bool,
    /// Whether the kernel starts everything at the command's exec. It would then do so again at every
    /// later exec, so this is only for recordings that never pause.
    pub start_at_exec: bool,
    /// Whether samples say which event made them.
    pub with_ids: bool,
}

pub(crate) struct TreeEvents {
    plan: Plan,
    owners: RingOwners,
    events: RwLock<Vec<(EventKind, Cpu, PerfEvent)>>,
    is_sampling: AtomicBool,
}

/// Asks the kernel, since neither the uid nor the paranoid level decides it alone.
pub(crate) fn may_sample_kernel() -> Result<bool, Error> {
    let mut attr = software_event(sys::PERF_COUNT_SW_CPU_CLOCK);
    let user_only = attr;
    attr.set_exclude_kernel(0);
    match PerfEvent::open(attr, THIS_THREAD, None) {
        Ok(_) => Ok(true),
        Err(_) => {
            PerfEvent::open(user_only, THIS_THREAD, None).map(|_| false).map_err(super::refusal::refusal)
        }
    }
}

impl Plan {
    pub fn burst_interval_ns(&self) -> Option<u64> {
        let is_allowed = |&fast: &u64| super::time::SECOND / fast <= self.max_rate.into();
        crate::event::burst_interval_ns(self.interval_ns).filter(is_allowed)
    }

    /// Whether `/proc` may stand in for the switch records for a while.
    pub fn may_poll(&self) -> bool {
        self.start_at_exec && !self.off_cpu
    }

    /// The stack window that the ring has room for.
    pub fn window(&self) -> u32 {
        self.stack_size.min((self.sample_ring_size / 4 - BESIDE_WINDOW) as u32).next_multiple_of(8)
    }

    /// The room that a sample needs in its ring, at most.
    pub fn sample_size(&self) -> usize {
        self.window() as usize + BESIDE_WINDOW
    }

    pub fn layout(&self) -> Layout {
        let always = sys::PERF_SAMPLE_TID
            | sys::PERF_SAMPLE_TIME
            | sys::PERF_SAMPLE_PERIOD
            | sys::PERF_SAMPLE_CALLCHAIN
            | sys::PERF_SAMPLE_REGS_USER
            | sys::PERF_SAMPLE_STACK_USER;
        Layout {
            sample_type: (always | if self.with_ids { sys::PERF_SAMPLE_ID } else { 0 }).into(),
            register_mask: arch::PERF_REGISTER_MASK,
            sample_id_all: true,
            ..Layout::default()
        }
    }

    /// Which event made a sample with this period, and the time that it stands for.
    ///
    /// The events share their rings, and are told apart by their periods. Some kernels give a late
    /// sample a multiple of its period, but it has not seen where the time before it went.
    pub fn trigger(&self, period: u64) -> (Trigger, u64) {
        match self.burst_interval_ns() {
            _ if period == 1 => (Trigger::Switch, 0),
            Some(fast) if !period.is_multiple_of(self.interval_ns) => (Trigger::Burst, fast),
            _ => (Trigger::Tick, self.interval_ns),
        }
    }

    /// A few nanoseconds over the bursts' interval, so that its multiples are not those of the ticks'.
    fn burst_period(&self) -> Option<u64> {
        (self.burst_interval_ns()?..).find(|&period| common_divisor(period, self.interval_ns) == 1)
    }

    /// `None` for a kind that this recording does without.
    fn attributes(&self, kind: EventKind) -> Option<perf_event_attr> {
        let (config, period) = match kind {
            EventKind::SideBand => (sys::PERF_COUNT_SW_DUMMY, 0),
            EventKind::Tick => (sys::PERF_COUNT_SW_CPU_CLOCK, self.interval_ns),
            EventKind::Burst => (sys::PERF_COUNT_SW_CPU_CLOCK, self.burst_period()?),
            EventKind::SwitchStacks if self.off_cpu && self.kernel => {
                (sys::PERF_COUNT_SW_CONTEXT_SWITCHES, 1)
            }
            EventKind::SwitchRecords if self.may_poll() => (sys::PERF_COUNT_SW_DUMMY, 0),
            EventKind::SwitchStacks | EventKind::SwitchRecords => return None,
        };
        let mut attr = software_event(config);
        attr.__bindgen_anon_1.sample_period = period;
        attr.sample_type = self.layout().sample_type;
        attr.sample_regs_user = arch::PERF_REGISTER_MASK;
        attr.sample_stack_user = match kind {
            EventKind::Burst if self.sample_ring_size < ROOMY_RING => {
                self.window().min(self.sample_ring_size as u32 / 32)
            }
            _ => self.window(),
        };
        attr.set_sample_id_all(1);
        attr.set_inherit(1);
        attr.set_exclude_kernel((!self.kernel).into());
        attr.set_exclude_callchain_kernel((!self.kernel).into());
        attr.set_enable_on_exec((self.start_at_exec && kind != EventKind::Burst).into());
        attr.set_disabled((self.start_at_exec || kind != EventKind::SideBand).into());
        attr.set_context_switch(
            (kind == if self.may_poll() { EventKind::SwitchRecords } else { EventKind::Tick }).into(),
        );
        // Mappings of data matter only for marker files. They are many, so they avoid the ring that
        // wakes us for each record, unless the tick may be off when one is made.
        attr.set_mmap_data(
            (kind == if self.start_at_exec { EventKind::Tick } else { EventKind::SideBand }).into(),
        );
        if kind == EventKind::SideBand {
            attr.set_task(1);
            attr.set_comm(1);
            attr.set_comm_exec(1);
            attr.set_mmap(1);
            attr.set_mmap2(1);
        }
        Some(attr)
    }
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

impl TreeEvents {
    pub fn new(plan: Plan, owners: RingOwners) -> Self {
        Self { is_sampling: AtomicBool::new(plan.start_at_exec), plan, owners, events: RwLock::default() }
    }

    pub fn plan(&self) -> Plan {
        self.plan
    }

    /// Follows whatever the calling thread starts from now on.
    pub fn follow_own_children(&self) -> Result<(), Error> {
        self.follow(THIS_THREAD).map_err(super::refusal::refusal)
    }

    /// Follows a thread, and whatever it starts from now on.
    pub fn follow(&self, tid: Tid) -> Result<(), Errno> {
        let mut opened = Vec::new();
        for kind in [
            EventKind::SideBand,
            EventKind::Tick,
            EventKind::SwitchRecords,
            EventKind::Burst,
            EventKind::SwitchStacks,
        ] {
            let Some(attr) = self.plan.attributes(kind) else { continue };
            for (cpu, samples, side_band) in &self.owners.0 {
                let event = PerfEvent::open_counting_losses(attr, tid, *cpu)?;
                event.write_to_ring_of(if kind == EventKind::SideBand { side_band } else { samples })?;
                opened.push((kind, *cpu, event));
            }
        }
        self.events.write().map_err(|_| Errno::EIO)?.append(&mut opened);
        Ok(())
    }

    pub fn set_enabled(&self, kind: EventKind, enabled: bool) {
        for (_, _, event) in
            self.events.read().iter().flat_map(|events| events.iter()).filter(|(own, ..)| *own == kind)
        {
            event.set_enabled(enabled);
        }
    }

    pub fn set_sampling(&self, on: bool) {
        self.is_sampling.store(on, Ordering::Relaxed);
        // A task born during the first pass may have copied the old state; the second reaches it.
        for kind in [EventKind::Tick, EventKind::SwitchStacks, EventKind::Tick, EventKind::SwitchStacks] {
            self.set_enabled(kind, on);
        }
    }

    /// Whether every followed task, and all that they started, have ended.
    pub fn have_all_ended(&self) -> bool {
        let Ok(events) = self.events.read() else { return true };
        let mut side_band = events.iter().filter(|(kind, ..)| *kind == EventKind::SideBand);
        side_band.all(|(.., event)| event.has_ended())
    }

    /// How many records this CPU's ring of samples has had no room for.
    pub fn lost_records(&self, cpu: Cpu) -> u64 {
        let Ok(events) = self.events.read() else { return 0 };
        let writers = events.iter().filter(|&&(kind, on, _)| on == cpu && kind != EventKind::SideBand);
        writers.map(|(.., event)| event.lost_records()).sum()
    }

    pub fn is_sampling(&self) -> bool {
        self.is_sampling.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_sample_keeps_its_event_and_its_weight() {
        for rate in [1, 99, 1000, 4000, 5000, 10_000, 100_000] {
            let interval_ns = crate::kernel::time::SECOND / rate;
            let plan = Plan {
                interval_ns,
                max_rate: 100_000,
                stack_size: 0,
                sample_ring_size: 0,
                kernel: false,
                off_cpu: false,
                start_at_exec: true,
                with_ids: false,
            };
            assert!(rate < 1000 || Plan { max_rate: 9999, ..plan }.burst_period().is_none());
            for periods in 1..=1000 {
                assert_eq!(plan.trigger(periods * interval_ns), (Trigger::Tick, interval_ns));
                let burst = plan.burst_period().map(|period| plan.trigger(periods * period));
                assert_eq!(burst, plan.burst_interval_ns().map(|fast| (Trigger::Burst, fast)));
            }
        }
    }
}
