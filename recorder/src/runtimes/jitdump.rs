//! The jitdump format, version 1, as in the kernel's `tools/perf/Documentation/jitdump-specification.txt`.

use std::sync::Arc;

use forkprof_binary::image::CallFrameInfo;
use forkprof_profile::model::split_v8_tag;

use super::{JitCode, JitEntry};
use crate::cursor::Cursor;
use crate::event::SourceLine;

/// V8 states its lines as they will lie behind the ELF header that `perf inject` writes.
const V8_LINE_SHIFT: u64 = 0x40;
const MAGIC: u32 = 0x4A69_5444;
const FILE_HEADER_SIZE: usize = 40;
const RECORD_HEADER_SIZE: usize = 16;
/// A record that claims more is taken for damage.
const MAX_RECORD_SIZE: usize = 64 << 20;
/// The flag for timestamps from the processor's counter, which we cannot place in time.
const ARCH_TIMESTAMPS: u64 = 1;
/// Where an unwind record is taken to lie: its addresses are relative, and must not come out below 0.
const UNWIND_ADDRESS: u64 = 1 << 40;

const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
const UNWINDING_INFO: u32 = 4;

#[derive(Default)]
pub(crate) struct Jitdump {
    unfinished: Vec<u8>,
    /// `None` before the header.
    flags: Option<u64>,
    is_damaged: bool,
    /// These two come before the load record of their function.
    lines: Option<(u64, Vec<(u64, SourceLine)>)>,
    unwind: Option<CallFrameInfo>,
}

impl Jitdump {
    pub fn feed(&mut self, bytes: &[u8], found: &mut impl FnMut(Option<u64>, JitEntry)) {
        if self.is_damaged {
            return;
        }
        let mut pending = std::mem::take(&mut self.unfinished);
        pending.extend_from_slice(bytes);
        let mut used = 0;
        while let Some(size) = self.next_size(&pending[used..])
            && let Some(record) = pending[used..].get(..size)
        {
            used += size;
            match self.flags {
                None => self.flags = Cursor::at(record, 32).u64(),
                Some(flags) => {
                    if let Some((time, entry)) = self.record(record) {
                        found((flags & ARCH_TIMESTAMPS == 0).then_some(time), entry);
                    }
                }
            }
        }
        pending.drain(..used);
        self.unfinished = pending;
    }

    /// The size of the header or record at the start of `bytes`, once enough of it is there to tell.
    fn next_size(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut fields = Cursor::new(bytes);
        let (first, second) = (fields.u32()?, fields.u32()?);
        let (size, least) = match self.flags {
            None => (fields.u32()? as usize * usize::from(first == MAGIC), FILE_HEADER_SIZE),
            Some(_) => (second as usize, RECORD_HEADER_SIZE),
        };
        self.is_damaged = !(least..=MAX_RECORD_SIZE).contains(&size);
        if self.is_damaged {
            log::info!("a jitdump is damaged, so the functions after that point are unnamed");
        }
        (!self.is_damaged).then_some(size)
    }

    fn record(&mut self, bytes: &[u8]) -> Option<(u64, JitEntry)> {
        let mut fields = Cursor::new(bytes);
        let (kind, _size, time) = (fields.u32()?, fields.u32()?, fields.u64()?);
        match kind {
            LOAD => return Some((time, self.load(&mut fields)?)),
            MOVE => {
                let _pid_tid_and_vma = fields.skip(16)?;
                return Some((time, JitEntry::Moved { from: fields.u64()?, to: fields.u64()? }));
            }
            DEBUG_INFO => self.lines = lines(&mut fields),
            UNWINDING_INFO => self.unwind = unwind_info(&mut fields),
            _ => {}
        }
        None
    }

    fn load(&mut self, fields: &mut Cursor<'_>) -> Option<JitEntry> {
        let (lines, unwind) = (self.lines.take(), self.unwind.take());
        let _pid_tid_and_vma = fields.skip(16)?;
        let (start, size, _index) = (fields.u64()?, fields.u64()?, fields.u64()?);
        start.checked_add(size).filter(|_| size > 0)?;
        let name: Arc<str> = String::from_utf8_lossy(fields.c_string()?).into();
        let mut lines =
            lines.filter(|&(address, _)| address == start).map(|(_, lines)| lines).unwrap_or_default();
        if split_v8_tag(&name).is_some() && lines.iter().all(|&(offset, _)| offset >= V8_LINE_SHIFT) {
            for (offset, _) in &mut lines {
                *offset -= V8_LINE_SHIFT;
            }
        }
        let code = JitCode {
            size,
            name,
            lines,
            unwind,
            frameless_prologue: fields.take(size).and_then(JitCode::frameless_prologue),
        };
        Some(JitEntry::Code { start, code: Arc::new(code) })
    }
}

