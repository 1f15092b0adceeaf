//! A section that is read, or decompressed, a page at a time as it is used.
//!
//! A profile touches a small part of a large file's symbol names and DWARF.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use crate::image::{Image, Section, Storage};
use gimli::{Error, LittleEndian, Reader, ReaderOffsetId, Result};

const FILE_PAGE_BITS: u32 = 12;
/// Inflating is faster into a buffer that is much larger than its window.
const STREAM_PAGE_BITS: u32 = 17;
/// Longer strings are damage.
const MAX_STRING: usize = 1 << 20;

type Page = Box<[u8]>;

/// A range of a section's bytes. Clones share the pages.
#[derive(Clone)]
pub(super) struct Paged {
    pages: Rc<Pages>,
    start: usize,
    end: usize,
}

struct Pages {
    size: usize,
    page_bits: u32,
    loaded: Box<[OnceCell<Page>]>,
    source: RefCell<Source>,
}

enum Source {
    File { image: Arc<Image>, offset: u64 },
    Stream { stream: Box<dyn Read>, next_page: usize },
    Spent,
}

impl Paged {
    pub fn empty() -> Self {
        Self::new(0, Source::Spent)
    }

    pub fn of_section(image: &Arc<Image>, section: &Section) -> Option<Self> {
        match Storage::of(section, image)? {
            Storage::Plain(range) => Self::of_range(image, range),
            Storage::Compressed(compressed) => {
                let stream = compressed.open(image.clone());
                let size = stream.limit() as usize;
                Some(Self::new(size, Source::Stream { stream: Box::new(stream), next_page: 0 }))
            }
        }
    }

    /// `range` holds offsets in the file.
    pub fn of_range(image: &Arc<Image>, range: Range<u64>) -> Option<Self> {
        let size = range.end.checked_sub(range.start).filter(|_| range.end <= image.size())?;
        Some(Self::new(size as usize, Source::File { image: image.clone(), offset: range.start }))
    }

    fn new(size: usize, source: Source) -> Self {
        let page_bits =
            if matches!(source, Source::Stream { .. }) { STREAM_PAGE_BITS } else { FILE_PAGE_BITS };
        let loaded = (0..size.div_ceil(1 << page_bits)).map(|_| OnceCell::new()).collect();
        Self {
            pages: Rc::new(Pages { size, page_bits, loaded, source: RefCell::new(source) }),
            start: 0,
            end: size,
        }
    }

    /// The NUL-terminated string at `offset`.
    pub fn string_at(&self, offset: u32) -> Option<Vec<u8>> {
        let mut rest = self.clone();
        rest.skip(offset as usize).ok()?;
        Some(rest.read_null_terminated_slice().ok()?.to_slice().ok()?.into_owned())
    }

    /// The bytes from `position` to the end of its page or of this range: at least one.
    #[inline]
    fn run_at(&self, position: usize) -> Result<&[u8]> {
        if position >= self.end {
            return Err(self.ended());
        }
        let index = position >> self.pages.page_bits;
        let page = match self.pages.loaded[index].get() {
            Some(page) => page,
            None => self.pages.load(index).ok_or(Error::Io)?,
        };
        let page_start = index << self.pages.page_bits;
        Ok(&page[position - page_start..(self.end - page_start).min(page.len())])
    }

    fn require(&self, length: usize) -> Result<()> {
        if length <= self.len() { Ok(()) } else { Err(self.ended()) }
    }

    fn ended(&self) -> Error {
        Error::UnexpectedEof(self.offset_id())
    }
}

impl Pages {
    #[cold]
    fn load(&self, index: usize) -> Option<&Page> {
        let length_of = |index: usize| (self.size - (index << self.page_bits)).min(1 << self.page_bits);
        let mut source = self.source.borrow_mut();
        match &mut *source {
            Source::File { image, offset } => {
                let bytes =
                    image.read(*offset + (index << self.page_bits) as u64, length_of(index) as u64)?;
                let _ = self.loaded[index].set(bytes.into());
            }
            Source::Stream { stream, next_page } => {
                while *next_page <= index {
                    let mut page = vec![0; length_of(*next_page)];
                    if stream.read_exact(&mut page).is_err() {
                        break;
                    }
                    let _ = self.loaded[*next_page].set(page.into());
                    *next_page += 1;
                }
                if *next_page <= index || *next_page == self.loaded.len() {
                    *source = Source::Spent;
                }
            }
            Source::Spent => {}
        }
        self.loaded[index].get()
    }
}

impl Reader for Paged {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.start = self.end;
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.require(length)?;
        self.end = self.start + length;
        Ok(())
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start.saturating_sub(base.start)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    // Only gimli's error messages use this, and they are not shown.
    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut searched = 0;
        while searched < MAX_STRING {
            let run = self.run_at(self.start + searched)?;
            match memchr::memchr(byte, run) {
                Some(index) => return Ok(searched + index),
                None => searched += run.len(),
            }
        }
        Err(self.ended())
    }

    fn skip(&mut self, length: usize) -> Result<()> {
        self.require(length)?;
        self.start += length;
        Ok(())
    }

    fn split(&mut self, length: usize) -> Result<Self> {
        let start = self.start;
        self.skip(length)?;
        Ok(Self { pages: self.pages.clone(), start, end: self.start })
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let mut bytes = Vec::new();
        while bytes.len() < self.len() {
            bytes.extend_from_slice(self.run_at(self.start + bytes.len())?);
        }
        Ok(bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::Owned).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into())
    }

    #[inline]
    fn read_slice(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        self.require(buffer.len())?;
        while !buffer.is_empty() {
            let run = self.run_at(self.start)?;
            let (filled, rest) = buffer.split_at_mut(run.len().min(buffer.len()));
            filled.copy_from_slice(&run[..filled.len()]);
            self.start += filled.len();
            buffer = rest;
        }
        Ok(())
    }

    #[inline]
    fn read_u8(&mut self) -> Result<u8> {
        let byte = self.run_at(self.start)?[0];
        self.start += 1;
        Ok(byte)
    }
}

impl fmt::Debug for Paged {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.start..self.end).fmt(formatter)
    }
}
