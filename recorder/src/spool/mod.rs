//! The file to which events are appended while recording, so that a crash loses next to nothing.
//! `docs/formats.md` describes it.

mod read;
#[cfg(test)]
mod tests;
mod write;

pub use read::{SpoolError, SpoolReader};
pub use write::SpoolWriter;

/// What a spool starts with.
pub const MAGIC: &[u8; 12] = b"forkprofspl\n";
const VERSION: u32 = 1;
/// A block is written once it is this large, so only a huge command line takes it much further.
const BLOCK_SIZE: usize = 64 << 10;
const MAX_BLOCK_SIZE: u32 = 16 << 20;

/// Covers the block's number too, so that blocks cannot go missing or change places unnoticed.
fn checksum(number: u64, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&number.to_le_bytes());
    hasher.update(payload);
    hasher.finalize()
}
