//! Commands that start a program again, as the user's command did but with other arguments.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::Command;

use forkprof_recorder::live::Exec;

/// A command that starts the program as before, but with no arguments yet.
pub fn command(exec: &Exec) -> Command {
    let mut command = Command::new(&exec.path);
    command.arg0(exec.arguments.first().map_or(exec.path.as_os_str(), |name| name));
    command.current_dir(&exec.folder).env_clear().envs(exec.environment.iter().cloned());
    command
}

/// The program's own arguments, less each of these options and its value.
pub fn arguments_without<'a>(exec: &'a Exec, options: &[&str]) -> Vec<&'a OsString> {
    let (mut words, mut kept) = (exec.arguments.iter().skip(1), Vec::new());
    while let Some(word) = words.next() {
        let text = word.to_string_lossy();
        match text.split_once('=') {
            Some((option, _)) if options.contains(&option) => {}
            None if options.contains(&&*text) => drop(words.next()),
            _ => kept.push(word),
        }
    }
    kept
}

pub fn has_argument(exec: &Exec, is_wanted: impl Fn(&str) -> bool) -> bool {
    exec.arguments.iter().skip(1).any(|word| is_wanted(&word.to_string_lossy()))
}

/// Puts `first` before the value that the variable would have had, with the separator between them.
pub fn prepend(command: &mut Command, name: &str, first: &OsStr, separator: &str) {
    let old = command
        .get_envs()
        .find(|(own, _)| *own == name)
        .and_then(|(_, value)| value)
        .filter(|old| !old.is_empty());
    let value = [first].into_iter().chain(old).collect::<Vec<_>>().join(OsStr::new(separator));
    command.env(name, value);
}
