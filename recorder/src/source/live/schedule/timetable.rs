//! Decides whether sampling should be on at a given moment. It reads no clock and switches nothing.

use std::time::{Duration, Instant};

/// When sampling starts, counted from the start of each run.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Delay {
    #[default]
    None,
    For(Duration),
    UntilEnabled,
}

#[derive(Default)]
pub(crate) struct Timetable {
    delay: Delay,
    duration: Option<Duration>,
    /// When this run's delay ends, until it has.
    start: Option<Instant>,
    /// When the duration ends, until it has.
    end: Option<Instant>,
    is_enabled: bool,
    is_over: bool,
    has_paused: bool,
}

impl Timetable {
    pub fn new(delay: Delay, duration: Option<Duration>) -> Self {
        Self { delay, duration, ..Self::default() }
    }

    pub fn start_run(&mut self, now: Instant) {
        self.start = match self.delay {
            Delay::For(delay) => now.checked_add(delay),
            Delay::None | Delay::UntilEnabled => None,
        };
        if let Some(duration) = self.duration.take() {
            self.end = self.start.unwrap_or(now).checked_add(duration);
        }
        self.is_enabled = self.delay == Delay::None;
        self.has_paused = !self.should_sample();
        self.advance(now);
    }

    /// Makes the changes that are due by `now`.
    pub fn advance(&mut self, now: Instant) {
        if self.start.take_if(|start| *start <= now).is_some() {
            self.set_enabled(true);
        }
        if self.end.take_if(|end| *end <= now).is_some() {
            self.stop();
        }
    }

    /// When `advance` will next have something to do.
    pub fn next_change(&self) -> Option<Instant> {
        self.start.into_iter().chain(self.end).min()
    }

    pub fn set_enabled(&mut self, enabled: bool) {
        self.is_enabled = enabled;
        self.has_paused |= !enabled;
    }

    /// Ends the sampling, for this run and all later ones.
    pub fn stop(&mut self) {
        self.is_over = true;
        self.has_paused = true;
    }

    pub fn should_sample(&self) -> bool {
        self.is_enabled && !self.is_over
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Whether sampling has been off at some point of this run.
    pub fn has_paused(&self) -> bool {
        self.has_paused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_counts_from_each_run_and_the_duration_from_the_first_delay() {
        let (origin, ms) = (Instant::now(), Duration::from_millis);
        let mut table = Timetable::new(Delay::For(ms(10)), Some(ms(100)));
        let samples_at = |table: &mut Timetable, time| {
            table.advance(origin + ms(time));
            table.should_sample()
        };
        table.start_run(origin);
        assert_eq!([9, 10].map(|time| samples_at(&mut table, time)), [false, true]);
        table.start_run(origin + ms(50));
        assert_eq!(table.next_change(), Some(origin + ms(60)));
        assert_eq!([59, 60, 109, 110].map(|time| samples_at(&mut table, time)), [false, true, true, false]);
        table.start_run(origin + ms(200));
        table.set_enabled(true);
        assert!(!samples_at(&mut table, 300));
    }

    #[test]
    fn a_pause_is_remembered_for_its_own_run_only() {
        let mut table = Timetable::new(Delay::None, None);
        table.start_run(Instant::now());
        table.set_enabled(false);
        table.set_enabled(true);
        assert!(table.has_paused());
        table.start_run(Instant::now());
        assert!(!table.has_paused());
    }
}
