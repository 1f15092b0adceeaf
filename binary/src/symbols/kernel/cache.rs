//! Keeps the core kernel's symbols in a file until the next boot, since the kernel is slow to list them.
//!
//! The file is a checksum, a count, six bytes for each symbol, and the names. It holds distances from the
//! first symbol, so it does not give away where the kernel is. The checksum covers the boot id too.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::table::{CORE, Entry, Table};

/// Changes with the layout.
const SALT: &[u8] = b"forkprof kernel symbols 1";
const MAX_SIZE: u64 = 64 << 20;

pub struct Cache {
    pub path: PathBuf,
    pub boot_id: String,
}

impl Cache {
    pub fn of_boot(boot_id: String) -> Option<Self> {
        let path = crate::cache::folder().join("forkprof/kernel-symbols");
        (path.is_absolute() && !boot_id.is_empty()).then_some(Self { path, boot_id })
    }

    pub fn load(&self, first_address: u64) -> Option<Table> {
        let size = fs::metadata(&self.path)
            .ok()
            .filter(|found| found.is_file() && is_ours(&self.path))?
            .len()
            .min(MAX_SIZE);
        let mut bytes = Vec::with_capacity(size as usize);
        File::open(&self.path).ok()?.take(size).read_to_end(&mut bytes).ok()?;
        let (checksum, rest) = bytes.split_first_chunk()?;
        let (count, rest) = rest.split_first_chunk().filter(|_| self.checksum(rest) == *checksum)?;
        let (records, names) = rest.split_at_checked(6 * u32::from_le_bytes(*count) as usize)?;
        let mut name_end = 0u32;
        let entry = |&[a, b, c, d, low, high]: &[u8; 6]| {
            let (name_start, name_length) = (name_end, u16::from_le_bytes([low, high]));
            name_end = name_end.saturating_add(name_length.into());
            let address = first_address.saturating_add(u32::from_le_bytes([a, b, c, d]).into());
            Entry { address, name_start, name_length, module: CORE }
        };
        let entries = records.as_chunks().0.iter().map(entry).collect();
        bytes.drain(..bytes.len() - names.len());
        Some(Table { entries, names: String::from_utf8(bytes).ok()?, modules: Vec::new() })
    }

    /// A failure only costs the next recording some time.
    pub fn store(&self, table: &Table) -> Option<()> {
        let folder = self.path.parent()?;
        // Under sudo, the home may still be another user's.
        folder
            .ancestors()
            .find(|folder| folder.exists())
            .filter(|folder| is_ours(folder) && folder.parent().is_some())?;
        let mut bytes = u32::try_from(table.entries.len()).ok()?.to_le_bytes().to_vec();
        for entry in &table.entries {
            bytes.extend(
                u32::try_from(entry.address.checked_sub(table.entries[0].address)?).ok()?.to_le_bytes(),
            );
            bytes.extend(entry.name_length.to_le_bytes());
        }
        bytes.extend(table.names.as_bytes());
        fs::create_dir_all(folder).ok()?;
        let mut draft = tempfile::NamedTempFile::new_in(folder).ok()?;
        draft.write_all(&self.checksum(&bytes)).and_then(|()| draft.write_all(&bytes)).ok()?;
        draft.persist(&self.path).ok().map(drop)
    }

    fn checksum(&self, contents: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new();
        [SALT, self.boot_id.as_bytes(), contents].into_iter().for_each(|part| hasher.update(part));
        hasher.finalize().to_le_bytes()
    }
}

fn is_ours(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.uid() == nix::unistd::geteuid().as_raw())
}
