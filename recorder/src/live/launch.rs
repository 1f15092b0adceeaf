//! Runs a command under a session's events.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};

use nix::errno::Errno;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd;

use super::Session;
use super::inheritance::Inheritance;
use crate::error::Error;
use crate::ids::Pid;
use crate::record::Body;
use crate::{procfs, runtime};

/// How one run of a command ended.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Outcome {
    /// As a shell reports it: 128 + N for signal N.
    pub exit_status: u8,
    /// The signal with which someone asked the recorder to stop, if one came.
    pub interrupted_by: Option<i32>,
}

impl Session<'_> {
    /// Runs `command` to its end. It gets our own standard streams, unless `streams` gives others.
    pub fn run(&mut self, command: &[OsString], streams: Option<[Stdio; 3]>) -> Result<Outcome, Error> {
        self.start_timetable();
        let charged_before = charged_to_children();
        let mut command = self.prepare(command, streams)?;
        self.scout.tell(Body::RunStarted { launches: true });
        let pid = command.spawn().map_err(|cause| spawn_error(&command, cause))?.id();
        drop(command);
        let (status, interrupted_by) = self.wait_for(unistd::Pid::from_raw(pid as i32))?;
        let exit_status = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
        let charged_ns = (!self.timetable.has_paused).then(|| charged_to_children() - charged_before);
        self.scout.tell(Body::RunEnded { pid: Pid(pid), exit_status, charged_ns });
        Ok(Outcome { exit_status: exit_status as u8, interrupted_by })
    }

    fn prepare(&self, words: &[OsString], streams: Option<[Stdio; 3]>) -> Result<Command, Error> {
        let (program, arguments) = words.split_first().ok_or_else(|| Error::NotFound("".into()))?;
        let mut command = Command::new(program);
        command.args(arguments);
        if self.jit {
            command.envs(runtime::jit_environment(|name| std::env::var_os(name)));
        }
        let (original, inherits_streams) = (Inheritance::original(), streams.is_none());
        if let Some([stdin, stdout, stderr]) = streams {
            command.stdin(stdin).stdout(stdout).stderr(stderr);
        }
        // SAFETY: `restore` neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(move || {
                original.restore(inherits_streams);
                Ok(())
            })
        };
        Ok(command)
    }

    fn wait_for(&mut self, child: unistd::Pid) -> Result<(ExitStatus, Option<i32>), Error> {
        let (mut status, mut interrupted_by) = (None, None);
        loop {
            for received in self.signals.received() {
                if received.asks_to_end() && !received.was_ignored() {
                    interrupted_by = Some(received.signal as i32);
                }
                if status.is_none() {
                    received.pass_on(child);
                } else {
                    adopted_orphans().for_each(|orphan| received.pass_on(orphan));
                }
            }
            let has_children = loop {
                match reap(if self.waits_for_orphans { -1 } else { child.as_raw() }) {
                    Ok(Some((pid, ended))) => {
                        status = if pid == child.as_raw() { Some(ended) } else { status }
                    }
                    Ok(None) => break true,
                    Err(Errno::ECHILD) if status.is_some() => break false,
                    Err(errno) => return Err(Error::system("wait for the command")(errno)),
                }
            };
            match status {
                Some(status) if !has_children || interrupted_by.is_some() => {
                    return Ok((status, interrupted_by));
                }
                _ => self.wait(None),
            }
        }
    }
}

/// nix's `waitpid` cannot report a death by a real-time signal.
fn reap(which: i32) -> Result<Option<(i32, ExitStatus)>, Errno> {
    let mut status = 0;
    // SAFETY: the kernel writes one `int`, to a live one.
    let pid = Errno::result(unsafe { libc::waitpid(which, &mut status, libc::WNOHANG) })?;
    Ok((pid != 0).then(|| (pid, ExitStatus::from_raw(status))))
}

fn adopted_orphans() -> impl Iterator<Item = unistd::Pid> {
    let children = procfs::children().remove(&Pid(std::process::id())).unwrap_or_default();
    children.into_iter().map(|pid| unistd::Pid::from_raw(pid.0 as i32))
}

fn charged_to_children() -> u64 {
    getrusage(UsageWho::RUSAGE_CHILDREN)
        .map_or(0, |usage| (usage.user_time() + usage.system_time()).num_nanoseconds() as u64)
}

fn spawn_error(command: &Command, cause: io::Error) -> Error {
    let program = command.get_program().into();
    match cause.raw_os_error() {
        Some(libc::ENOENT) => Error::NotFound(program),
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => {
            Error::System { action: "start the command", cause }
        }
        _ => Error::NotExecutable { program, cause },
    }
}
