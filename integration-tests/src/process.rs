//! A command that a test has started.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(180);

/// Has a process group of its own, which is killed when this is dropped.
pub struct Running {
    child: Child,
    outputs: [PathBuf; 2],
}

#[derive(Debug)]
pub struct Finished {
    /// As a shell reports it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

impl Running {
    /// Output goes to files that start with `stem`, so that a daemon cannot hold a pipe open.
    pub(crate) fn start(mut command: Command, stem: &Path) -> Self {
        let outputs = ["out", "err"].map(|extension| stem.with_extension(extension));
        let [stdout, stderr] = outputs.each_ref().map(|path| File::create(path).unwrap());
        command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).process_group(0);
        Self { child: command.spawn().unwrap(), outputs }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn is_alive(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn stderr(&self) -> String {
        text(&self.outputs[1])
    }

    pub fn finish(&mut self) -> Finished {
        wait_until("the command has ended", || !self.is_alive());
        let status = self.child.wait().unwrap();
        let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap();
        Finished { status, stdout: text(&self.outputs[0]), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}

fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}
