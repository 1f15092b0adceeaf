//! Follows processes that are already running.

use std::time::Duration;

use nix::errno::Errno;
use rustc_hash::FxHashSet;

use super::event_loop::EventLoop;
use super::signals::Interruption;
use crate::error::Error;
use crate::ids::{Pid, Task};
use crate::kernel::procfs::{self, Stat, Status};
use crate::record::Body;
use crate::source::live::pipeline::Pipeline;

/// A tree that keeps starting threads never stops showing new ones, but after a few rounds they all inherit.
const MAX_ROUNDS: usize = 8;
const LIVENESS_CHECK: Duration = Duration::from_millis(100);

/// A running process on whose tree the perf events are open.
pub(super) struct Attachment {
    root: Pid,
}

impl Attachment {
    /// `pid` may also be the id of any of the process's threads.
    pub fn open(pipeline: &Pipeline, pid: Pid) -> Result<Self, Error> {
        let root =
            Status::of(pid).and_then(|status| status.number("Tgid")).ok_or(Error::NoSuchProcess(pid))?;
        let root = Pid(root as u32);
        open_on_tree(pipeline, root)?;
        pipeline.adopt(root);
        Ok(Self { root })
    }

    /// Gives the signal that ended the recording, if one did.
    pub fn follow(self, event_loop: &mut EventLoop, on_attached: impl FnOnce()) -> Option<Interruption> {
        event_loop.pipeline().tell(Body::RunStarted { launches: false });
        let used_before = procfs::usage_of_tree(self.root);
        event_loop.start_run();
        on_attached();
        let mut interrupted_by = None;
        while interrupted_by.is_none()
            && !event_loop.timetable().is_over()
            && !event_loop.pipeline().perf_events().have_all_ended()
        {
            event_loop.wait(Some(LIVENESS_CHECK));
            for signal in event_loop.signals().received() {
                // A script's background job ignores SIGINT too, but there it is the usual way to end this.
                let is_nohup = signal.sent.signal == libc::SIGHUP && signal.was_ignored();
                if let Some(stop) = signal.asks_to_stop().filter(|_| !signal.was_ignored()) {
                    event_loop.signals().stop(stop, None);
                } else if !is_nohup {
                    interrupted_by = Interruption::by(signal).or(interrupted_by);
                }
            }
        }
        event_loop.pipeline().tell(Body::Sampling { on: false });
        if let Some((before, now)) = used_before.zip(procfs::usage_of_tree(self.root)) {
            event_loop.pipeline().tell(Body::Used(now.since(before)));
        }
        event_loop.pipeline().tell(Body::RunEnded { pid: self.root, exit_status: 0, charged_ns: None });
        interrupted_by
    }
}

/// Repeats until no thread is new, since one born meanwhile inherits only if its parent was done.
/// It may so get two sets of events; the tracker takes the samples of one.
fn open_on_tree(pipeline: &Pipeline, root: Pid) -> Result<(), Error> {
    let (mut done, mut refused, mut followed) = (FxHashSet::default(), FxHashSet::default(), 0);
    for _ in 0..MAX_ROUNDS {
        let tasks = procfs::tree([root])
            .into_iter()
            .flat_map(|pid| procfs::threads(pid).map(move |tid| Task { pid, tid }));
        let new: Vec<_> = tasks.filter(|task| done.insert(task.tid)).collect();
        for &task in &new {
            match pipeline.perf_events().follow(task.tid) {
                Ok(()) => followed += 1,
                Err(Errno::ESRCH) => {}
                Err(_) if Stat::of(task).is_none_or(|stat| stat.has_exited) => {}
                Err(Errno::EACCES | Errno::EPERM) if task.pid == root => {
                    return Err(Error::NotPermitted(root));
                }
                Err(Errno::EACCES | Errno::EPERM) => {
                    if refused.insert(task.pid) {
                        log::info!("the kernel does not let this user sample process {}", task.pid);
                    }
                }
                Err(errno) => return Err(crate::kernel::refusal(errno)),
            }
        }
        if new.is_empty() {
            break;
        }
    }
    if !refused.is_empty() {
        let count = refused.len();
        pipeline.tell(Body::Note(format!(
            "{count} descendant(s) of another user were not sampled; attach as root to see them"
        )));
    }
    log::info!("opened the perf events on {followed} thread(s) in the tree of process {root}");
    if followed > 0 { Ok(()) } else { Err(Error::NoSuchProcess(root)) }
}
