//! A profile weighs samples in time, and only a clock's periods are that.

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
    /// What the weights mean, unless they are plain time.
    pub note: Option<String>,
}

impl Scale {
    /// `first` are the first records in order, whose samples have their periods for weights.
    pub fn of(counter: &Counter, first: &[Record]) -> Self {
        let name = &counter.name;
        let counts = |ns_per_event, count: &str| {
            let note = format!("times here are counts of {name}, not time: 1 ms stands for {count} of them");
            Self { ns_per_event, note: Some(note) }
        };
        match (counter.unit, ns_per_cycle(first)) {
            (Unit::Nanoseconds, _) => Self { ns_per_event: 1.0, note: None },
            (Unit::Cycles, Some(ns_per_event)) => {
                let gigahertz = 1.0 / ns_per_event;
                let note = format!(
                    "times here are estimates: counts of {name} at {gigahertz:.2} GHz, the rate of the first samples"
                );
                Self { ns_per_event, note: Some(note) }
            }
            (Unit::Cycles | Unit::HardwareEvents, _) => counts(1.0, "1,000,000"),
            (Unit::KernelEvents | Unit::Nothing, _) => counts(1000.0, "1,000"),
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
