//! Asks the kernel how its mapping records identify an open file.
//!
//! On an overlay, many kernels record the inode of the file in the layer, while `stat` shows another, and
//! `/proc/PID/maps` shows either, depending on the release. So we map the file and read our own record.

use std::fs::File;
use std::num::NonZeroUsize;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use perf_event_open_sys::bindings::PERF_COUNT_SW_DUMMY;

use super::machine::page_size;
use super::perf_event::{PerfEvent, THIS_THREAD, software_event};
use super::records::{Layout, MapRequest, Parsed};
use super::ring::Ring;

/// Room for a record with the longest path.
const RING_SIZE: usize = 8192;

/// Whether a mapping of `file` is recorded with the device, inode and generation that `request` has.
/// `false` too if the kernel will not say.
pub(crate) fn is_recorded_as(file: &File, request: &MapRequest<'_>) -> bool {
    let identity = |map: &MapRequest<'_>| (map.device, map.inode);
    own_record(file).is_some_and(|bytes| match Layout::default().parse(&bytes, 0..bytes.len(), 0) {
        // A request that was read from `/proc` has no generation.
        Some((_, Parsed::Map(own))) => {
            identity(&own) == identity(request) && [0, own.generation].contains(&request.generation)
        }
        _ => false,
    })
}

fn own_record(file: &File) -> Option<Vec<u8>> {
    let mut attr = software_event(PERF_COUNT_SW_DUMMY);
    attr.set_mmap_data(1);
    attr.set_mmap2(1);
    let event = PerfEvent::open(attr, THIS_THREAD, None).ok()?;
    let mut ring = Ring::of(event, 0, RING_SIZE.max(page_size())).ok()?;
    // From here to the end of the mapping, this thread maps nothing else.
    ring.owner.set_enabled(true);
    // SAFETY: the kernel picks the address, so no memory of ours is replaced, and the mapping is never read.
    let mapping =
        unsafe { mmap(None, NonZeroUsize::MIN, ProtFlags::PROT_READ, MapFlags::MAP_PRIVATE, file, 0) };
    ring.owner.set_enabled(false);
    // SAFETY: this is the mapping just made.
    let _ = unsafe { munmap(mapping.ok()?, 1) };
    let mut bytes = Vec::new();
    ring.drain(|entry| entry.copy(0..entry.size(), &mut bytes));
    Some(bytes)
}
