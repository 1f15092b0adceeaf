//! Reads a spool up to its end or its first damage, and finds its images again.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::{MAGIC, MAX_BLOCK_SIZE, VERSION, checksum};
use crate::event::{Event, ImageInfo};
use crate::kernel::vdso;
use forkprof_binary::image::Image;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SpoolError {
    #[error("it is not a forkprof spool")]
    NotASpool,
    #[error("it is a spool of version {0}, and this forkprof reads up to {VERSION}; use a newer forkprof")]
    Newer(u32),
    #[error("the spool is cut or damaged before its first event, so there is nothing to recover")]
    NoEvents,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Yields the events block by block. A spool that is not whole ends with a note that says so.
pub struct SpoolReader<R> {
    file: R,
    blocks: u64,
    first: Option<Vec<Event>>,
    has_ended: bool,
}

impl<R: Read> SpoolReader<R> {
    pub fn new(mut file: R) -> Result<Self, SpoolError> {
        let mut header = Vec::new();
        file.by_ref().take(MAGIC.len() as u64 + 4).read_to_end(&mut header)?;
        let version = header.strip_prefix(MAGIC).ok_or(SpoolError::NotASpool)?;
        match version.first_chunk().map(|&bytes| u32::from_le_bytes(bytes)) {
            Some(VERSION) => {}
            Some(newer @ 1..) => return Err(SpoolError::Newer(newer)),
            _ => return Err(SpoolError::NoEvents),
        }
        let mut reader = Self { file, blocks: 0, first: None, has_ended: false };
        let first = reader.block().filter(|events| matches!(events.first(), Some(Event::Start(_))));
        reader.first = Some(first.ok_or(SpoolError::NoEvents)?);
        Ok(reader)
    }

    /// `None` at a cut or at damage.
    fn block(&mut self) -> Option<Vec<Event>> {
        let mut header = [[0; 4]; 2];
        self.file.read_exact(header.as_flattened_mut()).ok()?;
        let [size, stored_checksum] = header.map(u32::from_le_bytes);
        let mut payload = Vec::new();
        self.file.by_ref().take(size.min(MAX_BLOCK_SIZE).into()).read_to_end(&mut payload).ok()?;
        if payload.len() != size as usize || checksum(self.blocks, &payload) != stored_checksum {
            return None;
        }
        self.blocks += 1;
        decode(&payload)
    }
}

fn decode(mut payload: &[u8]) -> Option<Vec<Event>> {
    let mut events = Vec::new();
    while !payload.is_empty() {
        let mut event;
        (event, payload) = postcard::take_from_bytes(payload).ok()?;
        if let Event::Image(info) = &mut event {
            info.image = find_again(info).map(Arc::new);
        }
        events.push(event);
    }
    Some(events)
}

/// The image, if the file at its path still has the contents that ran.
fn find_again(info: &ImageInfo) -> Option<Image> {
    let path = Path::new(OsStr::from_bytes(&info.path));
    let image = if path == Path::new(forkprof_binary::image::VDSO_NAME) {
        vdso::image()?
    } else {
        Image::open(path).ok()?
    };
    let now = image.contents().stamp();
    let is_same = (now.size, now.modified_ns) == (info.stamp.size, info.stamp.modified_ns)
        && image.contents().fingerprint() == info.fingerprint
        && image.elf()?.build_id == info.build_id;
    is_same.then_some(image)
}

impl<R: Read> Iterator for SpoolReader<R> {
    type Item = Vec<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.first.is_some() || self.has_ended {
            return self.first.take();
        }
        let block = self.block();
        self.has_ended = block.as_ref().is_none_or(Vec::is_empty);
        let note = "the spool is cut short or damaged; the profile holds what came before that point";
        Some(block.unwrap_or_else(|| vec![Event::Note(note.into())]))
    }
}
