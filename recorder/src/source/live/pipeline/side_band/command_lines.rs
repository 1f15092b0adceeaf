//! Reads each new program's command line, while the program still runs.

use crate::ids::Pid;
use crate::kernel::procfs;
use crate::kernel::time::{self, MILLISECOND};
use crate::record::{Body, Record};

/// How soon to try again for a command line that exec has not yet set up, and how often.
const RETRY_NS: u64 = MILLISECOND;
const TRIES: u32 = 1000;

#[derive(Default)]
pub(super) struct CommandLines {
    /// Each with the tries that it has left.
    unread: Vec<(Pid, u32)>,
}

impl CommandLines {
    pub fn want(&mut self, pid: Pid) {
        self.unread.push((pid, TRIES));
    }

    pub fn forget(&mut self, pid: Pid) {
        self.unread.retain(|&(unread, _)| unread != pid);
    }

    pub fn next_try(&self) -> Option<u64> {
        (!self.unread.is_empty()).then(|| time::now() + RETRY_NS)
    }

    pub fn read(&mut self, records: &mut Vec<Record>) {
        self.unread.retain_mut(|(pid, tries)| {
            let read_from = time::now();
            let Some(arguments) = procfs::arguments(*pid) else { return false };
            *tries -= 1;
            if arguments.is_empty() {
                return *tries > 0;
            }
            let body = Body::Arguments { pid: *pid, read_from, arguments: arguments.into() };
            records.push(Record { time: time::now(), body });
            false
        });
    }
}
