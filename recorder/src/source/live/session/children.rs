//! The recorder's children: the command, and the orphans that come to us.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use forkprof_profile::model::ResourceUsage;
use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::time::{TimeVal, TimeValLike};
use nix::sys::wait::{Id, WaitPidFlag, waitid};

use crate::error::Error;
use crate::ids::Pid;
use crate::kernel::procfs;

pub(super) struct Children {
    waits_for_orphans: bool,
    /// Those that this process had before it became the recorder, such as the `tee` of `2> >(tee log)`.
    inherited: Vec<Pid>,
    /// Only `/proc` shows this child; no wait here does.
    witness: Pid,
}

/// What has happened to them during one run.
#[derive(Default)]
pub(super) struct Reaped {
    /// The command's, once it has ended.
    pub status: Option<ExitStatus>,
    /// The signal with which the command has stopped, until the caller takes it.
    pub stopped_by: Option<Signal>,
    pub usage: ResourceUsage,
}

/// A child that has ended or stopped.
struct Change {
    pid: Pid,
    status: ExitStatus,
    /// With that of the children that it waited for.
    usage: ResourceUsage,
}

impl Children {
    pub fn new(waits_for_orphans: bool, witness: Pid) -> Result<Self, Error> {
        if waits_for_orphans {
            nix::sys::prctl::set_child_subreaper(true)
                .map_err(Error::system("adopt the command's orphans"))?;
        }
        let inherited = if has_children() { own_children() } else { Vec::new() };
        Ok(Self { waits_for_orphans, inherited, witness })
    }

    /// Takes every child that has ended or stopped. As a container's first process, we get orphans without asking.
    pub fn reap(&mut self, command: Pid, reaped: &mut Reaped) -> Result<(), Errno> {
        loop {
            let Change { pid, status, usage } = match next_change() {
                Ok(Some(change)) => change,
                Ok(None) => return Ok(()),
                Err(Errno::ECHILD) if reaped.status.is_some() => return Ok(()),
                Err(errno) => return Err(errno),
            };
            let is_command = pid == command && reaped.status.is_none();
            if let Some(signal) = status.stopped_signal() {
                if is_command {
                    reaped.stopped_by = job_control_signal(signal);
                }
            } else if self.inherited.contains(&pid) {
                self.inherited.retain(|&old| old != pid);
            } else {
                reaped.usage.add(usage);
                if is_command {
                    (reaped.status, reaped.stopped_by) = (Some(status), None);
                }
            }
        }
    }

    pub fn must_wait_for_orphans(&self) -> bool {
        self.waits_for_orphans
            && has_children()
            && (self.inherited.is_empty() || self.orphans().next().is_some())
    }

    pub fn orphans(&self) -> impl Iterator<Item = Pid> {
        own_children().into_iter().filter(|pid| !self.inherited.contains(pid) && *pid != self.witness)
    }
}

/// A command that asks to be traced stops with other signals too.
fn job_control_signal(signal: i32) -> Option<Signal> {
    let signal = Signal::try_from(signal).ok()?;
    matches!(signal, Signal::SIGSTOP | Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU).then_some(signal)
}

fn has_children() -> bool {
    waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT) != Err(Errno::ECHILD)
}

fn own_children() -> Vec<Pid> {
    procfs::children().remove(&Pid(std::process::id())).unwrap_or_default()
}

/// nix has no `wait4`.
fn next_change() -> Result<Option<Change>, Errno> {
    // SAFETY: `rusage` is only numbers.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: the kernel writes one `int` and one `rusage`, to live ones.
    let pid =
        Errno::result(unsafe { libc::wait4(-1, &mut status, libc::WNOHANG | libc::WUNTRACED, &mut usage) })?;
    let usage = ResourceUsage {
        user_us: TimeVal::from(usage.ru_utime).num_microseconds() as u64,
        system_us: TimeVal::from(usage.ru_stime).num_microseconds() as u64,
        minor_faults: usage.ru_minflt as u64,
        major_faults: usage.ru_majflt as u64,
        peak_resident_kib: usage.ru_maxrss as u64,
        peak_is_upper_bound: false,
    };
    Ok((pid != 0).then(|| Change { pid: Pid(pid as u32), status: ExitStatus::from_raw(status), usage }))
}
