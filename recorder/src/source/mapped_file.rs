//! Tells whether a file is the one that a mapping's record describes.

use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use forkprof_binary::image::open_regular;
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC, fstatfs, statfs};

use crate::kernel::mapped_inode::is_recorded_as;
use crate::kernel::records::MapRequest;

/// Whether the file at `place`, which `stat` has described, is worth opening to see if it is the mapped one.
pub(crate) fn may_be_mapped(place: &Path, found: &Metadata, request: &MapRequest<'_>) -> bool {
    let is_on_overlay = || statfs(place).is_ok_and(|fs| fs.filesystem_type() == OVERLAYFS_SUPER_MAGIC);
    found.ino() == request.inode || found.is_file() && libc::major(found.dev()) == 0 && is_on_overlay()
}

/// Opens `place` if it is the inode of the mapping.
pub(crate) fn open_mapped(place: &Path, request: &MapRequest<'_>) -> Option<(File, Metadata)> {
    let (file, metadata) = open_regular(place).ok()?;
    let device = (libc::major(metadata.dev()), libc::minor(metadata.dev()));
    let file_system = || fstatfs(&file).ok().map(|fs| fs.filesystem_type());
    let is_same = if metadata.ino() == request.inode {
        // Overlays and btrfs show one device to `stat` and another in records. A tmpfs does not, and two of
        // them give out the same small inode numbers.
        let has_two_devices = || device.0 == 0 && file_system().is_some_and(|kind| kind != TMPFS_MAGIC);
        (device == request.device || has_two_devices())
            && (request.generation == 0
                || generation(&file).is_none_or(|found| found == request.generation as u32))
    } else {
        // A change to a file on an overlay copies it to the upper layer, but `stat` keeps its old number.
        file_system() == Some(OVERLAYFS_SUPER_MAGIC) && is_recorded_as(&file, request)
    };
    is_same.then_some((file, metadata))
}

/// Tells a file from an earlier one that had its inode number, on the file systems that keep count.
fn generation(file: &File) -> Option<u32> {
    let mut generation: libc::c_long = 0;
    // SAFETY: the request writes at most a `long`, to a live one.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &mut generation) };
    (result == 0).then_some(generation as u32)
}
