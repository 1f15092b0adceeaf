//! Files that are written whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const BUFFER_SIZE: usize = 64 << 10;

/// Writes to `path` as a user means it: through a link, or into a device or a pipe.
/// A regular file is left as it was unless all goes well.
pub fn write(path: &Path, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    match fs::canonicalize(path) {
        _ if is_descriptor(path) => fill(&File::options().append(true).open(path)?, contents),
        Ok(target) if target.is_file() => replace(&target, contents),
        _ if fs::symlink_metadata(path).is_ok() => fill(&File::create(path)?, contents),
        _ => replace(path, contents),
    }
}

/// Puts a new file in the place of whatever is at `path`.
pub fn replace(path: &Path, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let draft = draft_for(path)?;
    // Whoever has made a profile private wants the next one so too.
    if let Some(earlier) = fs::symlink_metadata(path).ok().filter(|earlier| earlier.is_file()) {
        draft.as_file().set_permissions(earlier.permissions())?;
    }
    fill(draft.as_file(), contents)?;
    draft.persist(path).map(drop).map_err(|error| error.error)
}

/// Fails where [`write`] would fail at once.
pub fn check(path: &Path) -> io::Result<()> {
    match fs::canonicalize(path) {
        Ok(target) if target.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        _ if is_descriptor(path) => fs::metadata(path).map(drop),
        Ok(target) if target.is_file() => draft_for(&target).map(drop),
        _ if path.as_os_str().as_encoded_bytes().ends_with(b"/") => Err(io::ErrorKind::IsADirectory.into()),
        _ => match fs::symlink_metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => draft_for(path).map(drop),
            existing => existing.map(drop),
        },
    }
}

/// Whether `path` stands for a descriptor, whose file the shell has already opened as the user wants it.
pub fn is_descriptor(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|start| path.starts_with(start))
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn draft_for(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".forkprof-").permissions(Permissions::from_mode(0o666));
    // The library's message would name the draft, which the user has never heard of.
    builder.tempfile_in(folder_of(path)).map_err(|error| error.kind().into())
}

fn fill(file: &File, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_SIZE, file);
    contents(&mut out).and_then(|()| out.flush())
}
