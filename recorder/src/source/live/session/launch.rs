//! Runs a command under a session's events.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use super::children::{Children, Reaped};
use super::event_loop::EventLoop;
use super::inheritance::Inheritance;
use super::signals::Received;
use crate::error::Error;
use crate::ids::Pid;
use crate::record::Body;
use crate::runtimes;
use crate::source::live::options::Options;

/// How one run of a command ended.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Outcome {
    /// As a shell reports it: 128 + N for signal N.
    pub exit_status: u8,
    /// The signal with which someone asked the recorder to stop, if one came.
    pub interrupted_by: Option<i32>,
    /// The user and system time that the kernel charged to the command and the children that it waited for.
    pub charged_ns: u64,
}

pub(super) struct Launcher {
    children: Children,
    jit: bool,
}

impl Launcher {
    pub fn new(options: &Options) -> Result<Self, Error> {
        Ok(Self { children: Children::new(options.wait_children)?, jit: options.jit })
    }

    pub fn run(
        &mut self,
        event_loop: &mut EventLoop,
        words: &[OsString],
        streams: Option<[Stdio; 3]>,
    ) -> Result<Outcome, Error> {
        let mut command = self.prepare(words, streams)?;
        event_loop.start_run();
        event_loop.pipeline().tell(Body::RunStarted { launches: true });
        let missed = event_loop.signals().received().map(Received::missed_by_command).collect();
        let pid = Pid(command.spawn().map_err(|cause| spawn_error(&command, cause))?.id());
        log::info!("started {} as process {pid}", command.get_program().display());
        drop(command);
        let outcome = self.wait_for(event_loop, pid, missed)?;
        // The kernel's charge includes the pauses, so it is no check on a run that had one.
        let charged_ns = (!event_loop.timetable().has_paused()).then_some(outcome.charged_ns);
        event_loop.pipeline().tell(Body::RunEnded {
            pid,
            exit_status: outcome.exit_status.into(),
            charged_ns,
        });
        log::info!(
            "process {pid} ended with status {}; the kernel charged {:.1} ms of CPU time",
            outcome.exit_status,
            outcome.charged_ns as f64 / 1e6
        );
        Ok(outcome)
    }

    fn prepare(&self, words: &[OsString], streams: Option<[Stdio; 3]>) -> Result<Command, Error> {
        let (program, arguments) = words.split_first().ok_or_else(|| Error::NotFound("".into()))?;
        let mut command = Command::new(program);
        command.args(arguments);
        if self.jit {
            command.envs(runtimes::jit_environment(|name| std::env::var_os(name)));
            for (name, value) in command.get_envs() {
                log::info!("--jit sets {}={}", name.display(), value.unwrap_or_default().display());
            }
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

    /// `missed` are the signals from before the command began.
    fn wait_for(
        &mut self,
        event_loop: &mut EventLoop,
        command: Pid,
        mut missed: Vec<Received>,
    ) -> Result<Outcome, Error> {
        let (mut reaped, mut interrupted_by) = (Reaped::default(), None);
        loop {
            for received in missed.drain(..).chain(event_loop.signals().received()) {
                if received.asks_to_end() && !received.was_ignored() {
                    interrupted_by = Some(received.signal as i32);
                }
                if reaped.status.is_none() {
                    received.pass_on(command);
                } else {
                    self.children.orphans().for_each(|orphan| received.pass_on(orphan));
                }
            }
            self.children.reap(command, &mut reaped).map_err(Error::system("wait for the command"))?;
            match reaped.status {
                Some(status) if interrupted_by.is_some() || !self.children.must_wait_for_orphans() => {
                    let exit_status =
                        status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8;
                    return Ok(Outcome { exit_status, interrupted_by, charged_ns: reaped.charged_ns });
                }
                _ => event_loop.wait(None),
            }
        }
    }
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
