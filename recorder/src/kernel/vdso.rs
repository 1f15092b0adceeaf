//! The library that the kernel maps into every process.

use super::procfs;
use crate::ids::Pid;
use forkprof_binary::image::{Image, VDSO_NAME};

/// Our own, which is that of every 64-bit process under this kernel.
pub(crate) fn image() -> Option<Image> {
    let own = Pid(std::process::id());
    let maps = procfs::read(own, "maps")?;
    let addresses = procfs::mappings(own, &maps).find(|mapping| mapping.is_vdso())?.addresses;
    // `/proc/self/mem` is closed to a program that has file capabilities.
    // SAFETY: the kernel keeps this range mapped and readable for as long as the process lives.
    let bytes = unsafe {
        std::slice::from_raw_parts(addresses.start as *const u8, (addresses.end - addresses.start) as usize)
    }
    .to_vec();
    Some(Image::from_bytes(VDSO_NAME, bytes))
}

/// A 32-bit process has another.
pub(crate) fn is_ours(address: u64) -> bool {
    address > u64::from(u32::MAX)
}
