//! Reads the memory of another process with `process_vm_readv`, which needs no root and does not stop it.
//!
//! A system call costs far more than the bytes that it copies. So memory is read in blocks, and the blocks that were
//! of use for a thread's last sample are all fetched in one call for its next.

use std::io::IoSliceMut;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustc_hash::FxHashMap;

use crate::ids::Tid;
use crate::runtimes::memory::Memory;

const BLOCK: usize = 512;
const PAGE: u64 = 4096;
/// No more is read for one sample, whatever the pointers in it say.
const MAX_BYTES: usize = 8 << 20;
/// The kernel takes no more ranges in one call.
const MAX_RANGES: usize = 1024;

/// Fills `bytes` as far as the memory goes, and tells how far that is.
pub(crate) fn read_memory(tid: Tid, address: u64, bytes: &mut [u8]) -> Result<usize, Errno> {
    read_ranges(tid, &[RemoteIoVec { base: address as usize, len: bytes.len() }], bytes)
}

fn read_ranges(tid: Tid, ranges: &[RemoteIoVec], bytes: &mut [u8]) -> Result<usize, Errno> {
    process_vm_readv(nix::unistd::Pid::from_raw(tid.0 as i32), &mut [IoSliceMut::new(bytes)], ranges)
}

/// Whether neither a seccomp filter nor Yama forbids it for every process that we start.
pub(crate) fn may_read_children() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let highest_scope = if nix::unistd::geteuid().is_root() { 2 } else { 1 };
    scope.trim().parse().unwrap_or(0) <= highest_scope
        && read_memory(Tid(std::process::id()), &raw const highest_scope as u64, &mut [0]).is_ok()
}

/// One process's memory at one moment.
pub(crate) struct ProcessMemory {
    tid: Tid,
    /// By address: where the block is in `bytes`, and whether it has been asked for.
    blocks: FxHashMap<u64, (usize, bool)>,
    bytes: Vec<u8>,
    ranges: Vec<RemoteIoVec>,
}

impl ProcessMemory {
    pub fn new() -> Self {
        Self { tid: Tid(0), blocks: FxHashMap::default(), bytes: Vec::new(), ranges: Vec::new() }
    }

    /// Forgets all that was read. Then it fills `first` from its address, and in the same call fetches the blocks
    /// that [`Self::used_blocks`] has listed.
    pub fn begin(
        &mut self,
        tid: Tid,
        (address, first): (u64, &mut [u8]),
        expected: &[u64],
    ) -> Result<(), Errno> {
        self.tid = tid;
        self.blocks.clear();
        self.ranges.clear();
        self.ranges.push(RemoteIoVec { base: address as usize, len: first.len() });
        let mut size = first.len();
        // Each range costs a lookup of its pages, which is dearer than to copy the blocks between two in one page.
        let is_near = |&a: &u64, &b: &u64| a + BLOCK as u64 == b || a / PAGE == b / PAGE;
        for run in expected.chunk_by(is_near).take(MAX_RANGES - 1) {
            let (start, len) = (run[0], (run[run.len() - 1] - run[0]) as usize + BLOCK);
            self.ranges.push(RemoteIoVec { base: start as usize, len });
            self.blocks.extend(run.iter().map(|&block| (block, (size + (block - start) as usize, false))));
            size += len;
        }
        self.bytes.resize(size, 0);
        let read = read_ranges(tid, &self.ranges, &mut self.bytes);
        let length = read.unwrap_or(0);
        if length < size {
            self.blocks.retain(|_, (start, _)| *start + BLOCK <= length);
        }
        first.copy_from_slice(&self.bytes[..first.len()]);
        if length >= first.len() { Ok(()) } else { Err(read.err().unwrap_or(Errno::EFAULT)) }
    }

    /// Sorted.
    pub fn used_blocks(&self, list: &mut Vec<u64>) {
        list.clear();
        list.extend(self.blocks.iter().filter(|(_, (_, is_used))| *is_used).map(|(&address, _)| address));
        list.sort_unstable();
    }

    fn block(&mut self, address: u64) -> Option<&[u8]> {
        let start = match self.blocks.get_mut(&address) {
            Some((start, is_used)) => {
                *is_used = true;
                *start
            }
            None => {
                let (start, mut block) =
                    (Some(self.bytes.len()).filter(|&size| size < MAX_BYTES)?, [0; BLOCK]);
                read_memory(self.tid, address, &mut block).ok().filter(|&length| length == BLOCK)?;
                self.bytes.extend_from_slice(&block);
                self.blocks.insert(address, (start, true));
                start
            }
        };
        Some(&self.bytes[start..][..BLOCK])
    }
}

impl Memory for ProcessMemory {
    fn read(&mut self, mut address: u64, mut bytes: &mut [u8]) -> Option<()> {
        while !bytes.is_empty() {
            let offset = address as usize % BLOCK;
            let (now, rest) = bytes.split_at_mut(bytes.len().min(BLOCK - offset));
            now.copy_from_slice(&self.block(address - offset as u64)?[offset..][..now.len()]);
            (address, bytes) = (address.checked_add(now.len() as u64)?, rest);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_moment_has_its_own_bytes_even_if_an_expected_block_is_gone() {
        let (own, mut memory, mut expected) = (Tid(std::process::id()), ProcessMemory::new(), Vec::new());
        let mut data = vec![0u8; 3 * BLOCK];
        for round in 1..=3 {
            data.iter_mut().zip(0u32..).for_each(|(byte, index)| *byte = (index / 7 + round) as u8);
            let mut first = [0; 3];
            assert_eq!(
                memory.begin(own, (std::hint::black_box(&data).as_ptr() as u64, &mut first), &expected),
                Ok(())
            );
            assert_eq!(first, data[..3]);
            let mut found = vec![0; data.len()];
            assert_eq!(memory.read(std::hint::black_box(&data).as_ptr() as u64, &mut found), Some(()));
            assert_eq!((&found, memory.read(8, &mut [0])), (&data, None));
            memory.used_blocks(&mut expected);
            if round == 2 {
                expected.insert(0, 0);
            }
        }
    }
}
