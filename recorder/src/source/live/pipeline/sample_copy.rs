//! Copies a sample out of its ring, without the unused part of its stack window.

use crate::arch::PERF_REGISTER_MASK;
use crate::kernel::Entry;

/// The size of the task, time and id with which a sample starts and any other record ends.
pub(super) fn identity_size(with_ids: bool) -> usize {
    if with_ids { 24 } else { 16 }
}

/// Copies a sample less the part of its stack window that the kernel could not fill, or that is beyond `limit`.
pub(super) fn copy_sample(entry: Entry<'_>, with_ids: bool, limit: usize, to: &mut Vec<u8>) {
    // An observer may be shown bytes that have been overwritten, so no length is trusted to be small.
    let depth_at = 8 + identity_size(with_ids) + 8;
    let abi_at = depth_at + 8 + 8 * usize::from(entry.word(depth_at) as u16);
    let registers = if entry.word(abi_at) == 0 { 0 } else { PERF_REGISTER_MASK.count_ones() as usize };
    let window_at = abi_at + 8 + 8 * registers;
    let (window, valid) = (usize::from(entry.word(window_at) as u16), entry.word(entry.size() - 8));
    // One spare word keeps the sign that the stack ended within the window.
    let kept = (valid as usize).saturating_add(1).min(window).min(limit).next_multiple_of(8);
    if kept >= window {
        return entry.copy(0..entry.size(), to);
    }
    let header = entry.word(0) & (u64::MAX >> 16) | ((window_at + 8 + kept + 8) as u64) << 48;
    to.extend(header.to_le_bytes());
    entry.copy(8..window_at, to);
    to.extend((kept as u64).to_le_bytes());
    entry.copy(window_at + 8..window_at + 8 + kept, to);
    to.extend(valid.to_le_bytes());
}
