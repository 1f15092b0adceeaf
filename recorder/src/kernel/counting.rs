//! The events that can be sampled in place of time.

use forkprof_profile::model::Counted;
use nix::errno::Errno;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use super::perf_event::{PerfEvent, THIS_THREAD, software_event};
use super::time;
use crate::error::Error;

/// What each sample weighs, so that budgets and thresholds hold as they do for time.
pub(crate) const SAMPLE_WEIGHT_NS: u64 = time::MILLISECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counting {
    pub name: &'static str,
    /// The events from one sample to the next.
    pub period: u64,
    kind: u32,
    config: u32,
}

impl Counting {
    /// The periods give at most some thousands of samples a second, and are prime so that loops do not keep step with them.
    pub const ALL: [Self; 5] = [
        Self {
            name: "page-faults",
            period: 101,
            kind: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_PAGE_FAULTS,
        },
        Self::hardware("cycles", 3_000_017, sys::PERF_COUNT_HW_CPU_CYCLES),
        Self::hardware("instructions", 3_000_017, sys::PERF_COUNT_HW_INSTRUCTIONS),
        Self::hardware("cache-misses", 20_011, sys::PERF_COUNT_HW_CACHE_MISSES),
        Self::hardware("branch-misses", 20_011, sys::PERF_COUNT_HW_BRANCH_MISSES),
    ];
    pub const LONGEST_PERIOD: u64 = 1_000_000_000;

    const fn hardware(name: &'static str, period: u64, config: u32) -> Self {
        Self { name, period, kind: sys::PERF_TYPE_HARDWARE, config }
    }

    pub fn with_period(self, period: u64) -> Self {
        Self { period: period.clamp(1, Self::LONGEST_PERIOD), ..self }
    }

    /// Asks the kernel whether it can sample this.
    pub fn check(self) -> Result<(), Error> {
        match PerfEvent::open(self.attributes(), THIS_THREAD, None) {
            Ok(_) => Ok(()),
            Err(Errno::ENOENT | Errno::ENODEV | Errno::EOPNOTSUPP | Errno::EINVAL) => {
                Err(Error::NoSuchEvent(self.name))
            }
            Err(errno) => Err(super::refusal::refusal(errno)),
        }
    }

    pub(super) fn attributes(self) -> perf_event_attr {
        let mut attr = perf_event_attr { type_: self.kind, ..software_event(self.config) };
        attr.__bindgen_anon_1.sample_period = self.period;
        attr
    }

    pub(crate) fn counted(self) -> Counted {
        Counted {
            event: self.name.into(),
            ns_per_event: SAMPLE_WEIGHT_NS as f64 / self.period as f64,
            follows_time: false,
        }
    }

    pub(crate) fn weight_ns(self, events: u64) -> u64 {
        (events as f64 * self.counted().ns_per_event) as u64
    }
}
