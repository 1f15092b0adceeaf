//! The line table of one unit.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::file::Unit;
use super::range_map::RangeMap;
use crate::symbols::code::Code;
use crate::symbols::demangle::text;

pub(super) struct Lines {
    unit: Unit,
    rows: Vec<Row>,
    /// The rows of each run of code.
    sequences: RangeMap<Range<usize>>,
    paths: FxHashMap<u32, Option<Arc<str>>>,
}

#[derive(Clone, Copy)]
struct Row {
    /// From the start of its sequence.
    offset: u32,
    position: Position,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Position {
    pub file: u32,
    /// 0 for code that belongs to no line.
    pub line: u32,
}

impl Lines {
    pub fn new(unit: Unit, code: &Code) -> Self {
        let mut rows: Vec<Row> = Vec::new();
        let mut sequences = Vec::new();
        let mut program = unit.parsed.line_program.clone().map(|program| program.rows());
        let (mut first_row, mut sequence_start) = (0, None);
        while let Some(Ok(Some((_, row)))) = program.as_mut().map(|program| program.next_row()) {
            let start = *sequence_start.get_or_insert(row.address());
            if row.end_sequence() {
                if code.contains(start) {
                    sequences.push((start..row.address(), first_row..rows.len()));
                } else {
                    rows.truncate(first_row);
                }
                (first_row, sequence_start) = (rows.len(), None);
                continue;
            }
            let narrow = |value: u64| u32::try_from(value).unwrap_or(u32::MAX);
            let line = row.line().and_then(|line| u32::try_from(line.get()).ok()).unwrap_or(0);
            let position = Position { file: narrow(row.file_index()), line };
            let offset = narrow(row.address().wrapping_sub(start));
            match rows[first_row..].last_mut() {
                Some(last) if last.offset == offset => last.position = position,
                Some(last) if last.position == position => {}
                _ => rows.push(Row { offset, position }),
            }
        }
        rows.shrink_to_fit();
        Self { unit, rows, sequences: sequences.into(), paths: FxHashMap::default() }
    }

    /// `None` also where functions were folded into one and their lines disagree.
    pub fn position_at(&self, address: u64) -> Option<Position> {
        let mut positions = self.sequences.covering(address).filter_map(|(range, rows)| {
            let rows = &self.rows[rows.clone()];
            let after = rows.partition_point(|row| u64::from(row.offset) <= address - range.start);
            Some(rows[..after].last()?.position)
        });
        positions.next().filter(|&first| positions.all(|other| other == first))
    }

    pub fn path(&mut self, file: u32) -> Option<Arc<str>> {
        self.paths.entry(file).or_insert_with(|| path(&self.unit, file)).clone()
    }
}

fn path(unit: &Unit, file: u32) -> Option<Arc<str>> {
    let header = unit.parsed.line_program.as_ref()?.header();
    // Before version 5, 0 means no file.
    let file = header.file(file.into()).filter(|_| file != 0 || header.version() >= 5)?;
    let mut path = PathBuf::from(OsStr::from_bytes(&unit.folder()));
    // Folder 0 is the unit's own.
    if file.directory_index() != 0 {
        path.push(OsStr::from_bytes(&unit.string(file.directory(header)?)?));
    }
    path.push(OsStr::from_bytes(&unit.string(file.path_name())?));
    let tidy: PathBuf = Path::components(&path).collect();
    Some(text(tidy.as_os_str().as_bytes()))
}
