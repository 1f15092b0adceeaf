//! How managed runtimes name their code.
//!
//! Some describe it in JIT files: perf maps, jitdumps and marker files. Each parser takes its file piece by piece, as
//! it grows. Others are read in the memory of their process, and each of those has a folder.

pub(crate) mod cpython;
pub(crate) mod hotspot;
mod identify;
pub(crate) mod interpreter;
mod jitdump;
mod lines;
mod marker_file;
pub(crate) mod memory;
mod options;
mod perf_map;

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

pub use identify::runtime_in;
pub(crate) use options::{jit_environment, was_asked_by_user};

use crate::event::SourceLine;
use forkprof_binary::image::CallFrameInfo;

/// The runtimes in one process whose memory is read at each sample.
#[derive(Default, Clone)]
pub(crate) struct Residents {
    pub interpreter: Option<Arc<dyn interpreter::Interpreter>>,
    pub jvm: Option<Arc<hotspot::Jvm>>,
}

impl Residents {
    /// A JVM forks only to exec.
    pub fn fork(&self) -> Self {
        Self { interpreter: self.interpreter.clone(), jvm: None }
    }

    pub fn is_empty(&self) -> bool {
        self.interpreter.is_none() && self.jvm.is_none()
    }
}

pub(crate) enum JitEntry {
    Code { start: u64, code: Arc<JitCode> },
    Moved { from: u64, to: u64 },
    Region { span: Range<u64>, name: Arc<str> },
}

/// A function that a runtime compiled.
#[derive(Default)]
pub(crate) struct JitCode {
    pub size: u64,
    pub name: Arc<str>,
    /// The source of the code from each offset on, sorted.
    pub lines: Vec<(u64, SourceLine)>,
    pub unwind: Option<CallFrameInfo>,
    /// The function's first bytes, if its code is known and sets up no frame pointer.
    pub frameless_prologue: Option<Box<[u8]>>,
}

impl JitCode {
    pub fn frameless_prologue(code: &[u8]) -> Option<Box<[u8]>> {
        const PROLOGUE_SIZE: usize = 32;
        (!crate::arch::sets_frame_pointer(code)).then(|| code[..code.len().min(PROLOGUE_SIZE)].into())
    }

    pub fn source_at(&self, offset: u64) -> Option<&SourceLine> {
        let index = self.lines.partition_point(|&(start, _)| start <= offset);
        self.lines.get(index.saturating_sub(1)).map(|(_, source)| source)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    PerfMap,
    Jitdump,
    MarkerFile,
}

impl Format {
    /// The format of a file that a process maps so that a profiler will notice it.
    pub fn of_mapped(path: &Path) -> Option<Self> {
        let name = path.file_name()?.as_bytes();
        let is = |prefix: &[u8], suffix: &[u8]| {
            name.strip_prefix(prefix).is_some_and(|rest| rest.first().is_some_and(u8::is_ascii_digit))
                && name.ends_with(suffix)
        };
        if is(b"jit-", b".dump") {
            Some(Self::Jitdump)
        } else {
            is(b"marker-", b".txt").then_some(Self::MarkerFile)
        }
    }
}

pub(crate) enum Parser {
    PerfMap(lines::Lines),
    Jitdump(jitdump::Jitdump),
    MarkerFile(lines::Lines),
}

impl Parser {
    pub fn new(format: Format) -> Self {
        match format {
            Format::PerfMap => Self::PerfMap(lines::Lines::default()),
            Format::Jitdump => Self::Jitdump(jitdump::Jitdump::default()),
            Format::MarkerFile => Self::MarkerFile(lines::Lines::default()),
        }
    }

    /// Takes the file's next bytes, and gives what they complete, with its time where the file tells it.
    pub fn feed(&mut self, bytes: &[u8], found: &mut impl FnMut(Option<u64>, JitEntry)) {
        match self {
            Self::Jitdump(dump) => dump.feed(bytes, found),
            Self::PerfMap(lines) => {
                lines.feed(bytes, |line| {
                    if let Some(entry) = perf_map::parse(line) {
                        found(None, entry);
                    }
                });
            }
            Self::MarkerFile(lines) => {
                lines.feed(bytes, |line| {
                    if let Some(region) = marker_file::parse(line) {
                        found(None, region);
                    }
                });
            }
        }
    }

    /// Takes the end of the file. A perf map's unfinished line is dropped, since its name may be cut short.
    pub fn finish(&mut self, found: &mut impl FnMut(Option<u64>, JitEntry)) {
        if matches!(self, Self::MarkerFile(_)) {
            self.feed(b"\n", found);
        }
    }
}

/// Entry points for the fuzzer.
#[doc(hidden)]
pub mod fuzzing {
    use super::{Format, Parser};

    fn count(format: Format, bytes: &[u8], piece: usize) -> usize {
        let (mut parser, mut found) = (Parser::new(format), 0);
        bytes.chunks(piece).for_each(|piece| parser.feed(piece, &mut |_, _| found += 1));
        found
    }

    /// Panics if the result depends on how the file is cut into pieces.
    fn check(format: Format, bytes: &[u8]) {
        assert_eq!(count(format, bytes, 7), count(format, bytes, usize::MAX));
    }

    pub fn perf_map(bytes: &[u8]) {
        check(Format::PerfMap, bytes);
    }

    pub fn jitdump(bytes: &[u8]) {
        check(Format::Jitdump, bytes);
    }

    pub fn cpython(memory: &[u8]) {
        super::cpython::read_any(memory);
    }

    pub fn hotspot(memory: &[u8]) {
        super::hotspot::read_any(memory);
    }

    pub fn marker_file(bytes: &[u8]) {
        check(Format::MarkerFile, bytes);
    }
}
