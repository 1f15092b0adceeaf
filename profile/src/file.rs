//! Files that are written whole or not at all.

use std::fs::{self, File, FileType};
use std::io::{self, BufWriter, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

const BUFFER_SIZE: usize = 64 << 10;

/// What a path leads to.
enum Destination {
    /// A file that the shell has already opened as the user wants it.
    Descriptor,
    /// A device or a pipe.
    Stream(FileType),
    /// A regular file or the place for one, after all links.
    File(PathBuf),
}

/// Writes to `path` as a user means it: through a link, or into a device or a pipe.
/// A regular file is left as it was unless all goes well, and a program is never replaced.
pub fn write(path: &Path, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    match destination(path)? {
        Destination::Descriptor => fill(&File::options().append(true).open(path)?, contents),
        Destination::Stream(_) => fill(&File::create(path)?, contents),
        Destination::File(target) => replace(&target, contents),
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
    match destination(path)? {
        Destination::Descriptor => Ok(()),
        // Opening a pipe would wait for its reader, and closing it would end the reader.
        Destination::Stream(kind) if is_pipe(kind) => Ok(()),
        Destination::Stream(_) => File::options().write(true).open(path).map(drop),
        Destination::File(target) => draft_for(&target).map(drop),
    }
}

#[cfg(unix)]
fn is_pipe(kind: FileType) -> bool {
    kind.is_fifo()
}

#[cfg(not(unix))]
fn is_pipe(_: FileType) -> bool {
    false
}

fn destination(path: &Path) -> io::Result<Destination> {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        found if is_descriptor(path) => found.map(|_| Destination::Descriptor),
        Ok(found) if !found.is_file() => Ok(Destination::Stream(found.file_type())),
        Ok(_) if is_program(path) => Err(io::Error::other("it is a program or a library")),
        Ok(_) => fs::canonicalize(path).map(Destination::File),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            Err(io::ErrorKind::IsADirectory.into())
        }
        // A loop of links is another error than `NotFound`, so this ends.
        Err(_) => match fs::read_link(path) {
            Ok(target) => destination(&folder_of(path).join(target)),
            Err(_) => Ok(Destination::File(path.into())),
        },
    }
}

/// Goes by the contents, since some file systems call every file executable.
fn is_program(path: &Path) -> bool {
    let mut start = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && (start == *b"\x7fELF" || start.starts_with(b"#!"))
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
    builder.prefix(".forkprof-");
    #[cfg(unix)]
    builder.permissions(fs::Permissions::from_mode(0o666));
    // The library's message would name the draft, which the user has never heard of.
    builder.tempfile_in(folder_of(path)).map_err(|error| error.kind().into())
}

fn fill(file: &File, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_SIZE, file);
    contents(&mut out).and_then(|()| out.flush())
}
