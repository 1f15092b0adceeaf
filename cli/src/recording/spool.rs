//! The spool beside a profile that is being recorded.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use forkprof_recorder::event::Event;
use forkprof_recorder::spool::SpoolWriter;

/// Events are a little old when they get here, and none may be a second old when it is written.
pub const FLUSH_INTERVAL: Duration = Duration::from_millis(300);

pub struct Spool {
    /// The first failure ends the spooling, and not the recording.
    writer: io::Result<SpoolWriter<File>>,
    last_flush: Option<Instant>,
}

/// Where a spool is.
pub struct SpoolFile {
    pub path: PathBuf,
    /// Where the spool that an earlier recording left has gone.
    pub leftover: Option<PathBuf>,
    /// Holds the lock that tells other recordings that it is in use.
    file: File,
}

pub fn path_for(output: &Path) -> PathBuf {
    let mut path = output.as_os_str().to_owned();
    path.push(".spool");
    path.into()
}

pub fn create(output: &Path) -> io::Result<(Spool, SpoolFile)> {
    let (mut path, mut leftover) = (path_for(output), None);
    let file = loop {
        // It holds command lines and kernel addresses.
        match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let numbered = free_numbered_name(output);
                if is_in_use(&path) {
                    path = numbered;
                } else {
                    fs::rename(&path, &numbered)?;
                    leftover = Some(numbered);
                }
            }
            opened => break opened?,
        }
    };
    // A file system without locks only loses the check above.
    let _ = file.try_lock();
    let place = SpoolFile { path, leftover, file };
    let writer = place.file.try_clone().and_then(SpoolWriter::new).inspect_err(|_| place.remove())?;
    Ok((Spool { writer: Ok(writer), last_flush: None }, place))
}

fn free_numbered_name(output: &Path) -> PathBuf {
    let numbered = (1u64..).map(|number| path_for(output).with_extension(format!("spool.{number}")));
    numbered.into_iter().find(|path| fs::symlink_metadata(path).is_err()).unwrap_or_default()
}

fn is_in_use(path: &Path) -> bool {
    path.is_file()
        && File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl Spool {
    pub fn append(&mut self, events: &[Event]) {
        let Ok(writer) = &mut self.writer else { return };
        let mut result = events.iter().try_for_each(|event| writer.append(event));
        if self.last_flush.is_none_or(|last| last.elapsed() >= FLUSH_INTERVAL) {
            self.last_flush = Some(Instant::now());
            result = result.and_then(|()| writer.flush());
        }
        if let Err(error) = result {
            self.writer = Err(error);
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.writer?.finish().map(drop)
    }
}

impl SpoolFile {
    /// The command may have removed it, as `git clean` does.
    pub fn exists(&self) -> bool {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        self.file
            .metadata()
            .map(identity)
            .is_ok_and(|ours| fs::symlink_metadata(&self.path).map(identity).ok() == Some(ours))
    }

    pub fn remove(&self) {
        if self.exists() {
            // One that stays is moved aside by the next recording.
            let _ = fs::remove_file(&self.path);
        }
    }
}
