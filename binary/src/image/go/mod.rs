//! Go's function table, `.gopclntab`, as Go 1.18 and later write it. Stripping leaves it in place.

mod calls;
mod module;

use std::ops::Range;

pub use calls::GoCall;
pub(super) use module::find_table;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;

// The offsets of the fields of a function's record.
const NAME: usize = 4;
const SP_TABLE: usize = 16;
const FILE_TABLE: usize = 20;
const LINE_TABLE: usize = 24;
const PC_DATA_COUNT: usize = 28;
const UNIT: usize = 32;

pub struct GoTable {
    data: Vec<u8>,
    text_start: u64,
    /// Go 1.20 changed the records of functions and of inlined calls.
    is_1_20: bool,
    instruction_size: u64,
    function_count: usize,
    // Where each part starts in `data`.
    names: usize,
    units: usize,
    files: usize,
    pc_tables: usize,
    functions: usize,
    /// The address from which the offsets of inline trees count.
    function_data: Option<u64>,
}

/// What an unwinder needs to know at one address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GoFrame {
    /// How far the stack pointer is below its value at the function's entry.
    pub sp_delta: u32,
    pub role: GoRole,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GoRole {
    Ordinary,
    /// It has no caller.
    Root,
    /// It sets the stack pointer in a way that `sp_delta` does not describe.
    SwitchesStack,
    /// It is `systemstack`, which runs a part of the runtime on the thread's own stack.
    EntersSystemStack,
    /// It switches for good: the goroutine may move, or run on another thread.
    LeavesGoroutine,
    /// A signal handler faked the call, so the return address is the interrupted instruction.
    Injected,
    /// It stands on a goroutine's stack for the frames that are on the system's.
    Placeholder,
}

#[derive(Clone, Copy)]
struct Function<'a> {
    table: &'a GoTable,
    start: u64,
    /// From the function's record to the end of the table.
    record: &'a [u8],
}

impl GoTable {
    /// `data` is the table, and `text_start` the address of `runtime.text`.
    pub fn from_bytes(data: Vec<u8>, text_start: u64) -> Option<Self> {
        let magic = u32_at(&data, 0).filter(|magic| matches!(*magic, MAGIC_1_18 | MAGIC_1_20))?;
        let &[0, 0, instruction_size @ (1 | 2 | 4), 8] = data.get(4..8)? else { return None };
        let field = |index: usize| {
            let value = u64::from_le_bytes(*data.get(8 + 8 * index..)?.first_chunk()?);
            usize::try_from(value).ok().filter(|&value| value <= data.len())
        };
        Some(Self {
            text_start,
            is_1_20: magic == MAGIC_1_20,
            instruction_size: instruction_size.into(),
            function_count: field(0)?,
            names: field(3)?,
            units: field(4)?,
            files: field(5)?,
            pc_tables: field(6)?,
            functions: field(7)?,
            function_data: None,
            data,
        })
    }

    /// `None` outside Go code.
    pub fn frame_at(&self, address: u64) -> Option<GoFrame> {
        let function = self.function_at(address)?;
        let flags = *function.record.get(function.fixed_size() - 3)?;
        let role = match self.name(function.field(NAME)?)?.strip_prefix(b"runtime.").unwrap_or_default() {
            b"asyncPreempt" | b"sigpanic" | b"sigpanic0" | b"debugCallV2" => GoRole::Injected,
            b"mcall" | b"morestack" => GoRole::LeavesGoroutine,
            b"systemstack" => GoRole::EntersSystemStack,
            b"systemstack_switch" => GoRole::Placeholder,
            // It builds a frame of its own size on the stack that it switches to.
            b"cgocallback" => GoRole::Ordinary,
            _ if flags & FLAG_TOP_FRAME != 0 => GoRole::Root,
            _ if flags & FLAG_WRITES_SP != 0 => GoRole::SwitchesStack,
            _ => GoRole::Ordinary,
        };
        Some(GoFrame { sp_delta: function.value_at(function.field(SP_TABLE)?, address)?, role })
    }

    /// Every function's addresses and name.
    pub fn functions(&self) -> impl Iterator<Item = (Range<u64>, &[u8])> {
        (0..self.function_count).filter_map(|index| {
            let function = self.function(index)?;
            let (end, _) = function.values(function.field(SP_TABLE)?).last()?;
            Some((function.start..end, self.name(function.field(NAME)?)?))
        })
    }

    fn function_at(&self, address: u64) -> Option<Function<'_>> {
        let offset = u32::try_from(address.checked_sub(self.text_start)?).ok()?;
        // One more entry marks the end of the last function.
        let entries = self.data[self.functions..].as_chunks::<8>().0.get(..=self.function_count)?;
        let after = entries.partition_point(|entry| u32_at(entry, 0) <= Some(offset));
        self.function(after.checked_sub(1).filter(|&index| index < self.function_count)?)
    }

    fn function(&self, index: usize) -> Option<Function<'_>> {
        let offset = u32_at(&self.data, self.functions + 8 * index + 4)?;
        let record = self.data.get(self.functions + offset as usize..)?;
        Some(Function { table: self, start: self.start_of(index)?, record })
    }

    fn start_of(&self, index: usize) -> Option<u64> {
        self.text_start.checked_add(u32_at(&self.data, self.functions + 8 * index)?.into())
    }

    /// `None` unless a name starts at `offset`.
    fn name(&self, offset: u32) -> Option<&[u8]> {
        let (before, rest) = self.data.get(self.names..self.units)?.split_at_checked(offset as usize)?;
        before.last().is_none_or(|&byte| byte == 0).then(|| string(rest))?
    }
}

impl<'a> Function<'a> {
    fn field(self, offset: usize) -> Option<u32> {
        u32_at(self.record, offset)
    }

    /// The size of the record without its two arrays.
    fn fixed_size(self) -> usize {
        if self.table.is_1_20 { 44 } else { 40 }
    }

    /// `None` also where the table holds -1.
    fn value_at(self, table: u32, address: u64) -> Option<u32> {
        u32::try_from(self.values(table).find(|&(end, _)| address < end)?.1).ok()
    }

    /// Decodes a table into its values, each with the address where it stops holding.
    fn values(self, table: u32) -> impl Iterator<Item = (u64, i32)> + 'a {
        let bytes = self.table.data.get(self.table.pc_tables + table as usize..).filter(|_| table != 0);
        let mut bytes = bytes.unwrap_or_default();
        let (mut end, mut value) = (self.start, -1i32);
        std::iter::from_fn(move || {
            let change = varint(&mut bytes).filter(|&change| change != 0 || end == self.start)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(u64::from(varint(&mut bytes)?) * self.table.instruction_size)?;
            Some((end, value))
        })
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn string(bytes: &[u8]) -> Option<&[u8]> {
    Some(&bytes[..memchr::memchr(0, bytes).filter(|&length| length > 0)?])
}
