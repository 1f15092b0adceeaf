//! `perf record -z` writes one zstd frame that never ends, in pieces that cut blocks and records anywhere.

use std::io::{self, Read};

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

const FRAME_HEADER_SIZE: usize = 6;
const BLOCK_HEADER_SIZE: usize = 3;
/// That of perf's highest level.
const MAX_WINDOW: u64 = 128 << 20;
const RUN_OF_ONE_BYTE: usize = 1;
const EMPTY_LAST_BLOCK: [u8; BLOCK_HEADER_SIZE] = [1, 0, 0];

/// Reads as much as the pieces so far allow, and then nothing until it is fed again.
#[derive(Default)]
pub(super) struct Inflater {
    decoder: FrameDecoder,
    input: Vec<u8>,
    used: usize,
    /// The decoder holds back this much of its output until the frame ends.
    window: u64,
    delivered: u64,
    pub has_failed: bool,
}

impl Inflater {
    pub fn feed(&mut self, piece: &[u8]) {
        self.input.drain(..std::mem::take(&mut self.used));
        self.input.extend_from_slice(piece);
    }

    pub fn is_unused(&self) -> bool {
        self.input.is_empty() && self.window == 0
    }

    /// Ends the frame, which frees the rest of the output. Tells whether the input ended between blocks.
    pub fn finish(&mut self) -> bool {
        let is_whole = !std::mem::take(&mut self.has_failed) && self.used == self.input.len();
        self.input.truncate(self.used);
        if !self.decoder.is_finished() {
            self.feed(&EMPTY_LAST_BLOCK);
        }
        is_whole
    }

    /// The size of the output of all pieces so far, once it has been read as far as it can be.
    /// `None` within the first window.
    pub fn decoded_size(&self) -> Option<u64> {
        (self.delivered > 0).then_some(self.delivered + self.window)
    }

    /// Decodes a header or a block, if a whole one is there. `None` for damage.
    fn advance(&mut self) -> Option<bool> {
        let rest = &self.input[self.used..];
        if self.decoder.is_finished() {
            let Some(header @ &[.., flags, window]) = rest.first_chunk::<FRAME_HEADER_SIZE>() else {
                return Some(false);
            };
            self.window = (8 + u64::from(window & 7)) << (7 + (window >> 3));
            if flags != 0 || self.window > MAX_WINDOW {
                return None;
            }
            self.decoder.reset(&header[..]).ok()?;
            self.used += FRAME_HEADER_SIZE;
            return Some(true);
        }
        let Some(&[low, middle, high]) = rest.first_chunk() else { return Some(false) };
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let size = if header >> 1 & 3 == RUN_OF_ONE_BYTE { 1 } else { header >> 3 };
        let Some(block) = rest.get(..BLOCK_HEADER_SIZE + size) else { return Some(false) };
        self.decoder.decode_blocks(block, BlockDecodingStrategy::UptoBlocks(1)).ok()?;
        self.used += block.len();
        Some(true)
    }
}

impl Read for Inflater {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            let advanced = if self.has_failed { None } else { self.advance() };
            if advanced != Some(true) {
                self.has_failed = advanced.is_none();
                return Ok(0);
            }
        }
        let length = self.decoder.read(buffer)?;
        self.delivered += length as u64;
        Ok(length)
    }
}
