//! When sampling is on: after a delay, for a duration, and as a harness says.

use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};

use super::Session;
use super::control::{Channel, Command};
use crate::record::Body;

/// When sampling starts, counted from the start of each run.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Delay {
    #[default]
    None,
    For(Duration),
    UntilEnabled,
}

#[derive(Default)]
pub struct Schedule {
    pub delay: Delay,
    /// Sampling ends for good this long after the first run's delay.
    pub duration: Option<Duration>,
    pub control: Option<Channel>,
}

#[derive(Default)]
pub(super) struct Timetable {
    pub schedule: Schedule,
    start: Option<Instant>,
    end: Option<Instant>,
    /// Whether sampling has been off at some point of this run.
    pub has_paused: bool,
    has_warned: bool,
}

impl Schedule {
    pub(super) fn may_pause(&self) -> bool {
        self.delay != Delay::None || self.duration.is_some() || self.control.is_some()
    }
}

impl Timetable {
    pub fn new(schedule: Schedule) -> Self {
        Self { schedule, ..Self::default() }
    }

    pub fn is_over(&self) -> bool {
        self.end.is_some_and(|end| end <= Instant::now())
    }
}

impl Session<'_> {
    pub(super) fn start_timetable(&mut self) {
        let table = &mut self.timetable;
        table.has_paused = false;
        table.start = if let Delay::For(delay) = table.schedule.delay {
            Instant::now().checked_add(delay)
        } else {
            None
        };
        let from = table.start.unwrap_or_else(Instant::now);
        table.end = table.end.or(table.schedule.duration.and_then(|duration| from.checked_add(duration)));
        self.set_sampling(self.timetable.schedule.delay == Delay::None);
    }

    fn set_sampling(&mut self, on: bool) {
        let on = on && !self.timetable.is_over();
        self.timetable.has_paused |= !on;
        if on != self.pipeline.perf_events().is_sampling() {
            self.pipeline.tell(Body::Sampling { on });
            self.pipeline.perf_events().set_sampling(on);
        }
    }

    /// Waits for a signal, for at most `longest`, and meanwhile does what the timetable and the harness ask.
    pub(super) fn wait(&mut self, longest: Option<Duration>) {
        use std::os::fd::AsFd;
        let table = &self.timetable;
        let due = [table.start, table.end.filter(|_| !table.is_over())].into_iter().flatten();
        let timeout = due.map(|due| due.saturating_duration_since(Instant::now())).chain(longest).min();
        let control = table.schedule.control.as_ref().and_then(Channel::fd);
        let mut fds: Vec<_> = [self.signals.as_fd()]
            .into_iter()
            .chain(control)
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        let has_commands = ppoll(&mut fds, timeout.map(Into::into), None).is_ok()
            && fds.get(1).is_some_and(|fd| fd.any() != Some(false));
        if self.timetable.start.take_if(|start| *start <= Instant::now()).is_some() {
            self.set_sampling(true);
        }
        if self.timetable.is_over() {
            self.set_sampling(false);
        }
        let control = self.timetable.schedule.control.as_mut().filter(|_| has_commands);
        control.map(Channel::read).into_iter().flatten().for_each(|command| self.obey(command));
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Enable | Command::Disable => self.set_sampling(command == Command::Enable),
            Command::Ping => {}
            Command::Unknown(word) => {
                if !std::mem::replace(&mut self.timetable.has_warned, true) {
                    self.pipeline.tell(Body::Note(format!(
                        "--control ignored `{word}`; it takes enable, disable and ping"
                    )));
                }
                return;
            }
        }
        self.timetable.schedule.control.iter().for_each(Channel::acknowledge);
    }
}
