//! Keeps an output from replacing a file that the command needs.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use forkprof_profile::{file, firefox};
use forkprof_reporter::plain;

use crate::failure::Failure;

/// What can stand around a file's name in an argument such as `--input=data`, or a line for `sh -c`.
const SEPARATORS: &[u8] = b" \t\n=,:@;&|<>()'\"";

/// Refuses an output that `command` names, by any path or link. An earlier profile may be replaced all the
/// same, or a command such as `wc *` could be recorded only once.
pub fn check_not_named(output: &Path, command: &[OsString]) -> Result<(), Failure> {
    check(output, "the command names it", |is_output| {
        let program = command.first().into_iter().flat_map(|program| places_of(program));
        let mut program =
            program.filter(|path| fs::metadata(path).is_ok_and(|file| file.mode() & 0o111 != 0));
        program.any(|path| is_output(&path))
            || command.iter().skip(1).flat_map(|word| names_in(word)).any(is_output)
    })
}

/// Refuses an output that is our standard input, which the command inherits.
pub fn check_not_stdin(output: &Path) -> Result<(), Failure> {
    check(output, "it is the command's standard input", |is_output| is_output(Path::new("/dev/stdin")))
}

fn check(
    output: &Path,
    reason: &str,
    is_needed: impl FnOnce(&dyn Fn(&Path) -> bool) -> bool,
) -> Result<(), Failure> {
    let has_contents = |file: &Metadata| file.is_file() && file.len() > 0;
    let Some(target) = fs::metadata(output).ok().filter(has_contents) else { return Ok(()) };
    let is_output = |path: &Path| {
        fs::metadata(path).is_ok_and(|file| (file.dev(), file.ino()) == (target.dev(), target.ino()))
    };
    if file::is_descriptor(output) || !is_needed(&is_output) || firefox::read(output).is_ok() {
        return Ok(());
    }
    let output = output.to_string_lossy();
    Err(Failure::bad_input(anyhow!("will not replace {}: {reason}; choose another output", plain(&output))))
}

/// Where `exec` looks for a program.
fn places_of(program: &OsStr) -> Vec<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return vec![program.into()];
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).map(|folder| folder.join(program)).collect()
}

/// The argument itself, and each part of it that could be a file's name.
fn names_in(argument: &OsStr) -> impl Iterator<Item = &Path> {
    let parts = argument.as_bytes().split(|byte| SEPARATORS.contains(byte)).map(OsStr::from_bytes);
    parts.filter(move |&part| part != argument).chain([argument]).map(Path::new)
}
