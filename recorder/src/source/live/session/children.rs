//! The recorder's children: the command, and the orphans that come to us.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::sys::time::{TimeVal, TimeValLike};
use nix::sys::wait::{Id, WaitPidFlag, waitid};

use crate::error::Error;
use crate::ids::Pid;
use crate::kernel::procfs;

pub(super) struct Children {
    waits_for_orphans: bool,
    /// Those that this process had before it became the recorder, such as the `tee` of `2> >(tee log)`.
    inherited: Vec<Pid>,
}

/// What has ended during one run.
#[derive(Default)]
pub(super) struct Reaped {
    /// The command's, once it has ended.
    pub status: Option<ExitStatus>,
    pub charged_ns: u64,
}

impl Children {
    pub fn new(waits_for_orphans: bool) -> Result<Self, Error> {
        if waits_for_orphans {
            nix::sys::prctl::set_child_subreaper(true)
                .map_err(Error::system("adopt the command's orphans"))?;
        }
        Ok(Self { waits_for_orphans, inherited: if has_children() { own_children() } else { Vec::new() } })
    }

    /// Takes every child that has ended. As a container's first process, we get orphans without asking.
    pub fn reap(&mut self, command: Pid, reaped: &mut Reaped) -> Result<(), Errno> {
        loop {
            match reap_one() {
                Ok(Some((pid, ..))) if self.inherited.contains(&pid) => {
                    self.inherited.retain(|&old| old != pid)
                }
                Ok(Some((pid, status, charged_ns))) => {
                    reaped.status = reaped.status.or((pid == command).then_some(status));
                    reaped.charged_ns += charged_ns;
                }
                Ok(None) => return Ok(()),
                Err(Errno::ECHILD) if reaped.status.is_some() => return Ok(()),
                Err(errno) => return Err(errno),
            }
        }
    }

    pub fn must_wait_for_orphans(&self) -> bool {
        self.waits_for_orphans
            && has_children()
            && (self.inherited.is_empty() || self.orphans().next().is_some())
    }

    pub fn orphans(&self) -> impl Iterator<Item = Pid> {
        own_children().into_iter().filter(|pid| !self.inherited.contains(pid))
    }
}

fn has_children() -> bool {
    waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT) != Err(Errno::ECHILD)
}

fn own_children() -> Vec<Pid> {
    procfs::children().remove(&Pid(std::process::id())).unwrap_or_default()
}

/// Also gives the CPU time of the child, and of those that it waited for. nix has no `wait4`.
fn reap_one() -> Result<Option<(Pid, ExitStatus, u64)>, Errno> {
    // SAFETY: `rusage` is only numbers.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: the kernel writes one `int` and one `rusage`, to live ones.
    let pid = Errno::result(unsafe { libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage) })?;
    let charged_ns = (TimeVal::from(usage.ru_utime) + TimeVal::from(usage.ru_stime)).num_nanoseconds() as u64;
    Ok((pid != 0).then(|| (Pid(pid as u32), ExitStatus::from_raw(status), charged_ns)))
}
