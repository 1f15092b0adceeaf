//! Holds back the signals that would end the recorder, so that they can be passed on to the command.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, getpgid, getpgrp, getpid, getsid};

use super::inheritance::Inheritance;
use crate::error::Error;
use crate::ids::Pid;

const ENDING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
const OTHERS: [Signal; 4] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGALRM, Signal::SIGCHLD];

/// While this lives, no ordinary signal ends the process. Make it before any other thread.
pub struct Signals {
    fd: SignalFd,
    held: SigSet,
}

#[derive(Clone, Copy)]
pub(super) struct Received {
    pub signal: Signal,
    from_terminal: bool,
}

impl Signals {
    pub fn hold() -> Result<Self, Error> {
        Inheritance::original();
        let held = SigSet::from_iter(ENDING.into_iter().chain(OTHERS));
        // SAFETY: neither disposition runs any code.
        unsafe {
            // An ignored SIGCHLD would cost us the command's status, and SIGXFSZ must become a write error.
            signal(Signal::SIGCHLD, SigHandler::SigDfl).and(signal(Signal::SIGXFSZ, SigHandler::SigIgn))
        }
        .and_then(|_| held.thread_block())
        .and_then(|()| SignalFd::with_flags(&held, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK))
        .map(|fd| Self { fd, held })
        .map_err(Error::system("take over signals"))
    }

    /// Does `work`. Once that has taken `patience`, a new signal ends the process as usual.
    pub fn hold_for<T>(self, patience: Duration, work: impl FnOnce() -> T) -> T {
        let (working, done) = crossbeam_channel::bounded::<()>(0);
        std::thread::scope(|scope| {
            let _dropped_when_done = working;
            // Without the thread, they are held to the end.
            let _ = std::thread::Builder::new().name("signals".into()).spawn_scoped(scope, || {
                if done.recv_timeout(patience).is_err_and(|error| error.is_timeout()) {
                    self.release();
                    let _ = done.recv();
                }
            });
            work()
        })
    }

    /// Lets signals reach the calling thread.
    fn release(&self) {
        // Those that came after the command's end asked for what has now happened anyway.
        self.received().for_each(drop);
        let _ = self.held.thread_unblock();
    }

    /// The signals that have come since the last call, other than SIGCHLD.
    pub(super) fn received(&self) -> impl Iterator<Item = Received> {
        let received = std::iter::from_fn(|| self.fd.read_signal().ok()?).filter_map(|info| {
            let signal = Signal::try_from(info.ssi_signo as i32).ok()?;
            Some(Received {
                signal,
                from_terminal: info.ssi_code == libc::SI_KERNEL && ENDING.contains(&signal),
            })
        });
        received.filter(|received| received.signal != Signal::SIGCHLD)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.release();
    }
}

impl Received {
    pub fn asks_to_end(self) -> bool {
        ENDING.contains(&self.signal)
    }

    /// Under `nohup`, or in the background of a script, the signal means nothing.
    pub fn was_ignored(self) -> bool {
        Inheritance::original().ignores(self.signal as i32)
    }

    /// One that came before the command began, so that not even a terminal has sent it there.
    pub fn missed_by_command(self) -> Self {
        Self { from_terminal: false, ..self }
    }

    pub fn pass_on(self, child: Pid) {
        let child = unistd::Pid::from_raw(child.0 as i32);
        // A terminal signals the whole process group, except that its hangup goes to the session's leader alone.
        let only_we_got_it = self.signal == Signal::SIGHUP && getsid(None) == Ok(getpid());
        if !self.from_terminal || only_we_got_it || getpgid(Some(child)) != Ok(getpgrp()) {
            let _ = nix::sys::signal::kill(child, self.signal);
        }
    }
}
