//! Checks the events of a command that was launched: that it was seen at all, and what it left running.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::anyhow;
use forkprof_recorder::Pid;
use forkprof_recorder::event::{Ending, Event};

use crate::failure::Failure;

const LISTED_NAMES: usize = 3;

#[derive(Default)]
pub struct Audit {
    has_seen_a_process: bool,
    alive: HashMap<Pid, Arc<str>>,
    /// The names of the processes that outlived the last run.
    left_running: Vec<Arc<str>>,
}

impl Audit {
    pub fn observe(&mut self, events: &[Event]) {
        for event in events {
            match event {
                Event::ProcessStarted { pid, name, .. } | Event::ProcessNamed { pid, name } => {
                    self.has_seen_a_process = true;
                    self.alive.insert(*pid, name.clone());
                }
                Event::ProcessEnded { pid, ending, .. } => {
                    let name = self.alive.remove(pid);
                    if *ending == Ending::StillRunning {
                        self.left_running.extend(name);
                    }
                }
                // Before this, only the command itself can end so, if the record of its exit was lost.
                Event::RunEnded { .. } => self.left_running.clear(),
                _ => {}
            }
        }
    }

    /// An empty profile would say that the command used no time.
    pub fn check(&self) -> Result<(), Failure> {
        if self.has_seen_a_process {
            return Ok(());
        }
        Err(Failure::own(anyhow!(
            "the command ran, but the kernel reported nothing about it, so there is no profile. The likely causes \
             are a sandbox or an emulator that accepts perf events without running them, and a container that \
             hides the machine's CPUs or shifts its clock; record outside it"
        )))
    }

    /// A note for the profile, if the command left processes running.
    pub fn note_on_survivors(&self) -> Option<Event> {
        let subject = match self.left_running.len() {
            0 => return None,
            1 => "1 child process was".into(),
            count => format!("{count} child processes were"),
        };
        let names: BTreeSet<&str> = self.left_running.iter().map(|name| &**name).collect();
        let mut listed: Vec<_> = names.iter().copied().take(LISTED_NAMES).collect();
        if names.len() > LISTED_NAMES {
            listed.push("…");
        }
        Some(Event::Note(format!(
            "{subject} still running when the recording ended ({}), and later work is not in the profile; \
             --wait-children waits for the whole tree",
            listed.join(", ")
        )))
    }
}
