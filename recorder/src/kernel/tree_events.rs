//! The inherited events on a process tree.

use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use perf_event_open_sys::bindings as sys;

use super::perf_event::{PerfEvent, THIS_THREAD, software_event};
use super::plan::{EventKind, Plan};
use super::rings::RingOwners;
use crate::error::Error;
use crate::ids::Tid;
use crate::record::Cpu;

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
            if tid == THIS_THREAD {
                log::info!("opened a perf event on each CPU for {}", self.plan.describe(kind));
            } else {
                log::debug!(
                    "opened a perf event of thread {} on each CPU for {}",
                    tid.0,
                    self.plan.describe(kind)
                );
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
