//! Reads the name, file and lines of a code object.
//!
//! Python frees code at once, and the next code and its strings often get the very same addresses. So a cached object
//! counts only after its name and file have been read again, and only its table of lines is taken on trust.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::layout::Layout;
use super::lines::LineTable;
use crate::runtimes::interpreter::{ScriptFrame, ScriptFunction};
use crate::runtimes::memory::Memory;

/// In characters. A longer name or path is cut.
const MAX_STRING: u64 = 1024;
/// A larger table is not read, and its code has no lines.
const MAX_LINE_TABLE: u64 = 1 << 20;
/// Roughly, in bytes. A cache that has grown beyond this starts afresh, and one stack may not add as much again.
const MAX_CACHED: usize = 8 << 20;

struct Code {
    /// The bytes that tell it from other code that has had its address.
    identity: Vec<u8>,
    /// The last stack for which they were compared.
    checked_in: u64,
    function: Arc<ScriptFunction>,
    lines: LineTable,
}

pub(super) struct CodeObjects {
    layout: Layout,
    cached: FxHashMap<u64, Code>,
    cached_size: usize,
    stack_number: u64,
    identity: Vec<u8>,
}

impl CodeObjects {
    pub fn new(layout: Layout) -> Self {
        Self { layout, cached: FxHashMap::default(), cached_size: 0, stack_number: 0, identity: Vec::new() }
    }

    /// The process has run since the last read.
    pub fn distrust(&mut self) {
        self.stack_number += 1;
        if self.cached_size > MAX_CACHED {
            (self.cached, self.cached_size) = Default::default();
        }
    }

    /// The frame that is `offset` bytes into this code. The inner `None` is for one that Python itself hides.
    pub fn frame_at(
        &mut self,
        memory: &mut dyn Memory,
        address: u64,
        offset: i64,
    ) -> Option<Option<ScriptFrame>> {
        if self.cached.get(&address).is_none_or(|code| code.checked_in != self.stack_number) {
            self.check(memory, address)?;
        }
        let Code { function, lines, .. } = self.cached.get(&address)?;
        // From 3.13 on, such a frame stands between a class's `__init__` and its caller.
        let is_shim = function.name == "__init__" && &*function.file == "__init__";
        Some((!is_shim).then(|| ScriptFrame { function: function.clone(), line: lines.line_at(offset) }))
    }

    /// Brings the cache into line with the memory.
    fn check(&mut self, memory: &mut dyn Memory, address: u64) -> Option<()> {
        let Self { layout, identity, .. } = self;
        identity.clear();
        let (kind, table) =
            (memory.u64(address, layout.object_type)?, memory.u64(address, layout.line_table)?);
        let first_line = memory.u32(address, layout.first_line)?;
        identity.extend([kind, table, first_line.into()].map(u64::to_le_bytes).as_flattened());
        memory.append(address, layout.length(), 8, identity)?;
        let name_start = identity.len();
        let name = memory.u64(address, layout.name)?;
        append_string(memory, layout, name, identity)?;
        let file_start = identity.len();
        let file = memory.u64(address, layout.file)?;
        append_string(memory, layout, file, identity)?;
        if let Some(code) = self.cached.get_mut(&address).filter(|code| code.identity == *identity) {
            code.checked_in = self.stack_number;
            return Some(());
        }

        check_type(memory, layout, address, b"code\0")?;
        let function = Arc::new(ScriptFunction {
            name: decode(&identity[name_start..file_start]),
            file: decode(&identity[file_start..]).into(),
            unqualified_at: (layout.minor <= 10).then_some(first_line),
        });
        let (size, mut bytes) = (memory.u64(table, layout.length())?, Vec::new());
        if size <= MAX_LINE_TABLE {
            memory.append(table, layout.bytes_data(), size as usize, &mut bytes)?;
        }
        let lines = LineTable::parse(layout.minor, first_line, &bytes);
        self.cached_size += size_of::<Code>() + 2 * identity.len() + lines.size();
        if self.cached_size > 2 * MAX_CACHED {
            return None;
        }
        self.cached.insert(
            address,
            Code { identity: identity.clone(), checked_in: self.stack_number, function, lines },
        );
        Some(())
    }
}

/// `name` ends in a NUL.
pub(super) fn check_type<const N: usize>(
    memory: &mut dyn Memory,
    layout: &Layout,
    object: u64,
    name: &[u8; N],
) -> Option<()> {
    let kind = memory.u64(object, layout.object_type)?;
    let type_name = memory.u64(kind, layout.type_name())?;
    memory.field(type_name, 0).filter(|found| found == name).map(drop)
}

/// The string that a field points to.
pub(super) fn read_string(
    memory: &mut dyn Memory,
    layout: &Layout,
    object: u64,
    field: u64,
) -> Option<String> {
    let (string, mut bytes) = (memory.u64(object, field)?, Vec::new());
    append_string(memory, layout, string, &mut bytes).map(|()| decode(&bytes))
}

/// Appends the width of the string's characters, and then those.
fn append_string(memory: &mut dyn Memory, layout: &Layout, string: u64, to: &mut Vec<u8>) -> Option<()> {
    let state = memory.u32(string, layout.string_state())? >> layout.string_kind_bit;
    let (width, is_compact, is_ascii) = (state as u8 & 7, state & 8 != 0, state & 16 != 0);
    let length = memory.u64(string, layout.length())?.min(MAX_STRING) as usize;
    let data = string.checked_add(layout.string_data(is_compact && is_ascii))?;
    let data = if is_compact { data } else { memory.u64(data, 0)? };
    to.push(width.is_power_of_two().then_some(width)?);
    memory.append(data, 0, length * usize::from(width), to)
}

fn decode(appended: &[u8]) -> String {
    let character = |bytes: &[u8]| {
        let number = bytes.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    appended[1..].chunks(appended[0].into()).map(character).collect()
}
