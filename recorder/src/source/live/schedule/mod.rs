//! When sampling is on: after a delay, for a duration, and as a harness says.

mod control;
mod timetable;

use std::time::Duration;

pub(super) use control::Command;
pub use control::{Channel, Control};
pub use timetable::Delay;
pub(super) use timetable::Timetable;

/// What the user has asked for.
#[derive(Default)]
pub struct Schedule {
    pub delay: Delay,
    /// Sampling ends for good this long after the first run's delay.
    pub duration: Option<Duration>,
    pub control: Option<Channel>,
}

impl Schedule {
    pub(super) fn may_pause(&self) -> bool {
        self.delay != Delay::None || self.duration.is_some() || self.control.is_some()
    }
}
