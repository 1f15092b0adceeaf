//! Reads little-endian fields from bytes that may end too soon.

use std::ops::Range;

pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::at(bytes, 0)
    }

    pub fn at(bytes: &'a [u8], position: usize) -> Self {
        Self { bytes, position }
    }

    /// Passes over `length` bytes, and tells where they were.
    pub fn skip(&mut self, length: u64) -> Option<Range<usize>> {
        let end =
            self.position.checked_add(length.try_into().ok()?).filter(|&end| end <= self.bytes.len())?;
        Some(std::mem::replace(&mut self.position, end)..end)
    }

    pub fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.skip(length).map(|range| &self.bytes[range])
    }

    pub fn u16(&mut self) -> Option<u16> {
        Some(u16::from_le_bytes(*self.take(2)?.first_chunk()?))
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(*self.take(4)?.first_chunk()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(*self.take(8)?.first_chunk()?))
    }

    /// The bytes before the next NUL, which is passed over too.
    pub fn c_string(&mut self) -> Option<&'a [u8]> {
        let rest = self.bytes.get(self.position..)?;
        let length = memchr::memchr(0, rest)?;
        self.position += length + 1;
        Some(&rest[..length])
    }
}

/// The 64-bit words of `bytes`.
pub(crate) fn words(bytes: &[u8]) -> impl Iterator<Item = u64> + Clone {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}
