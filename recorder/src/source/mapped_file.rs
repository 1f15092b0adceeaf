//! Tells whether a file is the one that a mapping's record describes.

use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use forkprof_binary::image::open_regular;
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

use crate::kernel::records::MapRequest;

/// Opens `place` if it is the inode of the mapping.
pub(crate) fn open_mapped(place: &Path, request: &MapRequest<'_>) -> Option<(File, Metadata)> {
    let (file, metadata) = open_regular(place).ok()?;
    let device = (libc::major(metadata.dev()), libc::minor(metadata.dev()));
    // Overlays and btrfs show one device to `stat` and another in records. A tmpfs does not, and two of
    // them give out the same small inode numbers.
    let has_two_devices =
        || device.0 == 0 && fstatfs(&file).is_ok_and(|fs| fs.filesystem_type() != TMPFS_MAGIC);
    let is_same = metadata.ino() == request.inode
        && (device == request.device || has_two_devices())
        && (request.generation == 0
            || generation(&file).is_none_or(|found| found == request.generation as u32));
    is_same.then_some((file, metadata))
}

/// Tells a file from an earlier one that had its inode number, on the file systems that keep count.
fn generation(file: &File) -> Option<u32> {
    let mut generation: libc::c_long = 0;
    // SAFETY: the request writes at most a `long`, to a live one.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &mut generation) };
    (result == 0).then_some(generation as u32)
}
