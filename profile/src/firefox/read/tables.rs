//! Merges the file's function, frame and stack tables into the model's.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::raw::{self, FrameTable, FuncTable, cell, flagged_cell, has_flag};
use super::{Result, at, damaged};
use crate::interned::Interned;
use crate::model::{Category, Frame, Function, Library, Profile, Stack, StackIndex, Tier};

pub struct Merger {
    libraries: Vec<Library>,
    /// By name.
    library_numbers: FxHashMap<String, u32>,
    /// By category, then subcategory. Never empty inside.
    categories: Vec<Vec<Category>>,
    functions: Interned<Function>,
    frames: Interned<Frame>,
    stacks: Interned<Stack>,
}

impl Merger {
    pub fn new(libs: Vec<raw::Lib>, categories: &[raw::Category]) -> Self {
        Self {
            library_numbers: libs.iter().map(|lib| lib.name.clone()).zip(0..).collect(),
            libraries: libs.into_iter().map(library).collect(),
            categories: categories.iter().map(subcategories).collect(),
            functions: Interned::default(),
            frames: Interned::default(),
            stacks: Interned::default(),
        }
    }

    /// Returns the model's index for each row of the stack table.
    pub fn add(
        &mut self,
        tables: &raw::Tables,
        strings: &[Arc<str>],
        sources: &raw::Sources,
    ) -> Result<Vec<StackIndex>> {
        let Some(table) = &tables.stack_table else { return Ok(Vec::new()) };
        table.check()?;
        tables.frame_table.check()?;
        tables.func_table.check()?;
        let functions = (0..tables.func_table.name.len())
            .map(|row| self.function(tables, row, strings, sources))
            .collect::<Result<Vec<_>>>()?;
        let mut known = FxHashMap::default();
        let frames = (0..tables.frame_table.func.len())
            .map(|row| self.frame(tables, row, &functions, &mut known))
            .collect::<Result<Vec<_>>>()?;
        let mut stacks: Vec<StackIndex> = Vec::with_capacity(table.frame.len());
        for (row, &frame) in table.frame.iter().enumerate() {
            let parent = match parent_row(table, row)? {
                Some(parent) if parent < row => Some(stacks[parent]),
                Some(_) => return Err(damaged(format!("stack {row} comes before its caller"))),
                None => None,
            };
            let frame = *at(&frames, frame as usize, "frameTable")?;
            stacks.push(self.stacks.index(Stack { parent, frame }));
        }
        Ok(stacks)
    }

    /// `known` spares hashing a function's name for each of its frames.
    fn frame(
        &mut self,
        tables: &raw::Tables,
        row: usize,
        functions: &[Function],
        known: &mut FxHashMap<(u32, Option<u32>), u32>,
    ) -> Result<u32> {
        let table = &tables.frame_table;
        let flagged = |column, flag| flagged_cell(column, row, &table.flags, flag);
        let function = at(functions, table.func[row] as usize, "funcTable")?;
        let library = flagged(&table.lib, FrameTable::HAS_ADDRESS).number().or(function.library);
        if let Some(library) = library {
            at(&self.libraries, library as usize, "libs")?;
        }
        let category = flagged(&table.category, FrameTable::HAS_CATEGORY).index();
        let category = match category.and_then(|index| self.categories.get(index)) {
            Some(tiers) => {
                *cell(&table.subcategory, row).index().and_then(|i| tiers.get(i)).unwrap_or(&tiers[0])
            }
            None => Category::Other,
        };
        let function = *known
            .entry((table.func[row], library))
            .or_insert_with(|| self.functions.index(Function { library, ..function.clone() }));
        let symbol = flagged(&table.native_symbol, FrameTable::HAS_SYMBOL).index();
        let is_inlined = has_flag(&table.flags, row, FrameTable::IS_INLINED);
        let inline_depth = cell(&table.inline_depth, row).number().unwrap_or(is_inlined.into());
        Ok(self.frames.index(Frame {
            function,
            category,
            address: flagged(&table.address, FrameTable::HAS_ADDRESS).number(),
            function_start: symbol.and_then(|symbol| cell(&tables.native_symbols.address, symbol).number()),
            line: flagged(&table.line, FrameTable::HAS_LINE).number(),
            inline_depth: inline_depth.min(0xffff) as u16,
        }))
    }

