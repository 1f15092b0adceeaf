//! Traces the kernel's refusal of a perf event to its cause.

use nix::errno::Errno;

use super::{machine, procfs};
use crate::error::Error;
use crate::ids::Pid;

/// Explains why `perf_event_open` refused an event on our own thread.
pub(crate) fn refusal(errno: Errno) -> Error {
    let seccomp = procfs::Status::of(Pid(std::process::id())).and_then(|status| status.number("Seccomp"));
    explain(errno, machine::perf_setting("paranoid"), seccomp == Some(2))
}

fn explain(errno: Errno, paranoid: Option<i64>, has_filter: bool) -> Error {
    let seccomp = Error::Seccomp { paranoid: paranoid.unwrap_or_default() };
    match (errno, paranoid) {
        (Errno::ENOSYS, None) => Error::NoPerfEvents,
        (Errno::EPERM | Errno::ENOSYS, _) if has_filter => seccomp,
        (Errno::EACCES | Errno::EPERM, Some(level @ 3..)) => Error::Paranoid(level),
        (Errno::EACCES, _) if has_filter => seccomp,
        (Errno::EACCES | Errno::EPERM, _) => Error::SecurityModule,
        (Errno::ENOSYS | Errno::ENOENT | Errno::ENODEV, _) => Error::NoPerfEvents,
        (Errno::EMFILE | Errno::ENFILE, _) => Error::Descriptors,
        _ => Error::System {
            action: "open a perf event (forkprof needs Linux 4.17 or later)",
            cause: errno.into(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_is_traced_to_its_cause() {
        assert!(matches!(explain(Errno::EACCES, Some(4), true), Error::Paranoid(4)));
        assert!(matches!(explain(Errno::EPERM, Some(4), true), Error::Seccomp { .. }));
        assert!(matches!(explain(Errno::EACCES, Some(2), false), Error::SecurityModule));
        assert!(matches!(explain(Errno::ENOSYS, None, true), Error::NoPerfEvents));
    }

    /// Debian's level 3 does not yield to CAP_PERFMON.
    #[test]
    fn above_level_2_the_advice_is_to_lower_it() {
        let advice = |errno, level, has_filter| explain(errno, Some(level), has_filter).to_string();
        assert!(
            advice(Errno::EACCES, 3, false).contains("sysctl")
                && !advice(Errno::EACCES, 3, false).contains("PERFMON")
        );
        assert!(
            advice(Errno::EPERM, 3, true).contains("sysctl")
                && !advice(Errno::EPERM, 2, true).contains("sysctl")
        );
    }
}
