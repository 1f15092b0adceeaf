//! Follows processes that are already running.

use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::Signal;
use rustc_hash::FxHashSet;

use super::Session;
use super::signals::Received;
use crate::error::Error;
use crate::ids::{Pid, Task};
use crate::kernel::procfs::{self, Stat, Status};
use crate::record::Body;

/// A tree that keeps starting threads never stops showing new ones, but after a few rounds they all inherit.
const MAX_ROUNDS: usize = 8;
const LIVENESS_CHECK: Duration = Duration::from_millis(100);

impl Session<'_> {
    /// Samples the tree of `pid` until the duration is over, a signal comes, or all of it has ended.
    /// Calls `on_attached` once sampling has begun, and gives the signal if one came.
    pub fn follow(&mut self, pid: Pid, on_attached: impl FnOnce()) -> Result<Option<i32>, Error> {
        let root =
            Status::of(pid).and_then(|status| status.number("Tgid")).ok_or(Error::NoSuchProcess(pid))?;
        let root = Pid(root as u32);
        self.open_on_tree(root)?;
        self.pipeline.adopt(root);
        self.pipeline.tell(Body::RunStarted { launches: false });
        self.start_timetable();
        on_attached();
        let mut interrupted_by = None;
        while interrupted_by.is_none()
            && !self.timetable.is_over()
            && !self.pipeline.perf_events().have_all_ended()
        {
            self.wait(Some(LIVENESS_CHECK));
            // A script's background job ignores SIGINT too, but there it is the usual way to stop.
            let is_nohup = |received: &Received| received.signal == Signal::SIGHUP && received.was_ignored();
            let ending =
                self.signals.received().find(|received| received.asks_to_end() && !is_nohup(received));
            interrupted_by = ending.map(|received| received.signal as i32);
        }
        self.pipeline.tell(Body::Sampling { on: false });
        self.pipeline.tell(Body::RunEnded { pid: root, exit_status: 0, charged_ns: None });
        Ok(interrupted_by)
    }

    /// Repeats until no thread is new, since one born meanwhile inherits only if its parent was done.
    /// It may so get two sets of events; the tracker takes the samples of one.
    fn open_on_tree(&mut self, root: Pid) -> Result<(), Error> {
        let (mut done, mut refused, mut any_followed) = (FxHashSet::default(), FxHashSet::default(), false);
        for _ in 0..MAX_ROUNDS {
            let tasks = procfs::tree([root])
                .into_iter()
                .flat_map(|pid| procfs::threads(pid).map(move |tid| Task { pid, tid }));
            let new: Vec<_> = tasks.filter(|task| done.insert(task.tid)).collect();
            for &task in &new {
                match self.pipeline.perf_events().follow(task.tid) {
                    Ok(()) => any_followed = true,
                    Err(Errno::ESRCH) => {}
                    Err(_) if Stat::of(task).is_none_or(|stat| stat.has_exited) => {}
                    Err(Errno::EACCES | Errno::EPERM) if task.pid == root => {
                        return Err(Error::NotPermitted(root));
                    }
                    Err(Errno::EACCES | Errno::EPERM) => drop(refused.insert(task.pid)),
                    Err(errno) => return Err(crate::kernel::refusal(errno)),
                }
            }
            if new.is_empty() {
                break;
            }
        }
        if !refused.is_empty() {
            let count = refused.len();
            self.pipeline.tell(Body::Note(format!(
                "{count} descendant(s) of another user were not sampled; attach as root to see them"
            )));
        }
        if any_followed { Ok(()) } else { Err(Error::NoSuchProcess(root)) }
    }
}