    fn function(
        &self,
        tables: &raw::Tables,
        row: usize,
        strings: &[Arc<str>],
        sources: &raw::Sources,
    ) -> Result<Function> {
        let table = &tables.func_table;
        let flagged = |column, flag| flagged_cell(column, row, &table.flags, flag).index();
        let string = |index| at(strings, index, "stringArray").cloned();
        let file = match flagged(&table.source, FuncTable::HAS_SOURCE) {
            Some(source) => *at(&sources.filename, source, "sources")?,
            None => cell(&table.file_name, row),
        };
        let library = match (flagged(&table.resource, FuncTable::HAS_RESOURCE), &tables.resource_table.lib) {
            (Some(resource), Some(libs)) => at(libs, resource, "resourceTable")?.number(),
            // A frame with no address, such as the kernel's, then has only the name of its library.
            (Some(resource), None) => cell(&tables.resource_table.name, resource)
                .index()
                .and_then(|name| self.library_numbers.get(&**strings.get(name)?).copied()),
            (None, _) => None,
        };
        let is_js = table.is_js.as_ref().is_some_and(|flags| flags[row] == true || flags[row] == 1);
        Ok(Function {
            name: string(table.name[row] as usize)?,
            library,
            file: file.index().map(string).transpose()?,
            is_script: is_js || has_flag(&table.flags, row, FuncTable::IS_JS),
        })
    }

    /// The stack that ends in a label of ours.
    pub fn label(&mut self, parent: Option<StackIndex>, name: &str, category: Category) -> StackIndex {
        let function = Function { name: name.into(), library: None, file: None, is_script: false };
        let function = self.functions.index(function);
        let frame = self.frames.index(Frame::new(function, category));
        self.stacks.index(Stack { parent, frame })
    }

    pub fn finish(self) -> Profile {
        Profile {
            libraries: self.libraries,
            functions: self.functions.items,
            frames: self.frames.items,
            stacks: self.stacks.items,
            ..Profile::default()
        }
    }
}

fn parent_row(table: &raw::StackTable, row: usize) -> Result<Option<usize>> {
    match (&table.prefix, &table.prefix_offset) {
        (Some(prefixes), _) => Ok(at(prefixes, row, "stackTable.prefix")?.index()),
        (None, Some(offsets)) => match *at(offsets, row, "stackTable.prefixOffset")? as usize {
            0 => Ok(None),
            offset if offset <= row => Ok(Some(row - offset)),
            _ => Err(damaged(format!("the caller of stack {row} lies before the table"))),
        },
        (None, None) => Err(damaged("stackTable has neither prefix nor prefixOffset")),
    }
}

fn library(lib: raw::Lib) -> Library {
    let digits = lib.code_id.unwrap_or_default();
    let byte = |start| u8::from_str_radix(digits.get(start..start + 2)?, 16).ok();
    let build_id: Option<Vec<u8>> = (0..digits.len()).step_by(2).map(byte).collect();
    Library { name: lib.name, path: lib.path.unwrap_or_default(), build_id: build_id.unwrap_or_default() }
}

fn subcategories(raw: &raw::Category) -> Vec<Category> {
    let tier =
        |name: &String| Tier::ALL.into_iter().find(|tier| tier.name() == name).unwrap_or(Tier::Unknown);
    match Category::ALL.into_iter().find(|category| category.name() == raw.name) {
        Some(Category::JavaScript(_)) if !raw.subcategories.is_empty() => {
            raw.subcategories.iter().map(|name| Category::JavaScript(tier(name))).collect()
        }
        Some(category) => vec![category],
        None if raw.name == "Idle" => vec![Category::OffCpu],
        None => vec![Category::Other],
    }
}
