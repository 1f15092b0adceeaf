//! Finds an ELF file that lies uncompressed within another file, from which a loader has mapped it.

use object::elf::ELFMAG;

use super::Image;

/// A member can be mapped only if it starts at a multiple of this.
const PAGE: u64 = 4096;
const LARGEST_PAGE: u64 = 64 << 10;
/// How far into a member its code may start, and how much is read at once in the search.
const MAX_HEADERS: u64 = 64 << 20;
const STEP: u64 = 256 << 10;
/// A larger member is not read, since it is kept in memory.
const MAX_SIZE: u64 = 256 << 20;

/// The member whose code is mapped from `offset` on, and where in the archive it starts.
pub fn member_at(archive: &Image, offset: u64) -> Option<(u64, Image)> {
    let mut end = offset.checked_add(PAGE)?.min(archive.size());
    while end > 0 && end + MAX_HEADERS > offset {
        let from = end.saturating_sub(STEP) & !(PAGE - 1);
        let bytes = archive.read(from, end - from)?;
        if let Some(page) = bytes.chunks(PAGE as usize).rposition(|page| page.starts_with(&ELFMAG)) {
            let start = from + page as u64 * PAGE;
            return Some((start, member(archive, start, offset.checked_sub(start)?)?));
        }
        end = from;
    }
    None
}

fn member(archive: &Image, start: u64, code_offset: u64) -> Option<Image> {
    const SECTION_HEADER_SIZE: u64 = 64;
    let rest = archive.size() - start;
    let path = format!("{}@{start:#x}", archive.path().display());
    let head = archive.read(start, rest.min(PAGE))?;
    let (table, count) = (head.get(0x28..)?.first_chunk()?, head.get(0x3c..)?.first_chunk()?);
    let table_end = u64::from_le_bytes(*table)
        .saturating_add(SECTION_HEADER_SIZE * u64::from(u16::from_le_bytes(*count)));
    let head = Image::from_bytes(&path, head);
    let elf = head.elf()?;
    elf.loads().find(|load| load.is_executable && load.offset.wrapping_sub(code_offset) < LARGEST_PAGE)?;
    let size = elf.loads().map(|load| load.offset.saturating_add(load.file_size)).fold(table_end, u64::max);
    let bytes = archive.read(start, Some(size.min(rest)).filter(|&size| size <= MAX_SIZE)?)?;
    Some(Image::from_bytes(path, bytes))
}
