//! What comes before the records, and the sections after them that the header points to.

use std::io::{Read, Seek, SeekFrom};

use super::counters::Counters;
use super::facts::Facts;
use super::{MAGIC, PerfDataError};
use crate::cursor::Cursor;

const PIPE_HEADER_SIZE: u64 = 16;
const FILE_HEADER_SIZE: u64 = 104;
const SECTION_SIZE: u64 = 16;
/// The most that is read of any one section, and of all that comes before the records.
const MAX_SECTION_SIZE: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct Header {
    pub counters: Counters,
    pub facts: Facts,
    /// `None` in pipe mode, and where perf did not live to write it.
    pub data_size: Option<u64>,
    pub is_unfinished: bool,
}

impl Header {
    /// Leaves `file` at the first record. A file that cannot seek gives none of its later sections.
    pub fn read(file: &mut (impl Read + Seek)) -> Result<Self, PerfDataError> {
        let mut front = Vec::new();
        file.take(PIPE_HEADER_SIZE).read_to_end(&mut front)?;
        if front.iter().take(MAGIC.len()).eq(MAGIC.iter().rev()) {
            return Err(PerfDataError::OtherArchitecture("a big-endian machine".into()));
        }
        match Cursor::new(front.strip_prefix(MAGIC).ok_or(PerfDataError::NotPerfData)?).u64() {
            Some(PIPE_HEADER_SIZE) => Ok(Self::default()),
            Some(FILE_HEADER_SIZE) => Sections { file, front }.header().ok_or(PerfDataError::Header),
            _ => Err(PerfDataError::Header),
        }
    }
}

struct Sections<'a, R> {
    file: &'a mut R,
    /// The file from its start to where it stands.
    front: Vec<u8>,
}

impl<R: Read + Seek> Sections<'_, R> {
    fn header(&mut self) -> Option<Header> {
        self.read_front(FILE_HEADER_SIZE)?;
        let mut fields = Cursor::at(&self.front, PIPE_HEADER_SIZE as usize);
        let (entry_size, entries) = (fields.u64()?, (fields.u64()?, fields.u64()?));
        let (data_offset, data_size) = (fields.u64()?, fields.u64()?);
        let features = fields.skip(SECTION_SIZE).and(fields.u64())?;
        self.read_front(data_offset)?;

        let mut header = Header { is_unfinished: data_size == 0, ..Header::default() };
        let attribute_size = entry_size.checked_sub(SECTION_SIZE)? as usize;
        let mut id_bytes = 0;
        for entry in self.section(entries)?.chunks_exact(entry_size as usize) {
            let (attributes, ids) = entry.split_at(attribute_size);
            let ids = self.section(place(ids)?)?;
            id_bytes += ids.len() as u64;
            header.counters.add(attributes, &ids).filter(|()| id_bytes <= MAX_SECTION_SIZE)?;
        }
        if !header.is_unfinished {
            header.data_size = Some(data_size);
            self.read_features(features, data_offset.checked_add(data_size)?, &mut header);
        }
        Some(header)
    }

    /// The table at `offset` has one section for each bit of `features`.
    fn read_features(&mut self, features: u64, offset: u64, header: &mut Header) -> Option<()> {
        let table = self.section((offset, SECTION_SIZE * u64::from(features.count_ones())))?;
        let present = (0..64).filter(|bit| features >> bit & 1 == 1);
        for (feature, entry) in present.zip(table.chunks(SECTION_SIZE as usize)) {
            if let Some(bytes) = self.section(place(entry)?) {
                header.facts.learn(feature, &bytes, &mut header.counters);
            }
        }
        Some(())
    }

    fn read_front(&mut self, end: u64) -> Option<()> {
        let missing = end.checked_sub(self.front.len() as u64).filter(|_| end <= MAX_SECTION_SIZE)?;
        let read = self.file.take(missing).read_to_end(&mut self.front).ok()?;
        (read as u64 == missing).then_some(())
    }

    fn section(&mut self, (offset, size): (u64, u64)) -> Option<Vec<u8>> {
        if let Some(bytes) = Cursor::at(&self.front, offset as usize).take(size) {
            return Some(bytes.to_vec());
        }
        self.file.seek(SeekFrom::Start(offset)).ok()?;
        let mut bytes = Vec::new();
        let read = self.file.take(if size <= MAX_SECTION_SIZE { size } else { 0 }).read_to_end(&mut bytes);
        self.file.seek(SeekFrom::Start(self.front.len() as u64)).ok()?;
        (read.ok()? as u64 == size).then_some(bytes)
    }
}

/// A section's offset and size.
fn place(entry: &[u8]) -> Option<(u64, u64)> {
    let mut fields = Cursor::new(entry);
    Some((fields.u64()?, fields.u64()?))
}
