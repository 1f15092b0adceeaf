//! What runtimes left behind about their code: perf maps, jitdumps, marker files, and the one-function
//! libraries that `perf inject --jit` makes of a jitdump.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use object::LittleEndian as LE;
use object::elf::{STT_FUNC, Sym64};

use super::text;
use crate::event::SourceLine;
use crate::ids::Pid;
use crate::runtimes::{Format, JitCode, JitEntry, Parser};
use forkprof_binary::image::{CallFrameInfo, Contents, Image};

const PIECE: u64 = 64 << 10;

/// Reads a JIT file from where it was left.
pub(super) struct JitFileReader {
    parser: Parser,
    offset: u64,
}

impl JitFileReader {
    pub fn new(format: Format) -> Self {
        Self { parser: Parser::new(format), offset: 0 }
    }

    pub fn read(&mut self, file: &Contents, found: &mut impl FnMut(Option<u64>, JitEntry)) {
        while self.offset < file.size()
            && let Some(piece) = file.read(self.offset, PIECE.min(file.size() - self.offset))
        {
            self.parser.feed(&piece, found);
            self.offset += piece.len() as u64;
        }
        self.parser.finish(found);
    }
}

/// Anyone can write to `/tmp`, so only root's and our own maps are believed, unless we are root.
pub(super) fn perf_map(pid: Pid) -> Option<Contents> {
    let path = format!("/tmp/perf-{pid}.map");
    let owner = std::fs::symlink_metadata(&path).ok().filter(|metadata| metadata.is_file())?.uid();
    let us = nix::unistd::geteuid();
    if owner != 0 && owner != us.as_raw() && !us.is_root() {
        log::info!("{path}: ignored, as it belongs to another user");
        return None;
    }
    log::debug!("{path}: names the generated code of process {pid}");
    Contents::open(path.as_ref()).ok()
}

/// Whether the name is `jitted-PID-INDEX.so`.
pub(super) fn is_injected(path: &Path) -> bool {
    let name = path.file_name().map_or(&[][..], OsStrExt::as_bytes);
    let numbers = name.strip_prefix(b"jitted-").and_then(|rest| rest.strip_suffix(b".so"));
    numbers.is_some_and(|numbers| numbers.iter().all(|&byte| byte.is_ascii_digit() || byte == b'-'))
}

/// Turns such a library back into the function that the jitdump described, so that it is recycled by name.
pub(super) fn injected_code(image: &Image) -> Option<Arc<JitCode>> {
    let elf = image.elf()?;
    let (section, code) = (elf.section(".text")?, image.section_data(".text")?);
    let (symbols, names) = (image.section_data(".symtab")?, image.section_data(".strtab")?);
    let symbols = object::pod::slice_from_all_bytes::<Sym64<LE>>(&symbols).ok()?;
    let function = symbols.iter().find(|symbol| symbol.st_type() == STT_FUNC)?;
    let unwind = elf.section(".eh_frame").and_then(|table| {
        Some(CallFrameInfo::indexed(image.section_data(".eh_frame")?, table.address, false))
            .filter(|info| info.first_address().is_some())
    });
    Some(Arc::new(JitCode {
        size: code.len() as u64,
        name: text(names.get(function.st_name.get(LE) as usize..)?).into(),
        lines: lines(image, section.address).unwrap_or_default(),
        unwind,
        frameless_prologue: JitCode::frameless_prologue(&code),
    }))
}

fn lines(image: &Image, start: u64) -> Option<Vec<(u64, SourceLine)>> {
    let bytes = image.section_data(".debug_line")?;
    let table = gimli::DebugLine::new(&bytes, gimli::LittleEndian);
    let mut rows = table.program(gimli::DebugLineOffset(0), 8, None, None).ok()?.rows();
    let mut lines: Vec<(u64, SourceLine)> = Vec::new();
    while let Some((header, row)) = rows.next_row().ok()? {
        if let (Some(file), Some(line)) = (row.file(header), row.line())
            && let gimli::AttributeValue::String(path) = file.path_name()
        {
            let previous = lines.last().map(|(_, source)| &source.file);
            let previous = previous.filter(|previous| previous.as_bytes() == path.slice());
            let file = previous.cloned().unwrap_or_else(|| text(&path).into());
            lines.push((row.address().saturating_sub(start), SourceLine { file, line: line.get() as u32 }));
        }
    }
    lines.sort_by_key(|&(offset, _)| offset);
    Some(lines)
}
