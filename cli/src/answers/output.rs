//! Standard output, and files that are written whole or not at all.

use std::fmt::Display;
use std::fs;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::anyhow;
use forkprof_profile::file::{self, folder_of};
use forkprof_reporter::Terminal;
use serde::Serialize;

use crate::failure::Failure;

pub fn terminal() -> Terminal {
    terminal_of(io::stdout())
}

pub fn terminal_of(stream: impl AsFd + IsTerminal) -> Terminal {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let measured = || terminal_size::terminal_size_of(&stream).map(|(width, _)| usize::from(width.0));
    let stated = variable("COLUMNS").and_then(|columns| columns.parse().ok()).filter(|&columns| columns > 0);
    Terminal {
        width: stated.or_else(measured).or(stream.is_terminal().then_some(80)),
        colour: stream.is_terminal()
            && variable("NO_COLOR").is_none()
            && variable("TERM").as_deref() != Some("dumb"),
    }
}

/// A reader that has seen enough, as `head` has, is no error.
pub fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::bad_input(anyhow!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print(text: &str) -> Result<(), Failure> {
    print_with(|out| out.write_all(text.as_bytes()))
}

pub fn print_json(value: &impl Serialize) -> Result<(), Failure> {
    print_with(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

/// Refuses an output that is one of the inputs, or that has no folder to go in.
pub fn check_target<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<(), Failure> {
    let identity = |path: &Path| {
        fs::metadata(path).ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()))
    };
    let problem = match identity(path) {
        _ if path.is_dir() => "it is a folder",
        _ if !folder_of(path).is_dir() => "its folder does not exist",
        Some(target) if inputs.into_iter().any(|input| identity(input) == Some(target)) => {
            "it is a profile that is being read; choose another name"
        }
        _ => return file::check(path).map_err(|error| cannot_write(path, error)),
    };
    Err(cannot_write(path, problem))
}

pub fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    file::write(path, write).map_err(|error| cannot_write(path, error))
}

fn cannot_write(path: &Path, problem: impl Display) -> Failure {
    Failure::bad_input(anyhow!("cannot write {}: {problem}", path.display()))
}
