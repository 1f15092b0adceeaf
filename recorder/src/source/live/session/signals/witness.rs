//! A child of the recorder that sleeps in its process group, and so gets only the signals that go to the group.
//!
//! The kernel signals a group's members newest first. So by the time that the recorder has such a signal,
//! the witness has it too. Being another process, it can also wake a recorder that has stopped.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd;

use super::received::Sent;
use crate::ids::Pid;
use crate::kernel::procfs;
use crate::source::live::session::exec_strings::ExecStrings;

/// Not the recorder's name: a signal from `pkill forkprof` that reached both would seem to be the group's.
const NAME: &std::ffi::CStr = c"signal-witness";
const WATCH_INTERVAL_MS: u8 = 20;
/// Only a witness that someone has stopped takes this long to answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// A request is one of these two, or else the pid of a process to watch.
const REPORT: i32 = -1;
const STOP_WATCHING: i32 = 0;
/// A report is a list of signals, and then this.
const END_OF_REPORT: Sent = Sent { signal: 0, code: 0, sender: 0, value: 0 };

pub(super) struct Witness {
    pid: unistd::Pid,
    socket: UnixStream,
}

impl Witness {
    /// Every signal must be blocked. In the child, `signals` reads the child's own.
    pub fn start(signals: &SignalFd) -> io::Result<Self> {
        let (socket, childs_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let (recorder, strings) = (unistd::getpid(), ExecStrings::find());
        // This is `fork` with no SIGCHLD at the end, which hides the child from the waits for the command.
        // SAFETY: the child neither allocates nor takes a lock, and never returns.
        match Errno::result(unsafe {
            libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize)
        })? {
            0 => {
                drop(socket);
                let _ = prctl::set_pdeathsig(Signal::SIGKILL);
                let _ = prctl::set_name(NAME);
                // `pidof` also goes by the link to the executable, which this hides from all but root.
                let _ = prctl::set_dumpable(false);
                if let Some(strings) = strings {
                    // SAFETY: this process has one thread, and never reads its arguments.
                    unsafe { strings.replace_arguments(NAME.to_bytes()) };
                }
                let _ = serve(&childs_end, signals, recorder);
                // SAFETY: it ends the process, and runs none of the recorder's clean-up.
                unsafe { libc::_exit(0) }
            }
            pid => Ok(Self { pid: unistd::Pid::from_raw(pid as i32), socket }),
        }
    }

    pub fn pid(&self) -> Pid {
        Pid(self.pid.as_raw() as u32)
    }

    /// The signals that it has got since the last report; none once it is gone.
    pub fn report(&self) -> Vec<Sent> {
        // A SIGSTOP for the group may be followed by a SIGCONT for the recorder alone.
        let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::__WALL;
        if waitid(Id::Pid(self.pid), flags).is_ok_and(|status| status.pid().is_some()) {
            let _ = kill(self.pid, Signal::SIGCONT);
        }
        self.request(REPORT);
        let mut report = Vec::new();
        loop {
            match read_sent(&self.socket) {
                Ok(END_OF_REPORT) => return report,
                Ok(sent) => report.push(sent),
                Err(error) => {
                    log::info!(
                        "cannot tell which signals went to the process group ({error}), so all are passed on"
                    );
                    // A late answer must not pass for the next one.
                    let _ = self.socket.shutdown(std::net::Shutdown::Both);
                    return report;
                }
            }
        }
    }

    /// Until the next request, it continues the recorder whenever `process` is not stopped.
    pub fn watch(&self, process: Pid) {
        if procfs::has_our_pids() {
            self.request(process.0 as i32);
        }
    }

    pub fn stop_watching(&self) {
        self.request(STOP_WATCHING);
    }

    fn request(&self, request: i32) {
        // `report` notices a witness that is gone.
        let _ = (&self.socket).write_all(&request.to_ne_bytes());
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = kill(self.pid, Signal::SIGKILL);
        let _ = waitpid(self.pid, Some(WaitPidFlag::__WALL));
    }
}

/// The child's whole life.
fn serve(mut socket: &UnixStream, signals: &SignalFd, recorder: unistd::Pid) -> io::Result<()> {
    loop {
        let mut request = [0; 4];
        socket.read_exact(&mut request)?;
        match i32::from_ne_bytes(request) {
            REPORT => {
                for sent in Sent::pending(signals).chain([END_OF_REPORT]) {
                    write_sent(socket, sent)?;
                }
            }
            STOP_WATCHING => {}
            process => {
                while poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], WATCH_INTERVAL_MS)? == 0 {
                    if has_gone_on(process).unwrap_or(false) {
                        kill(recorder, Signal::SIGCONT)?;
                    }
                }
            }
        }
    }
}

/// Whether a process that had stopped now runs, or has ended.
fn has_gone_on(process: i32) -> io::Result<bool> {
    let (mut path, mut stat) = (io::Cursor::new([0; 32]), [0; 128]);
    write!(path, "/proc/{process}/stat")?;
    let path = std::str::from_utf8(&path.get_ref()[..path.position() as usize]).unwrap_or_default();
    let length = File::open(path)?.read(&mut stat)?;
    let after_name = stat[..length].rsplit(|&byte| byte == b')').next().unwrap_or_default();
    Ok(!matches!(after_name, [b' ', b'T' | b't', ..]))
}

fn write_sent(mut socket: &UnixStream, sent: Sent) -> io::Result<()> {
    let fields = [sent.signal as u64, sent.code as u64, sent.sender.into(), sent.value];
    socket.write_all(fields.map(u64::to_ne_bytes).as_flattened())
}

fn read_sent(mut socket: &UnixStream) -> io::Result<Sent> {
    let mut fields = [[0; 8]; 4];
    socket.read_exact(fields.as_flattened_mut())?;
    let [signal, code, sender, value] = fields.map(u64::from_ne_bytes);
    Ok(Sent { signal: signal as i32, code: code as i32, sender: sender as u32, value })
}
