//! Follows a file that a process appends to.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use crate::ids::Task;
use crate::kernel::time;
use crate::record::{Body, Record};
use crate::runtimes::{Format, JitEntry, Parser};

const PIECE: usize = 64 << 10;
/// This much of what was read last must still be there, or the file has been written anew.
const ANCHOR: usize = 64;
/// More than this is not read at one time, so that a runaway file cannot stall the recording.
const MAX_READ: u64 = 256 << 20;

pub(super) struct Tail {
    file: File,
    pub inode: u64,
    format: Format,
    parser: Parser,
    source: Source,
    offset: u64,
    anchor: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Source {
    task: Task,
    /// How far the times in the file are ahead of the recording's clock, in a time namespace.
    clock_offset: i64,
}

impl Tail {
    pub fn new(file: File, inode: u64, format: Format, task: Task) -> Self {
        let source = Source { task, clock_offset: time::offset_of(task.pid) };
        Self { file, inode, format, parser: Parser::new(format), source, offset: 0, anchor: Vec::new() }
    }

    /// Passes over what the file holds now.
    pub fn skip_to(&mut self, size: u64) {
        self.offset = size;
        self.anchor = self.bytes_before_offset();
    }

    /// Reads what is new, which was written after `since`. Tells whether the file is still linked.
    pub fn read(&mut self, since: u64, records: &mut Vec<Record>) -> bool {
        let Ok(metadata) = self.file.metadata() else { return false };
        if self.bytes_before_offset() != self.anchor {
            (self.offset, self.parser) = (0, Parser::new(self.format));
            self.anchor.clear();
        }
        let end = metadata.len().min(self.offset + MAX_READ);
        if self.offset < end {
            let mut piece = vec![0; PIECE.min((end - self.offset) as usize)];
            while self.offset < end
                && let Ok(length @ 1..) = self.file.read_at(&mut piece, self.offset)
            {
                self.parser.feed(&piece[..length], &mut recorder(self.source, since, records));
                self.offset += length as u64;
            }
            self.anchor = self.bytes_before_offset();
        }
        metadata.nlink() > 0
    }

    pub fn finish(mut self, time: u64, records: &mut Vec<Record>) {
        self.parser.finish(&mut recorder(self.source, time, records));
    }

    fn bytes_before_offset(&self) -> Vec<u8> {
        let mut bytes = vec![0; ANCHOR.min(self.offset as usize)];
        let start = self.offset - bytes.len() as u64;
        self.file.read_exact_at(&mut bytes, start).map(|()| bytes).unwrap_or_default()
    }
}

fn recorder(
    Source { task, clock_offset }: Source,
    since: u64,
    records: &mut Vec<Record>,
) -> impl FnMut(Option<u64>, JitEntry) {
    let now = time::now();
    let convert = move |time: u64| time.saturating_add_signed(clock_offset.saturating_neg());
    move |time, mut entry| {
        if let JitEntry::Region { span, .. } = &mut entry {
            *span = convert(span.start)..convert(span.end);
        }
        // A time still to come is from another clock.
        let time = time.map(convert).filter(|&time| time <= now + time::MILLISECOND).unwrap_or(since);
        records.push(Record { time, body: Body::JitEntry { task, entry: Box::new(entry) } });
    }
}
