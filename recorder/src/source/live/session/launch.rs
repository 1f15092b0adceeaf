//! Runs a command under a session's events.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use forkprof_profile::model::ResourceUsage;

use super::children::{Children, Reaped};
use super::event_loop::EventLoop;
use super::inheritance::Inheritance;
use super::secure_mode::SecureMode;
use super::signals::{self, Interruption, Received, Signals};
use crate::error::Error;
use crate::ids::Pid;
use crate::kernel::procfs::Status;
use crate::record::Body;
use crate::runtimes;
use crate::source::live::options::Options;

/// Between its fork and its exec, the command holds our anonymous memory and at most this much of our code.
const CODE_BEFORE_EXEC_KIB: u64 = 2048;

/// How one run of a command ended.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Outcome {
    /// As a shell reports it: 128 + N for signal N.
    pub exit_status: u8,
    /// The signal that ended the command, if one did.
    pub killed_by: Option<i32>,
    /// The last signal with which someone asked the recorder to end, if one came.
    pub interrupted_by: Option<Interruption>,
    /// Of the command and the children that it waited for.
    pub usage: ResourceUsage,
}

impl Outcome {
    pub(super) fn new(
        status: ExitStatus,
        interrupted_by: Option<Interruption>,
        usage: ResourceUsage,
    ) -> Self {
        let exit_status = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8;
        Self { exit_status, killed_by: status.signal(), interrupted_by, usage }
    }
}

pub(super) struct Launcher {
    children: Children,
    jit: bool,
    secure_mode: Option<SecureMode>,
}

impl Launcher {
    pub fn new(options: &Options, signals: &Signals) -> Result<Self, Error> {
        Ok(Self {
            children: Children::new(options.wait_children, signals.witness())?,
            jit: options.jit,
            secure_mode: SecureMode::undo(),
        })
    }

    pub fn run(
        &mut self,
        event_loop: &mut EventLoop,
        mut command: Command,
        inherits_streams: bool,
    ) -> Result<Outcome, Error> {
        self.prepare(&mut command, inherits_streams);
        if let Some(secure_mode) = &self.secure_mode {
            event_loop.pipeline().tell(Body::Note(secure_mode.note()));
        }
        event_loop.start_run();
        event_loop.pipeline().tell(Body::RunStarted { launches: true });
        let counted_before_ns = event_loop.pipeline().perf_events().counted_ns();
        let before = event_loop.signals().received();
        let pid = Pid(command.spawn().map_err(|cause| spawn_error(&command, cause))?.id());
        log::info!("started {} as process {pid}", command.get_program().display());
        drop(command);
        let copied_kib =
            Status::of(Pid(std::process::id())).and_then(|own| own.number("RssAnon")).unwrap_or(0);
        let during = event_loop.signals().received();
        let early = before
            .into_iter()
            .map(Received::missed_by_command)
            .chain(during.into_iter().map(Received::came_during_exec));
        let outcome = self.wait_for(event_loop, pid, early.collect())?;
        if let Some(signal) = outcome.killed_by {
            event_loop
                .pipeline()
                .tell(Body::Note(format!("the command was killed by {}", signals::name(signal))));
        }
        let peak_is_upper_bound = outcome.usage.peak_resident_kib <= copied_kib + CODE_BEFORE_EXEC_KIB;
        event_loop.pipeline().tell(Body::Used(ResourceUsage { peak_is_upper_bound, ..outcome.usage }));
        let counted_ns = event_loop.pipeline().perf_events().counted_ns().zip(counted_before_ns);
        let charged_ns =
            counted_ns.map_or(outcome.usage.cpu_ns(), |(now, before)| now.saturating_sub(before));
        // The kernel's charge includes the pauses, so it is no check on a run that had one.
        let charged_ns = (!event_loop.timetable().has_paused()).then_some(charged_ns);
        event_loop.pipeline().tell(Body::RunEnded {
            pid,
            exit_status: outcome.exit_status.into(),
            charged_ns,
        });
        log::info!(
            "process {pid} ended with status {}; the kernel charged {:.1} ms of CPU time",
            outcome.exit_status,
            outcome.usage.cpu_ns() as f64 / 1e6
        );
        Ok(outcome)
    }

    fn prepare(&self, command: &mut Command, inherits_streams: bool) {
        if self.jit {
            let current = |name: &str| match command.get_envs().find(|(own, _)| *own == name) {
                Some((_, value)) => value.map(Into::into),
                None => std::env::var_os(name),
            };
            for (name, value) in runtimes::jit_environment(crate::kernel::may_read_children(), current) {
                log::info!("--jit sets {name}={}", value.display());
                command.env(name, value);
            }
        }
        if let Some(secure_mode) = &self.secure_mode {
            command.envs(secure_mode.variables.iter().cloned());
        }
        let original = Inheritance::original();
        // SAFETY: `restore` neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(move || {
                original.restore(inherits_streams);
                Ok(())
            })
        };
    }

    /// `early` are the signals that came while the command was being started.
    fn wait_for(
        &mut self,
        event_loop: &mut EventLoop,
        command: Pid,
        early: Vec<Received>,
    ) -> Result<Outcome, Error> {
        let signals = event_loop.signals();
        let (mut reaped, mut interrupted_by, mut received) = (Reaped::default(), None, early);
        loop {
            for signal in received {
                if !signal.was_ignored() {
                    interrupted_by = Interruption::by(signal).or(interrupted_by);
                }
                match reaped.status {
                    None => signal.pass_on(command),
                    Some(_) => self.pass_on_to_orphans(signal, signals),
                }
            }
            self.children.reap(command, &mut reaped).map_err(Error::system("wait for the command"))?;
            if let Some(signal) = reaped.stopped_by.take() {
                signals.stop(signal, Some(command));
            }
            match reaped.status {
                Some(status) if interrupted_by.is_some() || !self.children.must_wait_for_orphans() => {
                    // The signal that killed the command may have reached us since we last looked.
                    let late = signals.received().into_iter().filter(|signal| !signal.was_ignored());
                    let interrupted_by = late.rev().find_map(Interruption::by).or(interrupted_by);
                    return Ok(Outcome::new(status, interrupted_by, reaped.usage));
                }
                _ => event_loop.wait(None),
            }
            received = signals.received();
        }
    }

    /// With the command gone, there is nobody whose stop we could follow, so we stop when we are asked to.
    fn pass_on_to_orphans(&self, signal: Received, signals: &Signals) {
        for orphan in self.children.orphans() {
            signal.pass_on(orphan);
        }
        if let Some(stop) = signal.asks_to_stop().filter(|_| !signal.was_ignored()) {
            signals.stop(stop, None);
        }
    }
}

pub(super) fn spawn_error(command: &Command, cause: io::Error) -> Error {
    let program = command.get_program().into();
    match cause.raw_os_error() {
        Some(libc::ENOENT) => Error::NotFound(program),
        Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => {
            Error::System { action: "start the command", cause }
        }
        _ => Error::NotExecutable { program, cause },
    }
}
