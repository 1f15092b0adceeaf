//! An executable file as it was when a process mapped it.

mod cfi;
mod contents;
mod debug_file;
mod dynamic;
mod elf;
mod go;
mod snapshot;
mod storage;

use std::ffi::OsStr;
use std::fmt;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use cfi::CallFrameInfo;
pub use cfi::Row;
pub use contents::Stamp;
pub use contents::{Contents, open_regular};
pub use debug_file::build_id_paths;
pub use dynamic::{Dynamic, Relocation};
pub use elf::build_id_in;
pub use elf::{Elf, Section, Segment};
pub use go::{GoCall, GoFrame, GoRole, GoTable};
pub use storage::{Compressed, Storage};

/// The path of the library that the kernel maps into every process.
pub const VDSO_NAME: &str = "[vdso]";

/// The bytes of one file, and what has been parsed from them. Each part is parsed once, on first use.
pub struct Image {
    path: PathBuf,
    contents: Contents,
    elf: OnceLock<Option<Elf>>,
    cfi: OnceLock<CallFrameInfo>,
    debug_file: OnceLock<Option<Arc<Image>>>,
    go_table: OnceLock<Option<Box<GoTable>>>,
}

impl Image {
    pub fn new(path: PathBuf, contents: Contents) -> Self {
        Self {
            path,
            contents,
            elf: OnceLock::new(),
            cfi: OnceLock::new(),
            debug_file: OnceLock::new(),
            go_table: OnceLock::new(),
        }
    }

    /// Opens the regular file that is at `path` now.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self::new(path.to_owned(), Contents::open(path)?))
    }

    pub fn from_bytes(path: impl Into<PathBuf>, bytes: Vec<u8>) -> Self {
        Self::new(path.into(), Contents::from_bytes(bytes))
    }

    /// As the process that mapped it saw it; the file there may since have changed.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file_name(&self) -> &OsStr {
        self.path.file_name().unwrap_or(OsStr::from_bytes(b"[unknown]"))
    }

    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    pub fn size(&self) -> u64 {
        self.contents.size()
    }

    /// `None` if the range is not in the file, or the file has been rewritten since it was opened.
    pub fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        self.contents.read(offset, length)
    }

    /// Reads at an address as the file states it.
    pub fn read_at_address(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.read(self.elf()?.offset_of(address)?, length)
    }

    /// `None` unless this is a 64-bit little-endian ELF file.
    pub fn elf(&self) -> Option<&Elf> {
        self.elf.get_or_init(|| Elf::parse(self)).as_ref()
    }

    /// The bytes of the named section, decompressed.
    pub fn section_data(&self, name: &str) -> Option<Vec<u8>> {
        self.elf()?.section(name)?.data(self)
    }

    /// The file's `.eh_frame`.
    pub fn cfi(&self) -> &CallFrameInfo {
        self.cfi.get_or_init(|| CallFrameInfo::eh_frame(self))
    }

    /// The local file that holds this one's symbols and DWARF. The first call's answer is kept.
    pub fn debug_file(&self, symbol_dirs: &[PathBuf]) -> Option<&Image> {
        self.shared_debug_file(symbol_dirs).map(Arc::as_ref)
    }

    /// The same file, for a caller that keeps it.
    pub fn shared_debug_file(&self, symbol_dirs: &[PathBuf]) -> Option<&Arc<Image>> {
        self.debug_file.get_or_init(|| debug_file::find(self, symbol_dirs).map(Arc::new)).as_ref()
    }

    /// `None` unless Go 1.18 or later built this file.
    pub fn go_table(&self) -> Option<&GoTable> {
        self.go_table.get_or_init(|| go::find_table(self).map(Box::new)).as_deref()
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(formatter)
    }
}

/// Bytes that framehop and our own lookups share.
#[derive(Clone, Default)]
pub struct SharedBytes(Arc<Vec<u8>>);

impl std::ops::Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
