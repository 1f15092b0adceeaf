//! The library that the kernel maps into every process.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::procfs;
use crate::ids::Pid;
use forkprof_binary::image::{Image, VDSO_NAME};

/// Our own, which is that of every 64-bit process under this kernel.
pub(crate) fn image() -> Option<Image> {
    let own = Pid(std::process::id());
    let maps = procfs::read(own, "maps")?;
    let addresses = procfs::mappings(own, &maps).find(|mapping| mapping.is_vdso())?.addresses;
    let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, addresses.start).ok()?;
    Some(Image::from_bytes(VDSO_NAME, bytes))
}

/// A 32-bit process has another.
pub(crate) fn is_ours(address: u64) -> bool {
    address > u64::from(u32::MAX)
}
