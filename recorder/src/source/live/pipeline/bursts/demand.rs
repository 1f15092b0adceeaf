//! Decides between aimed bursts and a storm, by what aiming at every birth would cost.

/// These are in sampling intervals. An aimed burst lasts this long after the latest birth.
const AIMED: u64 = 3;
/// A longer burst could overflow a ring.
const LONGEST_AIMED: u64 = 5;
/// Each interval of an aimed burst is paid for by this many intervals of the recording.
const PRICE: u64 = 10;
/// Bursts are aimed as long as they are paid for within this time, which allows three or four in a row.
const CREDIT: u64 = 120;
/// So a storm ends at most this long after the last birth.
const MOST_DEBT: u64 = 250;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Aimed { until: u64 },
    Storm { until: u64 },
}

pub(super) struct Demand {
    interval_ns: u64,
    /// The latest burst that was aimed, or that would have been but for a storm.
    aimed: std::ops::Range<u64>,
    /// When all of those will have been paid for.
    paid_at: u64,
    storm_until: u64,
}

impl Demand {
    pub fn new(interval_ns: u64) -> Self {
        Self { interval_ns, aimed: 0..0, paid_at: 0, storm_until: 0 }
    }

    pub fn aim_at(&mut self, time: u64) -> Wanted {
        if time > self.aimed.end {
            self.aimed = time..time;
        }
        let added_ns = (time + AIMED * self.interval_ns).saturating_sub(self.aimed.end);
        self.aimed.end += added_ns;
        let is_too_long = self.aimed.end - self.aimed.start > LONGEST_AIMED * self.interval_ns;
        self.owe(time, added_ns, is_too_long).unwrap_or(Wanted::Aimed { until: self.aimed.end })
    }

    /// Takes time that wanted a burst and got none. It is too late to aim at it, but it can start a storm.
    pub fn add_unseen(&mut self, time: u64, ns: u64) -> Option<Wanted> {
        self.owe(time, ns, false)
    }

    /// Gives the storm, if there is one now.
    fn owe(&mut self, time: u64, burst_ns: u64, needs_storm: bool) -> Option<Wanted> {
        let debt_ns = self.paid_at.saturating_sub(time).saturating_add(burst_ns.saturating_mul(PRICE));
        self.paid_at = time + debt_ns.min(MOST_DEBT * self.interval_ns);
        if needs_storm || debt_ns > CREDIT * self.interval_ns || time < self.storm_until {
            self.storm_until = self.paid_at;
            return Some(Wanted::Storm { until: self.storm_until });
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 100 births that are this many intervals apart get a burst aimed at them.
    fn aimed_of_100(apart: u64) -> usize {
        let mut demand = Demand::new(10);
        let wanted = (1..=100).map(|birth| demand.aim_at(10 * apart * birth));
        wanted.filter(|wanted| matches!(wanted, Wanted::Aimed { .. })).count()
    }

    #[test]
    fn bursts_are_aimed_only_while_they_take_a_tenth_of_the_time() {
        assert_eq!([1, 7, 20, 30, 1000].map(aimed_of_100), [3, 4, 10, 100, 100]);
    }

    #[test]
    fn a_crowd_that_runs_long_after_its_birth_keeps_a_storm_going() {
        let mut demand = Demand::new(10);
        assert_eq!(demand.add_unseen(1000, 10), None);
        assert_eq!(demand.add_unseen(2000, 500), Some(Wanted::Storm { until: 4500 }));
        assert_eq!(demand.add_unseen(3000, 0), Some(Wanted::Storm { until: 4500 }));
        assert_eq!(demand.aim_at(5000), Wanted::Aimed { until: 5030 });
    }
}
