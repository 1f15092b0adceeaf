//! Merges the file's function, frame and stack tables into the model's.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::raw::{self, cell};
use super::{Result, at, damaged};
use crate::interned::Interned;
use crate::model::{Category, Frame, Function, Library, Profile, Stack, StackIndex, Tier};

pub struct Merger {
    libraries: Vec<Library>,
    /// By category, then subcategory. Never empty inside.
    categories: Vec<Vec<Category>>,
    functions: Interned<Function>,
    frames: Interned<Frame>,
    stacks: Interned<Stack>,
}

impl Merger {
    pub fn new(libs: Vec<raw::Lib>, categories: &[raw::Category]) -> Self {
        Self {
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
            .map(|row| function(tables, row, strings, sources))
            .collect::<Result<Vec<_>>>()?;
        let mut known = FxHashMap::default();
        let frames = (0..tables.frame_table.func.len())
            .map(|row| self.frame(&tables.frame_table, row, &functions, &mut known))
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
        table: &raw::FrameTable,
        row: usize,
        functions: &[Function],
        known: &mut FxHashMap<(u32, Option<u32>), u32>,
    ) -> Result<u32> {
        let function = at(functions, table.func[row] as usize, "funcTable")?;
        let library = cell(&table.lib, row).number().or(function.library);
        if let Some(library) = library {
            at(&self.libraries, library as usize, "libs")?;
        }
        let category = match cell(&table.category, row).index().and_then(|index| self.categories.get(index)) {
            Some(tiers) => {
                *cell(&table.subcategory, row).index().and_then(|i| tiers.get(i)).unwrap_or(&tiers[0])
            }
            None => Category::Other,
        };
        let function = *known
            .entry((table.func[row], library))
            .or_insert_with(|| self.functions.index(Function { library, ..function.clone() }));
        Ok(self.frames.index(Frame {
            function,
            category,
            address: cell(&table.address, row).number(),
            line: cell(&table.line, row).number(),
            inline_depth: cell(&table.inline_depth, row).number().map_or(0, |depth| depth.min(0xffff) as u16),
        }))
    }

    /// The stack that ends in a label of ours.
    pub fn label(&mut self, parent: Option<StackIndex>, name: &str, category: Category) -> StackIndex {
        let function = Function { name: name.into(), library: None, file: None, is_script: false };
        let function = self.functions.index(function);
        let frame =
            self.frames.index(Frame { function, category, address: None, line: None, inline_depth: 0 });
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

fn function(
    tables: &raw::Tables,
    row: usize,
    strings: &[Arc<str>],
    sources: &raw::Sources,
) -> Result<Function> {
    let table = &tables.func_table;
    let string = |index| at(strings, index, "stringArray").cloned();
    let file = match cell(&table.source, row).index() {
        Some(source) => *at(&sources.filename, source, "sources")?,
        None => cell(&table.file_name, row),
    };
    let library = match (cell(&table.resource, row).index(), &tables.resource_table.lib) {
        (Some(resource), Some(libs)) => at(libs, resource, "resourceTable")?.number(),
        _ => None,
    };
    Ok(Function {
        name: string(table.name[row] as usize)?,
        library,
        file: file.index().map(string).transpose()?,
        is_script: table.is_js.as_ref().is_some_and(|flags| flags[row] == true || flags[row] == 1),
    })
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
