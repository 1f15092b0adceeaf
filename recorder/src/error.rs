//! Why a recording could not be made. Each message names the cause and the fix.

use std::io;
use std::path::PathBuf;

use crate::ids::Pid;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "kernel.perf_event_paranoid is {0}, which forbids all profiling by ordinary users; \
         run `sudo sysctl kernel.perf_event_paranoid=2`, or with 1 to see the kernel's stacks too \
         (on the host, if this is a container)"
    )]
    Paranoid(i64),
    #[error(
        "a seccomp filter blocks perf_event_open, as it does by default in containers; start the container \
         with `--cap-add PERFMON` or `--security-opt seccomp=unconfined`{}",
        if *paranoid > 2 { ", and run `sudo sysctl kernel.perf_event_paranoid=2` on its host" } else { "" }
    )]
    Seccomp { paranoid: i64 },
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
    #[error(
        "this machine cannot sample {0}, as its processor shows no such counter; most virtual machines hide them. \
         Leave out --event, or choose page-faults"
    )]
    NoSuchEvent(&'static str),
    #[error("too many open files: each thread attached to takes a few on every CPU; raise `ulimit -Hn`")]
    Descriptors,
    #[error("there is no process {0}; check --pid")]
    NoSuchProcess(Pid),
    #[error("process {0} is another user's, or is not dumpable; attach as its owner or as root")]
    NotPermitted(Pid),
    #[error(
        "ptrace is forbidden here, and only it can show which programs the command starts; set \
         kernel.yama.ptrace_scope to 1 or 0, or start the container with `--cap-add SYS_PTRACE`"
    )]
    Ptrace,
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
}
