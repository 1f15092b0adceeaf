//! Names, files, lines and inlined calls from Go's function table.

use super::{FILE_TABLE, Function, GoTable, LINE_TABLE, NAME, PC_DATA_COUNT, SP_TABLE, UNIT, string, u32_at};
use crate::image::Image;

const PC_DATA_INLINE_INDEX: usize = 2;
const FUNCTION_DATA_INLINE_TREE: usize = 3;
/// How many inline trees must make sense before their place is believed.
const TREES_TO_CHECK: usize = 16;
const MAX_INLINE_DEPTH: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GoCall<'a> {
    pub name: &'a [u8],
    pub file: Option<&'a [u8]>,
    pub line: Option<u32>,
}

impl GoTable {
    /// The start of the function at `address`, and its calls there: itself, then what is inlined into it.
    /// The inline trees lie outside the table, in `image`.
    pub fn calls_at(&self, image: &Image, address: u64) -> Option<(u64, Vec<GoCall<'_>>)> {
        let function = self.function_at(address)?;
        // C code that was linked in between Go functions has no such value.
        function.values(function.field(SP_TABLE)?).find(|&(end, _)| address < end)?;
        let name = self.name(function.field(NAME)?)?;
        let without_position = || vec![GoCall { name, file: None, line: None }];
        Some((function.start, function.calls_at(image, name, address).unwrap_or_else(without_position)))
    }

    pub(super) fn has_inline_trees_at(&self, image: &Image, function_data: u64) -> bool {
        let functions = (0..self.function_count).filter_map(|index| self.function(index));
        let mut functions =
            functions.filter(|function| function.inline_tree().is_some()).take(TREES_TO_CHECK).peekable();
        let first_name = |function: Function<'_>| {
            let (name, call_site) = function.inlined_call(image, function_data, 0)?;
            function.value_at(function.field(SP_TABLE)?, call_site)?;
            // Zeroed memory would pass as the first name.
            self.name(name).filter(|_| name != 0)
        };
        functions.peek().is_some() && functions.all(|function| first_name(function).is_some())
    }
}

impl<'a> Function<'a> {
    fn calls_at(self, image: &Image, name: &'a [u8], mut address: u64) -> Option<Vec<GoCall<'a>>> {
        let mut calls = Vec::new();
        while let Some(index) = self.inline_index(address) {
            let (name, call_site) = self.inlined_call(image, self.table.function_data?, index)?;
            calls.push(self.call(self.table.name(name)?, address));
            address = call_site;
            if calls.len() > MAX_INLINE_DEPTH {
                return None;
            }
        }
        calls.push(self.call(name, address));
        calls.reverse();
        Some(calls)
    }

    fn call(self, name: &'a [u8], address: u64) -> GoCall<'a> {
        let line = self.field(LINE_TABLE).and_then(|table| self.value_at(table, address));
        GoCall { name, file: self.file_at(address), line: line.filter(|&line| line != 0) }
    }

    fn file_at(self, address: u64) -> Option<&'a [u8]> {
        let table = self.table;
        let index = self.field(UNIT)? as usize + self.value_at(self.field(FILE_TABLE)?, address)? as usize;
        let offset = u32_at(&table.data, table.units + 4 * index)?;
        string(table.data.get(table.files..table.pc_tables)?.get(offset as usize..)?)
    }

    fn inline_index(self, address: u64) -> Option<u32> {
        self.field(PC_DATA_COUNT).filter(|&count| count as usize > PC_DATA_INLINE_INDEX)?;
        self.value_at(self.field(self.fixed_size() + 4 * PC_DATA_INLINE_INDEX)?, address)
    }

    fn inline_tree(self) -> Option<u32> {
        self.record
            .get(self.fixed_size() - 1)
            .filter(|&&count| usize::from(count) > FUNCTION_DATA_INLINE_TREE)?;
        let index = self.field(PC_DATA_COUNT)? as usize + FUNCTION_DATA_INLINE_TREE;
        self.field(self.fixed_size() + 4 * index).filter(|&offset| offset != u32::MAX)
    }

    /// The offset of the callee's name, and an address whose position is that of the call.
    fn inlined_call(self, image: &Image, function_data: u64, index: u32) -> Option<(u32, u64)> {
        let (size, name_field) = if self.table.is_1_20 { (16, 4) } else { (20, 12) };
        let offset = u64::from(self.inline_tree()?) + size * u64::from(index);
        let entry = image.read_at_address(function_data.checked_add(offset)?, size)?;
        let call_site = self.start.checked_add(u32_at(&entry, name_field + 4)?.into())?;
        Some((u32_at(&entry, name_field)?, call_site))
    }
}
