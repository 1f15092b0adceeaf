//! Finds the file that holds a stripped image's symbols and DWARF.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Elf, Image};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";
const CHUNK: u64 = 256 << 10;

/// What `.gnu_debuglink` says of the debug file.
struct DebugLink {
    name: PathBuf,
    checksum: u32,
}

impl DebugLink {
    fn of(image: &Image) -> Option<Self> {
        let data = image.section_data(".gnu_debuglink")?;
        let length = memchr::memchr(0, &data)?;
        let checksum = u32::from_le_bytes(*data.get((length + 1).next_multiple_of(4)..)?.first_chunk()?);
        Some(Self { name: Path::new(OsStr::from_bytes(&data[..length])).file_name()?.into(), checksum })
    }
}

pub(super) fn find(image: &Image, symbol_dirs: &[PathBuf]) -> Option<Image> {
    let elf = image.elf()?;
    let link = DebugLink::of(image);
    let mut paths = Vec::new();
    if let Some(link) = &link {
        paths.extend(symbol_dirs.iter().map(|folder| folder.join(&link.name)));
        if let Some(folder) = image.path().parent() {
            let mirror = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
            paths.extend([folder, &folder.join(".debug"), &mirror].map(|folder| folder.join(&link.name)));
        }
    }
    for folder in symbol_dirs {
        paths.push(folder.join(image.file_name()));
        let mut with_suffix = folder.join(image.file_name()).into_os_string();
        with_suffix.push(".debug");
        paths.push(with_suffix.into());
    }
    paths.extend(build_id_paths(&elf.build_id, symbol_dirs));

    let mut with_symbols_only = None;
    for candidate in paths.iter().filter_map(|path| Image::open(path).ok()) {
        let has = |name| candidate.elf().is_some_and(|elf| elf.section(name).is_some());
        let has_dwarf = has(".debug_info") || has(".debug_frame");
        let is_useful = has_dwarf || has(".symtab") && with_symbols_only.is_none();
        let is_itself = candidate.contents().stamp() == image.contents().stamp();
        if is_useful && !is_itself && matches(image, link.as_ref(), &candidate) {
            if has_dwarf {
                return Some(candidate);
            }
            with_symbols_only = Some(candidate);
        }
    }
    with_symbols_only
}

/// Where a debug file with this build id may be, in `symbol_dirs` and in the system's folder.
pub fn build_id_paths(build_id: &[u8], symbol_dirs: &[PathBuf]) -> Vec<PathBuf> {
    let hex: String = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
    let Some((head, tail)) = hex.split_at_checked(2) else { return Vec::new() };
    let standard = format!(".build-id/{head}/{tail}.debug");
    let layouts = [standard.clone(), format!("{head}/{tail}.debug"), format!("{hex}/debuginfo")];
    let given = symbol_dirs.iter().flat_map(|folder| layouts.iter().map(|layout| folder.join(layout)));
    given.chain([Path::new(SYSTEM_FOLDER).join(standard)]).collect()
}

fn matches(image: &Image, link: Option<&DebugLink>, candidate: &Image) -> bool {
    let (Some(ours), Some(theirs)) = (image.elf(), candidate.elf()) else { return false };
    if !ours.build_id.is_empty() && !theirs.build_id.is_empty() {
        return ours.is_same_build(theirs);
    }
    match link {
        Some(link) if checksum(candidate, 0, candidate.size()) == Some(link.checksum) => true,
        _ => has_same_code(image, candidate),
    }
}

impl Elf {
    /// A build system can give two programs one build id, so their code must also lie at the same addresses.
    pub fn is_same_build(&self, other: &Self) -> bool {
        let code = |elf: &Self| -> Vec<_> {
            elf.sections.iter().filter(|section| section.is_code()).map(|code| code.addresses()).collect()
        };
        self.build_id == other.build_id && (self.sections.is_empty() || code(self) == code(other))
    }
}

/// Recognises an unstripped copy of a file that has no build id.
fn has_same_code(image: &Image, candidate: &Image) -> bool {
    let code = |image: &Image| -> Option<Vec<_>> {
        let sections = image.elf()?.sections.iter().filter(|section| section.is_code());
        sections
            .map(|section| {
                let is_stored = section.kind != object::elf::SHT_NOBITS;
                Some((
                    section.addresses(),
                    is_stored.then(|| checksum(image, section.offset, section.size))??,
                ))
            })
            .collect()
    };
    code(candidate).is_some_and(|theirs| !theirs.is_empty() && code(image) == Some(theirs))
}

fn checksum(image: &Image, offset: u64, length: u64) -> Option<u32> {
    let end = offset.checked_add(length)?;
    let mut hasher = crc32fast::Hasher::new();
    for start in (offset..end).step_by(CHUNK as usize) {
        hasher.update(&image.read(start, (end - start).min(CHUNK))?);
    }
    Some(hasher.finalize())
}
