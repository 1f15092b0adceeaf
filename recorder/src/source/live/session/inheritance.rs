//! What this process inherited, so that the command can inherit just the same.
//!
//! Rust's runtime ignores SIGPIPE and opens closed standard streams before `main`, and the recorder
//! blocks signals and raises a limit. So the original state is read earlier still, by a constructor.

use std::ptr;
use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

const SIGNALS: std::ops::RangeInclusive<libc::c_long> = 1..=64;
const SIGSET_SIZE: usize = 8;

/// The kernel's own `struct sigaction`. libc's wrapper refuses the signals that it reserves.
#[repr(C)]
#[derive(Default)]
struct Action {
    handler: usize,
    rest: [u64; 3],
}

pub(super) struct Inheritance {
    ignored: u64,
    blocked: u64,
    closed_streams: [bool; 3],
    open_files: Option<(u64, u64)>,
}

static ORIGINAL: OnceLock<Inheritance> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static READ_BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn read() {
        Inheritance::original();
    }
    read
};

impl Inheritance {
    pub fn original() -> &'static Self {
        ORIGINAL.get_or_init(Self::read)
    }

    fn read() -> Self {
        let (mut ignored, mut blocked, mut action) = (0, 0u64, Action::default());
        // SAFETY: each call only writes the current state, to a live value of the size that the kernel expects.
        let closed_streams = unsafe {
            for signal in SIGNALS {
                let result = libc::syscall(
                    libc::SYS_rt_sigaction,
                    signal,
                    ptr::null::<Action>(),
                    &raw mut action,
                    SIGSET_SIZE,
                );
                ignored |= u64::from(result == 0 && action.handler == libc::SIG_IGN) << (signal - 1);
            }
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_BLOCK,
                ptr::null::<u64>(),
                &raw mut blocked,
                SIGSET_SIZE,
            );
            [0, 1, 2].map(|fd| libc::fcntl(fd, libc::F_GETFD) < 0)
        };
        Self { ignored, blocked, closed_streams, open_files: getrlimit(Resource::RLIMIT_NOFILE).ok() }
    }

    /// Gives the recorder all the descriptors that it may have.
    pub fn raise_own_limits(&self) {
        if let Some((_, hard)) = self.open_files {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        }
    }

    /// Runs between fork and exec, so it makes only system calls.
    pub fn restore(&self, streams_too: bool) {
        if let Some((soft, hard)) = self.open_files {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, soft, hard);
        }
        extern "C" fn do_nothing(_signal: libc::c_int) {}
        // SAFETY: no handler that is set does anything, and no Rust code uses the streams after this.
        unsafe {
            for signal in SIGNALS {
                let handler =
                    if self.ignored >> (signal - 1) & 1 == 1 { libc::SIG_IGN } else { libc::SIG_DFL };
                let action = Action { handler, ..Action::default() };
                libc::syscall(
                    libc::SYS_rt_sigaction,
                    signal,
                    &raw const action,
                    ptr::null::<Action>(),
                    SIGSET_SIZE,
                );
            }
            // The recorder is waiting for the exec, and could not follow a stop before it. The exec resets these.
            for signal in [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
                if !self.ignores(signal) {
                    libc::signal(signal, do_nothing as *const () as libc::sighandler_t);
                }
            }
            for fd in (0..3).filter(|&fd| streams_too && self.closed_streams[fd as usize]) {
                libc::close(fd);
            }
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_SETMASK,
                &raw const self.blocked,
                ptr::null::<u64>(),
                SIGSET_SIZE,
            );
        }
    }

    pub fn ignores(&self, signal: i32) -> bool {
        self.ignored >> (signal - 1) & 1 == 1
    }
}
