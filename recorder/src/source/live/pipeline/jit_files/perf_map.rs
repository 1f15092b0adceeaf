//! Finds a process's `/tmp/perf-PID.map`, as the process itself sees that path.

use std::fs::{self, File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use super::tail::Tail;
use crate::ids::{Pid, Task};
use crate::kernel::procfs::Status;
use crate::kernel::time::{self, MILLISECOND};
use crate::record::Record;
use crate::runtimes::Format;
use forkprof_binary::image::Stamp;

/// A file's times come from a clock that may lag by a scheduler tick.
pub(super) const FILE_CLOCK_LAG: i64 = 10 * MILLISECOND as i64;

/// A folder that stays reachable after the process, and even its mount namespace, have gone.
pub(super) struct Folder(File);

impl Folder {
    pub fn open(path: &str) -> Option<Self> {
        OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(path).ok().map(Self)
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn identity(&self) -> Option<(u64, u64)> {
        self.0.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
    }
}

pub(super) struct PerfMap {
    task: Task,
    /// The pid in the process's own namespace.
    pub own_pid: u64,
    owners: Vec<u64>,
    /// `None` where it is our own `/tmp`.
    tmp: Option<Folder>,
    pub start_unix: i64,
    tail: Option<Tail>,
}

impl PerfMap {
    pub fn of(pid: Pid, start: u64) -> Self {
        let status = Status::of(pid);
        let own_tmp = fs::metadata("/tmp").ok().map(|tmp| (tmp.dev(), tmp.ino()));
        let own_user = || vec![nix::unistd::geteuid().as_raw().into()];
        Self {
            task: Task { pid, tid: pid.leader() },
            own_pid: status
                .as_ref()
                .and_then(|status| status.numbers("NSpid").last())
                .unwrap_or(pid.0.into()),
            owners: status.map_or_else(own_user, |status| status.numbers("Uid").collect()),
            tmp: Folder::open(&format!("/proc/{pid}/root/tmp")).filter(|tmp| tmp.identity() != own_tmp),
            start_unix: if start == 0 { started_unix(pid) } else { time::to_unix(start) },
            tail: None,
        }
    }

    pub fn tmp(&self) -> PathBuf {
        self.tmp.as_ref().map_or_else(|| "/tmp".into(), Folder::path)
    }

    /// Reads what is new, which was written after `since`.
    pub fn read(&mut self, since: u64, records: &mut Vec<Record>) {
        if !self.tail.as_mut().is_some_and(|tail| tail.read(since, records)) {
            self.tail = self.open();
            if let Some(tail) = &mut self.tail {
                tail.read(since, records);
            }
        }
    }

    fn open(&mut self) -> Option<Tail> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
        let path = self.tmp().join(format!("perf-{}.map", self.own_pid));
        let file = OpenOptions::new().read(true).custom_flags(flags).open(path).ok()?;
        let metadata = file.metadata().ok().filter(|metadata| metadata.is_file())?;
        let owner = u64::from(metadata.uid());
        // The process may have changed its user since we first looked.
        let is_now_its_user =
            || Status::of(self.task.pid).is_some_and(|now| now.numbers("Uid").any(|uid| uid == owner));
        if owner != 0 && !self.owners.contains(&owner) && !is_now_its_user() {
            return None;
        }
        let mut tail = Tail::new(file, metadata.ino(), Format::PerfMap, self.task);
        if Stamp::of(&metadata).modified_ns < self.start_unix - FILE_CLOCK_LAG {
            // An older process of this pid left it, and this one may yet append to it.
            tail.skip_to(metadata.len());
        }
        Some(tail)
    }
}

/// Whether our own `/tmp` holds a perf map for this pid.
pub(in crate::source::live::pipeline) fn has_perf_map(pid: Pid) -> bool {
    fs::symlink_metadata(format!("/tmp/perf-{pid}.map")).is_ok()
}

/// When a process that we did not see start did so.
fn started_unix(pid: Pid) -> i64 {
    crate::kernel::procfs::age_ns(pid).map_or(0, |age| time::to_unix(time::now()) - age as i64)
}
