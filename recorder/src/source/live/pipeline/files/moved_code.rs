//! Recognises anonymous memory that has taken the place of a file's code, and holds the same bytes.
//!
//! PHP, Node and other programs copy their own code onto huge pages in that way. A runtime may also generate code where
//! an unloaded library used to be, so the addresses alone prove nothing.

use std::sync::Arc;

use crate::ids::Tid;
use crate::kernel::read_memory;
use crate::range_map::RangeMap;
use crate::record::Mapping;

/// So many places are compared, spread over the code, and so many bytes at each.
const PROBES: u64 = 4;
const PROBE_SIZE: u64 = 256;

/// The mappings of files that one process has had, shared with its parent until either maps another.
#[derive(Default, Clone)]
pub(super) struct FileCode(Arc<RangeMap<Mapping>>);

impl FileCode {
    /// Gives the mapping as it is, or as one of the file whose code it holds.
    pub fn resolve(&mut self, tid: Tid, mapping: Mapping) -> Mapping {
        if mapping.file.is_some() {
            Arc::make_mut(&mut self.0).insert(mapping.addresses.clone(), mapping.clone());
            return mapping;
        }
        let earlier = self.0.overlapping(mapping.addresses.clone());
        earlier.filter_map(|earlier| copied_from(earlier, tid, &mapping)).next().unwrap_or(mapping)
    }
}

fn copied_from(earlier: &Mapping, tid: Tid, anonymous: &Mapping) -> Option<Mapping> {
    let start = earlier.addresses.start.max(anonymous.addresses.start);
    let end = earlier.addresses.end.min(anonymous.addresses.end);
    let (image, file_offset) =
        (earlier.file.as_ref()?.image.as_ref()?, earlier.file_offset + (start - earlier.addresses.start));
    // The last page of a mapping may go on past the code, or past the file.
    let code = image
        .elf()?
        .loads()
        .find(|load| load.is_executable && load.offset.saturating_add(load.file_size) > file_offset)?;
    let size = (end - start).min(code.offset.saturating_add(code.file_size) - file_offset);
    let is_same = |probe: u64| {
        let (distance, length) =
            (probe * size.saturating_sub(PROBE_SIZE) / (PROBES - 1), size.min(PROBE_SIZE));
        let mut found = vec![0; length as usize];
        read_memory(tid, start + distance, &mut found) == Ok(found.len())
            && image.read(file_offset + distance, length) == Some(found)
    };
    (0..PROBES).all(is_same).then(|| Mapping {
        addresses: start..end,
        file_offset,
        file: earlier.file.clone(),
    })
}
