//! How a section's bytes are stored, and decompression that goes only as far as it is read.

use std::io::{self, BufRead, BufReader, Read, Take};
use std::ops::{Deref, Range};

use object::LittleEndian as LE;
use object::elf::{self, CompressionHeader64};
use object::pod;
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::{Image, Section};

/// No real section shrinks more than this, so a larger claim is damage.
const MAX_COMPRESSION_RATIO: u64 = 1000;
const INPUT_BUFFER: u64 = 64 << 10;

pub(crate) enum Storage {
    /// At these offsets of the file.
    Plain(Range<u64>),
    Compressed(Compressed),
}

pub(crate) struct Compressed {
    is_zstd: bool,
    stored: Range<u64>,
    size: u64,
}

impl Storage {
    /// `None` if the section's bytes are not in the file, or are in an unknown format.
    pub fn of(section: &Section, image: &Image) -> Option<Self> {
        let end = section.offset.checked_add(section.size).filter(|&end| end <= image.size())?;
        let (format, header_size, size) = if section.kind == elf::SHT_NOBITS {
            return None;
        } else if section.flags & u64::from(elf::SHF_COMPRESSED) != 0 {
            let bytes = image.read(section.offset, size_of::<CompressionHeader64<LE>>() as u64)?;
            let (header, _) = pod::from_bytes::<CompressionHeader64<LE>>(&bytes).ok()?;
            (header.ch_type.get(LE), bytes.len(), header.ch_size.get(LE))
        } else if section.name.starts_with(b".zdebug_") {
            let bytes = image.read(section.offset, 12)?;
            let size = u64::from_be_bytes(*bytes.strip_prefix(b"ZLIB")?.first_chunk()?);
            (elf::ELFCOMPRESS_ZLIB, bytes.len(), size)
        } else {
            return Some(Self::Plain(section.offset..end));
        };
        let stored_size = section.size.checked_sub(header_size as u64)?;
        let is_sound = matches!(format, elf::ELFCOMPRESS_ZLIB | elf::ELFCOMPRESS_ZSTD)
            && size <= stored_size.saturating_mul(MAX_COMPRESSION_RATIO);
        let is_zstd = format == elf::ELFCOMPRESS_ZSTD;
        is_sound.then_some(Self::Compressed(Compressed { is_zstd, stored: end - stored_size..end, size }))
    }

    /// All the section's bytes, decompressed.
    pub fn read(self, image: &Image) -> Option<Vec<u8>> {
        let mut stream = match self {
            Self::Plain(range) => return image.read(range.start, range.end - range.start),
            Self::Compressed(compressed) => compressed.open(image),
        };
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).ok()?;
        (stream.limit() == 0).then_some(bytes)
    }
}

impl Compressed {
    /// The decompressed bytes. The stream's limit is the size that the file states.
    pub fn open<'a>(self, image: impl Deref<Target = Image> + 'a) -> Take<Box<dyn Read + 'a>> {
        let input = BufReader::with_capacity(
            (self.stored.end - self.stored.start).min(INPUT_BUFFER) as usize,
            Stored { image, rest: self.stored },
        );
        let stream: Box<dyn Read> = if self.is_zstd {
            Box::new(ZstdFrames { input, decoder: FrameDecoder::new() })
        } else {
            Box::new(flate2::bufread::ZlibDecoder::new(input))
        };
        stream.take(self.size)
    }
}

struct Stored<I> {
    image: I,
    rest: Range<u64>,
}

impl<I: Deref<Target = Image>> Read for Stored<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (self.rest.end - self.rest.start).min(buffer.len() as u64);
        let bytes = self.image.read(self.rest.start, length).ok_or(io::ErrorKind::UnexpectedEof)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.rest.start += length;
        Ok(bytes.len())
    }
}

/// Linkers compress in parallel, into several frames.
struct ZstdFrames<R> {
    input: R,
    decoder: FrameDecoder,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            if !self.decoder.is_finished() {
                let one_block = BlockDecodingStrategy::UptoBlocks(1);
                self.decoder.decode_blocks(&mut self.input, one_block).map_err(io::Error::other)?;
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.decoder.reset(&mut self.input).map_err(io::Error::other)?;
            }
        }
        self.decoder.read(buffer)
    }
}
