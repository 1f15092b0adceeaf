//! The unit in which weights are shown. All figures that stand together share one.

use forkprof_profile::model::Counted;

/// From this many milliseconds on, times are in seconds.
const LONG_MS: f64 = 10_000.0;

/// Its methods take weights in milliseconds, as rows hold them.
#[derive(Debug, Clone, PartialEq)]
pub enum Unit {
    Milliseconds,
    Seconds,
    Events(Counted),
}

/// A column's title, with the unit after it.
macro_rules! titled {
    ($unit:expr, $title:literal) => {
        match $unit {
            $crate::text::Unit::Milliseconds => concat!($title, " ms"),
            $crate::text::Unit::Seconds => concat!($title, " s"),
            $crate::text::Unit::Events(_) => concat!($title, " count"),
        }
    };
}
pub(crate) use titled;

impl Unit {
    pub fn for_times_up_to(largest_ms: f64) -> Self {
        if largest_ms < LONG_MS { Self::Milliseconds } else { Self::Seconds }
    }

    pub fn is_time(&self) -> bool {
        !matches!(self, Self::Events(_))
    }

    /// As JSON has it, where all times are in milliseconds.
    pub fn name(&self) -> &str {
        match self {
            Self::Events(counted) => &counted.event,
            _ => "ms",
        }
    }

    /// In the unit that [`Self::name`] gives.
    pub fn number(&self, ms: f64) -> f64 {
        match self {
            Self::Events(counted) => counted.events(ms * 1e6),
            _ => ms,
        }
    }

    /// In microseconds or events, for formats that have no fractions.
    pub fn whole_number(&self, ns: u64) -> u64 {
        match self {
            Self::Events(counted) => counted.events(ns as f64) as u64,
            _ => (ns + 500) / 1000,
        }
    }

    /// What the samples of a running thread add up to.
    pub fn quantity(&self) -> &str {
        if self.is_time() { "CPU time" } else { self.name() }
    }

    /// For a column whose title has the unit.
    pub fn cell(&self, ms: f64) -> String {
        match self {
            Self::Milliseconds => format!("{ms:.1}"),
            Self::Seconds => format!("{:.3}", ms / 1e3),
            Self::Events(_) => {
                format!("{}{}", if ms < 0.0 { "-" } else { "" }, grouped(self.number(ms.abs()) as u64))
            }
        }
    }

    /// With the unit of a time, but without the name of an event.
    pub fn short(&self, ms: f64) -> String {
        match self {
            Self::Milliseconds => format!("{ms:.*} ms", if ms.abs() < 10.0 { 2 } else { 1 }),
            Self::Seconds => format!("{:.*} s", if ms.abs() < LONG_MS { 2 } else { 1 }, ms / 1e3),
            Self::Events(_) => self.cell(ms),
        }
    }

    /// For a sentence.
    pub fn amount(&self, ms: f64) -> String {
        if self.is_time() { self.short(ms) } else { format!("{} {}", self.short(ms), self.name()) }
    }
}

/// `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_time_takes_the_unit_of_the_large_one_beside_it() {
        let amounts = |largest| [largest, 250.0].map(|ms| Unit::for_times_up_to(largest).amount(ms));
        assert_eq!(amounts(9000.0), ["9000.0 ms", "250.0 ms"]);
        assert_eq!(amounts(12_300.0), ["12.3 s", "0.25 s"]);
    }

    #[test]
    fn a_weight_of_events_is_their_count() {
        let unit = Unit::Events(Counted {
            event: "page-faults".into(),
            ns_per_event: 1e6 / 101.0,
            follows_time: false,
        });
        assert_eq!(
            (unit.amount(10_001.0), unit.cell(-10.0)),
            ("1,010,101 page-faults".into(), "-1,010".into())
        );
    }
}
