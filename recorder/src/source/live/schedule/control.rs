//! perf's protocol for switching sampling on and off from outside.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::error::Error;

/// perf writes the string's terminator too.
const ACKNOWLEDGEMENT: &[u8] = b"ack\n\0";
const MAX_COMMAND: usize = 64;

/// Where commands come from, and where they are acknowledged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Control {
    Fifos(PathBuf, Option<PathBuf>),
    Descriptors(RawFd, Option<RawFd>),
}

impl FromStr for Control {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const USAGE: &str = "expected fifo:CTL[,ACK] with paths, or fd:CTL[,ACK] with numbers";
        let (kind, ends) = text.split_once(':').ok_or(USAGE)?;
        let (commands, replies) =
            ends.split_once(',').map_or((ends, None), |(first, second)| (first, Some(second)));
        let number = |text: &str| text.parse().ok().filter(|&fd| fd >= 0).ok_or(USAGE);
        match kind {
            "fifo" if !commands.is_empty() => Ok(Self::Fifos(commands.into(), replies.map(Into::into))),
            "fd" => Ok(Self::Descriptors(number(commands)?, replies.map(number).transpose()?)),
            _ => Err(USAGE),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Command {
    Enable,
    Disable,
    Stop,
    Ping,
    Snapshot,
    ListEvents,
    Unknown(String),
}

/// An open [`Control`].
pub struct Channel {
    /// `None` once every writer has closed it.
    commands: Option<File>,
    replies: Option<File>,
    unfinished: Vec<u8>,
}

impl Control {
    /// Call this before opening anything else, which could take the number of a descriptor that was not passed.
    pub fn open(&self) -> Result<Channel, Error> {
        let (commands, replies) = match self {
            Self::Fifos(commands, replies) => {
                (open_fifo(commands)?, replies.as_deref().map(open_fifo).transpose()?)
            }
            Self::Descriptors(commands, replies) => {
                let replies = replies.map(|fd| duplicate(fd, *commands)).transpose()?;
                (duplicate(*commands, *commands)?, replies)
            }
        };
        Ok(Channel { commands: Some(commands), replies, unfinished: Vec::new() })
    }
}

/// Opened for writing too, so that it neither waits for the other side nor ends when that closes.
fn open_fifo(path: &Path) -> Result<File, Error> {
    let fifo = OpenOptions::new().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path);
    fifo.and_then(|fifo| {
        if fifo.metadata()?.file_type().is_fifo() { Ok(fifo) } else { Err(io::Error::other("not a FIFO")) }
    })
    .map_err(|cause| Error::Control {
        what: path.display().to_string(),
        cause: io::Error::other(format!("{cause}; make it with mkfifo")),
    })
}

/// The copy's number is above `above`, so that it cannot pass for that descriptor.
fn duplicate(fd: RawFd, above: RawFd) -> Result<File, Error> {
    use std::os::fd::FromRawFd;
    // SAFETY: the kernel checks the number, and what it gives back is a new descriptor that nothing else owns.
    nix::errno::Errno::result(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, above.saturating_add(1)) })
        // SAFETY: as above.
        .map(|copy| unsafe { File::from_raw_fd(copy) })
        .map_err(|_| Error::Control {
            what: format!("descriptor {fd}"),
            cause: io::Error::other("it is not open; open it in the shell that starts forkprof"),
        })
}

impl Channel {
    pub(crate) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.commands.as_ref().map(File::as_fd)
    }

    /// Reads once, so call it only when the descriptor is ready.
    pub(crate) fn read(&mut self) -> Vec<Command> {
        let mut bytes = [0; 256];
        let length = match self.commands.as_ref().map(|mut file| file.read(&mut bytes)) {
            Some(Ok(length @ 1..)) => length,
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => 0,
            _ => {
                self.commands = None;
                0
            }
        };
        self.unfinished.extend(&bytes[..length]);
        take_commands(&mut self.unfinished)
    }

    pub(crate) fn acknowledge(&self) {
        // A harness that reads no replies must not stop the recording.
        if let Some(mut file) = self.replies.as_ref()
            && poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1)
        {
            let _ = file.write(ACKNOWLEDGEMENT);
        }
    }
}

/// Like perf, takes a known command even with no line end after it.
fn take_commands(unfinished: &mut Vec<u8>) -> Vec<Command> {
    let text = String::from_utf8_lossy(&std::mem::take(unfinished)).into_owned();
    let mut commands = Vec::new();
    for line in text.split_inclusive(['\n', '\0']) {
        match line.trim_end_matches('\0').split_ascii_whitespace().next() {
            Some("enable") => commands.push(Command::Enable),
            Some("disable") => commands.push(Command::Disable),
            Some("stop") => commands.push(Command::Stop),
            Some("ping") => commands.push(Command::Ping),
            Some("snapshot") => commands.push(Command::Snapshot),
            Some("evlist") => commands.push(Command::ListEvents),
            Some(_) if !line.ends_with(['\n', '\0']) && line.len() < MAX_COMMAND => {
                unfinished.extend(line.bytes())
            }
            Some(other) => commands.push(Command::Unknown(other.to_owned())),
            None => {}
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_may_come_together_or_in_pieces() {
        let mut unfinished = b"enable\n\0ping\r\nsnap\ndis".to_vec();
        assert_eq!(
            take_commands(&mut unfinished),
            [Command::Enable, Command::Ping, Command::Unknown("snap".into())]
        );
        unfinished.extend(b"able");
        assert_eq!(take_commands(&mut unfinished), [Command::Disable]);
    }

    #[test]
    fn both_of_perfs_forms_are_read() {
        assert_eq!("fifo:a,b".parse(), Ok(Control::Fifos("a".into(), Some("b".into()))));
        assert_eq!("fd:7".parse(), Ok(Control::Descriptors(7, None)));
        assert!(
            ["fd:x", "fd:-1", "fifo:", "pipe:a", "a"].iter().all(|text| text.parse::<Control>().is_err())
        );
    }
}
