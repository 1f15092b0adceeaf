//! The records of a file in the order in which perf wrote them, compressed or not.

use std::collections::VecDeque;
use std::io::{self, Read, Take};
use std::ops::Range;
use std::sync::Arc;

use super::zstd::Inflater;
use crate::cursor::Cursor;
use crate::record::{Buffer, Pool};

const HEADER_SIZE: usize = 8;
const TRACING_DATA: u32 = 66;
const FINISHED_ROUND: u32 = 68;
const AUXTRACE: u32 = 71;
const COMPRESSED: u32 = 81;
const COMPRESSED_AND_PADDED: u32 = 83;

pub(super) enum Item {
    Record(Entry),
    /// perf has emptied every ring once.
    Round,
}

pub(super) struct Entry {
    pub kind: u32,
    pub buffer: Arc<Buffer>,
    pub range: Range<usize>,
}

impl Entry {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer.bytes[self.range.clone()]
    }

    pub fn body(&self) -> &[u8] {
        &self.bytes()[HEADER_SIZE..]
    }
}

pub(super) struct Stream<R> {
    file: Splitter<Take<R>>,
    inflated: Splitter<Inflater>,
    /// Where rounds ended within the inflated bytes that are still to come.
    rounds: VecDeque<u64>,
    size: Option<u64>,
    has_file_ended: bool,
    is_cut: bool,
}

impl<R: Read> Stream<R> {
    pub fn new(file: R, size: Option<u64>) -> Self {
        let pool = Arc::new(Pool::default());
        Self {
            file: Splitter::new(file.take(size.unwrap_or(u64::MAX)), pool.clone()),
            inflated: Splitter::new(Inflater::default(), pool),
            rounds: VecDeque::new(),
            size,
            has_file_ended: false,
            is_cut: false,
        }
    }

    /// The memory that entries still hold.
    pub fn bytes_held(&self) -> usize {
        self.file.pool.bytes_lent()
    }

    /// After the last item, whether that was where the records were meant to end.
    pub fn was_whole(&self) -> bool {
        !self.is_cut
            && self.file.is_between_records()
            && self.inflated.is_between_records()
            && self.size.is_none_or(|size| size == self.file.offset)
    }

    /// `None` for damage.
    fn take_in(&mut self, entry: &Entry) -> Option<()> {
        let mut fields = Cursor::new(entry.body());
        match entry.kind {
            COMPRESSED => self.inflated.source.feed(entry.body()),
            COMPRESSED_AND_PADDED => {
                self.inflated.source.feed(fields.u64().and_then(|size| fields.take(size))?)
            }
            // These two are followed by bytes that their size leaves out.
            TRACING_DATA => self.file.skip(u64::from(fields.u32()?).next_multiple_of(8))?,
            _ => self.file.skip(fields.u64()?)?,
        }
        self.inflated.is_starved = false;
        Some(())
    }

    fn end_file(&mut self) {
        self.has_file_ended = true;
        self.is_cut |= !self.inflated.source.finish();
        self.inflated.is_starved = false;
    }
}

impl<R: Read> Iterator for Stream<R> {
    type Item = Item;

    fn next(&mut self) -> Option<Item> {
        loop {
            if self.rounds.front().is_some_and(|&end| end <= self.inflated.offset) {
                self.rounds.pop_front();
                return Some(Item::Round);
            }
            if let Some(entry) = self.inflated.next() {
                return Some(Item::Record(entry));
            }
            if self.has_file_ended {
                return None;
            }
            let is_sound = !self.inflated.is_damaged && !self.inflated.source.has_failed;
            let Some(entry) = self.file.next().filter(|_| is_sound) else {
                self.end_file();
                continue;
            };
            match entry.kind {
                COMPRESSED | COMPRESSED_AND_PADDED | TRACING_DATA | AUXTRACE => {
                    self.file.is_damaged |= self.take_in(&entry).is_none();
                }
                FINISHED_ROUND if self.inflated.source.is_unused() => return Some(Item::Round),
                // To miss a round only holds records for longer.
                FINISHED_ROUND => {
                    let end = self.inflated.source.decoded_size();
                    self.rounds.extend(end.filter(|end| self.rounds.back() != Some(end)));
                }
                _ => return Some(Item::Record(entry)),
            }
        }
    }
}

/// Cuts bytes into records, which share the buffers that they were read into.
struct Splitter<R> {
    source: R,
    pool: Arc<Pool>,
    buffer: Arc<Buffer>,
    position: usize,
    /// Of `position`, in all of the source.
    offset: u64,
    is_starved: bool,
    is_damaged: bool,
}

impl<R: Read> Splitter<R> {
    fn new(source: R, pool: Arc<Pool>) -> Self {
        let buffer = Arc::default();
        Self { source, pool, buffer, position: 0, offset: 0, is_starved: false, is_damaged: false }
    }

    fn rest(&self) -> &[u8] {
        &self.buffer.bytes[self.position..]
    }

    fn is_between_records(&self) -> bool {
        !self.is_damaged && self.rest().is_empty()
    }

    fn next(&mut self) -> Option<Entry> {
        loop {
            let mut header = Cursor::new(self.rest());
            if let (Some(kind), Some(_misc), Some(size)) = (header.u32(), header.u16(), header.u16()) {
                let size = usize::from(size);
                self.is_damaged |= size < HEADER_SIZE;
                if !self.is_damaged && size <= self.rest().len() {
                    let range = self.position..self.position + size;
                    (self.position, self.offset) = (range.end, self.offset + size as u64);
                    return Some(Entry { kind, buffer: self.buffer.clone(), range });
                }
            }
            if self.is_starved || self.is_damaged {
                return None;
            }
            self.refill();
        }
    }

    fn refill(&mut self) {
        let (mut buffer, kept) = (self.pool.lend_used(), self.rest().len());
        buffer.bytes.resize(Pool::BUFFER_SIZE, 0);
        buffer.bytes[..kept].copy_from_slice(self.rest());
        let mut length = kept;
        while length < Pool::BUFFER_SIZE && !self.is_starved {
            match self.source.read(&mut buffer.bytes[length..]) {
                Ok(read) => (length, self.is_starved) = (length + read, read == 0),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // The records before an error are still good, so it counts only once there are no more.
                Err(_) => {
                    self.is_damaged = length == kept;
                    break;
                }
            }
        }
        buffer.bytes.truncate(length);
        (self.buffer, self.position) = (Arc::new(buffer), 0);
    }

    fn skip(&mut self, length: u64) -> Option<()> {
        let buffered = length.min(self.rest().len() as u64);
        self.position += buffered as usize;
        let read = io::copy(&mut self.source.by_ref().take(length - buffered), &mut io::sink()).ok()?;
        self.offset += buffered + read;
        (buffered + read == length).then_some(())
    }
}
