//! The weight of a sample, from its period.

use forkprof_profile::model::Counted;
use rustc_hash::FxHashMap;

use super::counters::{Counter, Pace, Unit};
use crate::kernel::time::SECOND;
use crate::record::{Body, Record};

/// A sample that claims more is damaged.
const MAX_WEIGHT_NS: u64 = 3600 * SECOND;
/// While the kernel is still finding an event's period, the time between samples is mostly its own.
const MIN_TELLING_CYCLES: u64 = 10_000;

/// Keeps weights in proportion to periods.
pub(super) struct Scale {
    ns_per_event: f64,
    /// `None` for a clock.
    pub counted: Option<Counted>,
}

impl Scale {
    /// `first` are the first records in order, whose samples have their periods for weights.
    pub fn of(counter: &Counter, first: &[Record]) -> Self {
        // The `_ms` fields of reports show these scales, so they must stay as they are.
        let (ns_per_event, follows_time) = match (counter.unit, ns_per_cycle(first)) {
            (Unit::Nanoseconds, _) => return Self { ns_per_event: 1.0, counted: None },
            (Unit::Cycles, Some(ns)) => (ns, true),
            (Unit::Cycles | Unit::HardwareEvents, _) => (1.0, false),
            (Unit::KernelEvents | Unit::Nothing, _) => (1000.0, false),
        };
        Self {
            ns_per_event,
            counted: Some(Counted { event: counter.event().into(), ns_per_event, follows_time }),
        }
    }

    pub fn weight_ns(&self, period: u64) -> u64 {
        ((period as f64 * self.ns_per_event).round() as u64).min(MAX_WEIGHT_NS)
    }

    pub fn interval_ns(&self, pace: Pace) -> u64 {
        match pace {
            Pace::Period(period) => self.weight_ns(period),
            Pace::Frequency(hertz) => SECOND / hertz.max(1),
        }
        .max(1)
    }
}

/// The period of a sample that states none.
pub(super) fn usual_period(counter: &Counter) -> u64 {
    match (counter.pace, counter.unit) {
        (Pace::Period(period), _) => period,
        (Pace::Frequency(hertz), Unit::Nanoseconds) => SECOND / hertz.max(1),
        (Pace::Frequency(_), _) => 1,
    }
}

/// Goes by the time between each thread's samples. Waits only lengthen that, so the lower quartile is taken.
fn ns_per_cycle(records: &[Record]) -> Option<f64> {
    let mut last_times = FxHashMap::default();
    let rate = |record: &Record| {
        let Body::Sample(sample) = &record.body else { return None };
        let elapsed = record.time.checked_sub(last_times.insert(sample.raw.task.tid, record.time)?)?;
        let cycles = sample.weight_ns;
        (elapsed > 0 && cycles >= MIN_TELLING_CYCLES).then(|| elapsed as f64 / cycles as f64)
    };
    let mut rates: Vec<_> = records.iter().filter_map(rate).collect();
    rates.sort_by(f64::total_cmp);
    // Outside 0.1 to 10 GHz, the threads were not running between their samples.
    rates.get(rates.len() / 4).copied().filter(|rate| (0.1..=10.0).contains(rate))
}
