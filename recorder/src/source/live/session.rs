//! One live recording, as the thread that runs the command sees it.

use crossbeam_channel::Sender;

use super::children::Children;
use super::inheritance::Inheritance;
use super::options::Options;
use super::pipeline::Pipeline;
use super::schedule::Timetable;
use super::signals::Signals;
use crate::error::Error;
use crate::event::Event;

pub struct Session<'a> {
    pub(super) pipeline: Pipeline,
    pub(super) signals: &'a Signals,
    pub(super) timetable: Timetable,
    pub(super) children: Children,
    pub(super) jit: bool,
}

impl<'a> Session<'a> {
    /// Does all that the kernel can refuse. `events` gets the recording, in batches.
    pub fn start(options: Options, signals: &'a Signals, events: Sender<Vec<Event>>) -> Result<Self, Error> {
        Inheritance::original().raise_own_limits();
        Ok(Self {
            children: Children::new(options.wait_children)?,
            pipeline: Pipeline::start(&options, events)?,
            signals,
            timetable: Timetable::new(options.schedule),
            jit: options.jit,
        })
    }

    /// Ends the recording, and returns once its last event has been sent.
    pub fn finish(self) -> Result<(), Error> {
        self.pipeline.finish()
    }
}