fn lines(fields: &mut Cursor<'_>) -> Option<(u64, Vec<(u64, SourceLine)>)> {
    const SAME_FILE: &[u8] = b"\xff";
    let (start, count) = (fields.u64()?, fields.u64()?);
    let mut lines: Vec<(u64, SourceLine)> = Vec::new();
    for _ in 0..count {
        let (address, line, _discriminator, file) =
            (fields.u64()?, fields.u32()?, fields.u32()?, fields.c_string()?);
        let previous = lines.last().map(|(_, source)| &source.file);
        let previous = previous.filter(|previous| file == SAME_FILE || file == previous.as_bytes());
        let file = previous.cloned().unwrap_or_else(|| String::from_utf8_lossy(file).into());
        lines.push((address.saturating_sub(start), SourceLine { file, line }));
    }
    lines.sort_by_key(|&(offset, _)| offset);
    Some((start, lines))
}

/// Writers disagree on where the table is meant to lie, so its first entry is taken to start at the code.
fn unwind_info(fields: &mut Cursor<'_>) -> Option<CallFrameInfo> {
    let (size, header_size, _mapped_size) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let data = fields.take(size)?;
    let (size, header_size) = (data.len(), usize::try_from(header_size).ok()?);
    // The specification puts `.eh_frame_hdr` first; perf and the runtimes put it last.
    [data.get(..size.checked_sub(header_size)?)?, &data[header_size..]]
        .into_iter()
        .map(|table| CallFrameInfo::indexed(table.to_vec(), UNWIND_ADDRESS, false))
        .find(|info| info.first_address().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(values: &[u64]) -> Vec<u8> {
        values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }

    fn record(kind: u32, time: u64, body: &[u8]) -> Vec<u8> {
        [&words(&[u64::from(kind) | (16 + body.len() as u64) << 32, time]), body].concat()
    }

    fn dump() -> Vec<u8> {
        let line = |address, line, file: &[u8]| [&words(&[address, line]), file, b"\0"].concat();
        [
            words(&[u64::from(MAGIC) | 1 << 32, 40, 0, 0, 0]),
            record(
                DEBUG_INFO,
                1,
                &[words(&[0x100, 2]), line(0x100, 7, b"a.js"), line(0x102, 9, b"\xff")].concat(),
            ),
            record(LOAD, 2, &[&words(&[0, 0x100, 0x100, 4, 0])[..], b"first\0\x90\x90\x90\xc3"].concat()),
            record(99, 3, b"of a later version"),
            record(MOVE, 4, &words(&[0, 0x200, 0x100, 0x200, 4, 0])),
        ]
        .concat()
    }

    fn read(pieces: &[&[u8]]) -> Vec<String> {
        let (mut parser, mut seen) = (Jitdump::default(), Vec::new());
        for piece in pieces {
            parser.feed(piece, &mut |time, entry| {
                seen.push(match entry {
                    JitEntry::Code { start, code } => {
                        let source = code.source_at(3).unwrap();
                        format!("{time:?} {start:x} {} {}:{}", code.name, source.file, source.line)
                    }
                    JitEntry::Moved { from, to } => format!("{time:?} {from:x} to {to:x}"),
                    JitEntry::Region { .. } => unreachable!(),
                });
            });
        }
        seen
    }

    const WHOLE: [&str; 2] = ["Some(2) 100 first a.js:9", "Some(4) 100 to 200"];

    #[test]
    fn a_growing_file_reads_as_a_whole_one_and_a_cut_one_as_its_start() {
        let dump = dump();
        for cut in 0..dump.len() {
            assert_eq!(read(&[&dump[..cut], &dump[cut..]]), WHOLE);
            let start = read(&[&dump[..cut]]);
            assert_eq!(start, WHOLE[..start.len().min(1)]);
        }
    }

    #[test]
    fn v8s_lines_lose_their_shift() {
        let line = |address, line| [&words(&[address, line])[..], b"a.js\0"].concat();
        let lines = record(DEBUG_INFO, 1, &[words(&[0x100, 2]), line(0x140, 7), line(0x142, 9)].concat());
        for name in ["JS:*f", "InterpretedFunction:f"] {
            let body =
                [&words(&[0, 0x100, 0x100, 4, 0])[..], name.as_bytes(), b"\0\x90\x90\x90\xc3"].concat();
            let read = read(&[&dump()[..40], &lines, &record(LOAD, 2, &body)]);
            assert_eq!(read, [format!("Some(2) 100 {name} a.js:9")]);
        }
    }

    #[test]
    fn damage_keeps_what_came_before_and_nothing_after() {
        let dump = dump();
        assert_eq!(read(&[&dump, &[0; 8], &dump[40..]]), WHOLE);
        assert!(read(&[&dump[1..]]).is_empty());
    }
}
