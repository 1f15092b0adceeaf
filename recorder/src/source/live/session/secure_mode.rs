//! Gives the command back what `setcap` on forkprof would take from it.
//!
//! A program with file capabilities starts in secure-execution mode. The loader removes variables such as
//! `LD_LIBRARY_PATH` and `TMPDIR`, and the kernel lowers the stack limit and clears the flags of `setarch`.
//! The command has none of our capabilities, so it can safely have what it would have had bare. The
//! recorder's own environment stays as the loader left it.

use std::ffi::OsString;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{getegid, geteuid, getgid, getppid, getuid};

use super::exec_strings::ExecStrings;

/// The kernel lowers any higher stack limit to this.
const STACK_CAP: u64 = 8 << 20;

pub(super) struct SecureMode {
    /// Those that the loader removed or changed, with their original values.
    pub variables: Vec<(OsString, OsString)>,
    has_parents_stack_limit: bool,
}

pub(crate) fn is_in_secure_mode() -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

impl SecureMode {
    /// Undoes what it can. Gives `None` if this process is not in that mode.
    pub fn undo() -> Option<Self> {
        if !is_in_secure_mode() {
            return None;
        }
        // Under setuid or setgid, the command does share our privilege.
        let is_safe = getuid() == geteuid() && getgid() == getegid();
        let current: Vec<_> = std::env::vars_os().collect();
        let mut variables =
            ExecStrings::find().filter(|_| is_safe).map(|strings| strings.environment()).unwrap_or_default();
        variables.retain(|variable| !current.contains(variable));
        for (name, _) in &variables {
            log::info!("the loader took {} from forkprof; the command gets it back", name.display());
        }
        Some(Self { variables, has_parents_stack_limit: is_safe && take_parents_stack_limit().is_some() })
    }

    /// Tells of what cannot be known, and so cannot be undone for certain.
    pub fn note(&self) -> String {
        let stack = if self.has_parents_stack_limit {
            "the stack limit of forkprof's parent"
        } else {
            "a stack limit of at most 8 MiB"
        };
        format!(
            "forkprof was started with file capabilities or setuid, so the command got {stack}, and no flags \
             from `setarch`; set either inside the command, or use `sudo sysctl kernel.perf_event_paranoid=1` \
             in place of setcap"
        )
    }
}

/// No trace of a lowered limit is left, but it was most likely inherited.
fn take_parents_stack_limit() -> Option<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_STACK).ok()?;
    let mut parents = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel writes one `rlimit`, to a live one. On failure it stays 0.
    unsafe { libc::prlimit(getppid().as_raw(), libc::RLIMIT_STACK, std::ptr::null(), &raw mut parents) };
    if soft != STACK_CAP || parents.rlim_cur <= STACK_CAP {
        return None;
    }
    setrlimit(Resource::RLIMIT_STACK, parents.rlim_cur, hard).ok()
}
