//! Drops the second copy of a record, which a task born during an attach can write.
//!
//! It may both inherit the events and be given its own. The copies follow each other in one ring.

use rustc_hash::FxHashMap;

use crate::ids::Tid;
use crate::kernel::records::Parsed;
use crate::record::{Body, Cpu};

#[derive(PartialEq)]
enum Subject {
    Fork(Tid),
    Exec(Tid),
    Exit(Tid),
}

/// What the latest record of each ring was about.
#[derive(Default)]
pub(super) struct Duplicates(FxHashMap<Cpu, Option<Subject>>);

impl Duplicates {
    pub fn repeats(&mut self, cpu: Cpu, parsed: &Parsed<'_>) -> bool {
        let subject = match parsed {
            Parsed::Complete(Body::Fork { task, .. }) => Some(Subject::Fork(task.tid)),
            Parsed::Complete(Body::Exec { task, .. }) => Some(Subject::Exec(task.tid)),
            Parsed::Complete(Body::Exit { task }) => Some(Subject::Exit(task.tid)),
            _ => None,
        };
        let latest = self.0.entry(cpu).or_default();
        std::mem::replace(latest, subject) == *latest && latest.is_some()
    }
}
