//! Runs a command with no input, keeps its output, and shows the end of that if it fails.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use anyhow::anyhow;
use forkprof_recorder::live::{Interruption, Outcome};
use forkprof_reporter::plain;

use crate::failure::{self, BAD_INPUT, Failure};

/// How much of the end of a command's output is searched for results, and how much is shown.
const READ_BYTES: u64 = 16 << 20;
const SHOWN_BYTES: usize = 16 << 10;

/// Why the runs ended early.
pub enum Stop {
    Interrupted(Interruption),
    Failure(Failure),
}

impl<E: Into<Failure>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failure(error.into())
    }
}

impl Stop {
    pub fn bad_input(message: String) -> Self {
        Failure::bad_input(anyhow!("{message}")).into()
    }

    /// Whatever has to be cleaned up must be gone by now, since this may end the process.
    pub fn into_outcome(self) -> failure::Outcome {
        match self {
            Self::Failure(failure) => Err(Failure { status: BAD_INPUT, ..failure }),
            Self::Interrupted(interruption) => {
                let status = 128 + interruption.signal as u8;
                Failure { status, error: anyhow!("interrupted; there is no verdict") }.report();
                interruption.die_if_typed();
                Ok(status)
            }
        }
    }
}

pub struct Capture(File);

impl Capture {
    pub fn of(command: &mut Command) -> Result<Self, Stop> {
        let file = tempfile::tempfile().map_err(cannot_keep)?;
        let stream = || file.try_clone().map_err(cannot_keep);
        command.stdin(Stdio::null()).stdout(stream()?).stderr(stream()?);
        Ok(Self(file))
    }

    pub fn size(&self) -> u64 {
        self.0.metadata().map_or(0, |metadata| metadata.len())
    }

    pub fn text_from(&self, start: u64) -> io::Result<String> {
        let end = self.size();
        let start = start.max(end.saturating_sub(READ_BYTES));
        let mut bytes = vec![0; end.saturating_sub(start) as usize];
        self.0.read_exact_at(&mut bytes, start)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Gives the output if the command has succeeded.
    pub fn finish(&self, outcome: Outcome, describe: impl FnOnce(u8) -> String) -> Result<String, Stop> {
        let output = self.text_from(0).map_err(cannot_keep)?;
        check(outcome, &output, describe).map(|()| output)
    }
}

fn cannot_keep(error: io::Error) -> Stop {
    Stop::bad_input(format!("cannot keep the command's output in a file: {error}; check TMPDIR"))
}

/// `describe` words a failure with the given status.
pub fn check(outcome: Outcome, output: &str, describe: impl FnOnce(u8) -> String) -> Result<(), Stop> {
    match (outcome.interrupted_by, outcome.exit_status) {
        (Some(interruption), _) => Err(Stop::Interrupted(interruption)),
        (None, 0) => Ok(()),
        (None, status) => Err(Stop::bad_input(format!("{}{}", plain(&describe(status)), end_of(output)))),
    }
}

/// The last lines as plain text, each after a newline.
pub fn end_of(output: &str) -> String {
    let start = output.len().saturating_sub(SHOWN_BYTES);
    let start = (start..output.len()).find(|&index| output.is_char_boundary(index)).unwrap_or(output.len());
    let mut shown = if start > 0 { format!("\n[{start} earlier bytes left out]") } else { String::new() };
    output[start..].replace('\t', "    ").lines().for_each(|line| shown.extend(["\n", &plain(line)]));
    shown
}

pub fn shell(line: &OsStr) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(line);
    command
}

/// The size of the environment shifts the stack, which can favour one side for as long as it stays the same.
pub fn vary_environment(command: &mut Command) {
    command.env("FORKPROF_PADDING", "x".repeat(fastrand::usize(..4096)));
}
