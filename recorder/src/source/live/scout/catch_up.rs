//! Learns from `/proc` what the kernel's records did not tell: after a loss, and on attaching.

use super::Processes;
use crate::ids::{Pid, Task};
use crate::kernel::procfs::{self, Stat};
use crate::kernel::time;
use crate::record::{Body, Record, Snapshot};

impl Processes {
    /// Describes `roots`, every known process, and all their descendants.
    pub(super) fn catch_up(&mut self, roots: Vec<Pid>) {
        // Dated before the reading, so that whatever happens during it is applied on top.
        let time = time::now();
        let known: Vec<_> = self.live.keys().copied().collect();
        let mut alive = Vec::new();
        for pid in procfs::tree(roots.into_iter().chain(known)) {
            if self.describe(time, pid) {
                alive.push(pid);
            } else {
                self.end(time, pid);
            }
        }
        self.records.push(Record { time, body: Body::CaughtUp { alive } });
    }

    /// Tells whether the process is alive.
    pub(in crate::source::live) fn describe(&mut self, time: u64, pid: Pid) -> bool {
        let Some(Stat { name, parent, .. }) = Stat::of_leader(pid) else { return false };
        let running =
            |tid| Stat::of(Task { pid, tid }).filter(|stat| !stat.has_exited).map(|stat| (tid, stat.name));
        let threads: Vec<_> = procfs::threads(pid).filter_map(running).collect();
        // A leader that has exited shows no mappings; its other threads do.
        let Some(maps) = threads.first().map(|(tid, _)| procfs::read(pid, &format!("task/{}/maps", tid.0)))
        else {
            return false;
        };
        let process = self.live.entry(pid).or_default();
        (process.parent, process.threads) = (Some(parent), threads.len());
        self.want_arguments(pid);
        let maps = maps.unwrap_or_default();
        let mappings = procfs::mappings(pid, &maps).filter(|request| request.path != b"[vsyscall]");
        let mappings = mappings.filter_map(|request| self.resolve(time, &request)).collect();
        self.records.push(Record {
            time,
            body: Body::Snapshot(Box::new(Snapshot { pid, parent, name, threads, mappings })),
        });
        true
    }
}
