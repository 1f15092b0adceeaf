//! Why a recording could not be made. Each message names the cause and the fix.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::ids::Pid;
use crate::{machine, procfs};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "kernel.perf_event_paranoid is {0}, which forbids all profiling by ordinary users; \
         run `sudo sysctl kernel.perf_event_paranoid=2`, or give forkprof CAP_PERFMON"
    )]
    Paranoid(i64),
    #[error(
        "a seccomp filter blocks perf_event_open, as it does by default in containers; start the container \
         with `--cap-add PERFMON` or `--security-opt seccomp=unconfined`"
    )]
    Seccomp,
    #[error(
        "a security module (SELinux, AppArmor or lockdown) denies perf_event_open; allow perf events in its policy"
    )]
    SecurityModule,
    #[error("this kernel or sandbox has no perf events (CONFIG_PERF_EVENTS); record on one that has")]
    NoPerfEvents,
    #[error(
        "there is too little locked memory for the kernel's rings; raise `ulimit -l` or \
         kernel.perf_event_mlock_kb, or end this user's other recordings"
    )]
    Memlock,
    #[error(
        "the kernel allows at most {cap} samples a second, not {rate}; lower --rate, or raise kernel.perf_event_max_sample_rate"
    )]
    RateCap { rate: u32, cap: i64 },
    #[error("too many open files: each thread attached to takes a few on every CPU; raise `ulimit -Hn`")]
    Descriptors,
    #[error("there is no process {0}; check --pid")]
    NoSuchProcess(Pid),
    #[error("process {0} is another user's, or is not dumpable; attach as its owner or as root")]
    NotPermitted(Pid),
    #[error("cannot use {what} for --control: {cause}")]
    Control { what: String, cause: io::Error },
    #[error("{}: command not found; check its name and PATH", .0.display())]
    NotFound(PathBuf),
    #[error("{} cannot be run: {cause}; check that it is a program with execute permission", program.display())]
    NotExecutable { program: PathBuf, cause: io::Error },
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
}

impl Error {
    /// For `map_err`.
    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action, cause: cause.into() }
    }

    /// Explains why `perf_event_open` refused an event on our own thread.
    pub(crate) fn refusal(errno: Errno) -> Self {
        let seccomp = procfs::Status::of(Pid(std::process::id())).and_then(|status| status.number("Seccomp"));
        Self::from_refusal(errno, machine::perf_setting("paranoid"), seccomp == Some(2))
    }

    fn from_refusal(errno: Errno, paranoid: Option<i64>, has_filter: bool) -> Self {
        match (errno, paranoid) {
            (Errno::ENOSYS, None) => Self::NoPerfEvents,
            (Errno::EPERM | Errno::ENOSYS, _) if has_filter => Self::Seccomp,
            (Errno::EACCES | Errno::EPERM, Some(level @ 3..)) => Self::Paranoid(level),
            (Errno::EACCES, _) if has_filter => Self::Seccomp,
            (Errno::EACCES | Errno::EPERM, _) => Self::SecurityModule,
            (Errno::ENOSYS | Errno::ENOENT | Errno::ENODEV, _) => Self::NoPerfEvents,
            (Errno::EMFILE | Errno::ENFILE, _) => Self::Descriptors,
            _ => Self::System {
                action: "open a perf event (forkprof needs Linux 4.17 or later)",
                cause: errno.into(),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_is_traced_to_its_cause() {
        assert!(matches!(Error::from_refusal(Errno::EACCES, Some(4), true), Error::Paranoid(4)));
        assert!(matches!(Error::from_refusal(Errno::EPERM, Some(4), true), Error::Seccomp));
        assert!(matches!(Error::from_refusal(Errno::EACCES, Some(2), false), Error::SecurityModule));
        assert!(matches!(Error::from_refusal(Errno::ENOSYS, None, true), Error::NoPerfEvents));
    }
}
