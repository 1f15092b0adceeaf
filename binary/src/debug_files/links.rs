//! The sections in which one file names another.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::image::Image;

/// What a binary's `.gnu_debuglink` says of its debug file.
pub(super) struct DebugLink {
    pub name: PathBuf,
    pub checksum: u32,
}

impl DebugLink {
    pub fn of(image: &Image) -> Option<Self> {
        let data = image.section_data(".gnu_debuglink")?;
        let length = memchr::memchr(0, &data)?;
        let checksum = u32::from_le_bytes(*data.get((length + 1).next_multiple_of(4)..)?.first_chunk()?);
        Some(Self { name: Path::new(OsStr::from_bytes(&data[..length])).file_name()?.into(), checksum })
    }
}

/// What a debug file says of the file into which `dwz` moved the entries that it shares with others.
pub(super) struct SharedLink {
    pub name: PathBuf,
    pub id: Vec<u8>,
}

impl SharedLink {
    pub fn of(file: &Image) -> Option<Self> {
        match file.section_data(".gnu_debugaltlink") {
            Some(link) => Self::parse(&link, 0),
            None => Self::in_debug_sup(file),
        }
    }

    /// The shared file has the id as its build id, or in a `.debug_sup` of its own.
    pub fn leads_to(&self, file: &Image) -> bool {
        file.elf().is_some_and(|elf| elf.build_id == self.id)
            || Self::in_debug_sup(file).is_some_and(|theirs| theirs.id == self.id)
    }

    /// DWARF 5's form of the link: a version, a flag, the name, and the id after its length.
    fn in_debug_sup(file: &Image) -> Option<Self> {
        Self::parse(file.section_data(".debug_sup")?.get(3..)?, 1)
    }

    /// A name and its NUL, `gap` bytes, and the id.
    fn parse(bytes: &[u8], gap: usize) -> Option<Self> {
        let nul = memchr::memchr(0, bytes)?;
        let id = bytes.get(nul + 1 + gap..).filter(|id| !id.is_empty())?;
        Some(Self { name: OsStr::from_bytes(&bytes[..nul]).into(), id: id.to_vec() })
    }
}
