//! Tells whether a debug file was made from the same build as a binary.

use super::links::DebugLink;
use crate::image::{Elf, Image};

const CHUNK: u64 = 256 << 10;

/// Goes by the build ids where both files have one, and otherwise by the link's checksum or by the code.
pub(super) fn is_debug_file_of(image: &Image, link: Option<&DebugLink>, candidate: &Image) -> bool {
    let (Some(ours), Some(theirs)) = (image.elf(), candidate.elf()) else { return false };
    if !ours.build_id.is_empty() && !theirs.build_id.is_empty() {
        return is_same_build(ours, theirs);
    }
    match link {
        Some(link) if checksum(candidate, 0, candidate.size()) == Some(link.checksum) => true,
        _ => has_same_code(image, candidate),
    }
}

/// A build system can give two programs one build id, so their code must also lie at the same addresses.
pub(crate) fn is_same_build(ours: &Elf, theirs: &Elf) -> bool {
    let code = |elf: &Elf| -> Vec<_> {
        elf.sections.iter().filter(|section| section.is_code()).map(|code| code.addresses()).collect()
    };
    ours.build_id == theirs.build_id && (ours.sections.is_empty() || code(ours) == code(theirs))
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
