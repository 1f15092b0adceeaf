//! Names for addresses. Addresses are as the file states them.

mod code;
mod demangle;
mod kernel;
mod paged;
mod table;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use forkprof_recorder::image::Image;

use code::Code;
use demangle::{demangle, text};
pub(crate) use kernel::KernelSymbols;
use table::SymbolTable;

/// Where to look for debug files, besides the system's folders.
#[derive(Debug, Clone, Default)]
pub struct SymbolOptions {
    pub symbol_dirs: Vec<PathBuf>,
    /// With none, the network is not used.
    pub debuginfod_urls: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Resolved {
    /// The start of the symbol or the unwind entry, or else the address itself.
    pub function_start: u64,
    /// The real function, then what is inlined into it. Empty if there is no name.
    pub calls: Vec<Call>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Call {
    pub name: Arc<str>,
    /// The source file that `line` is in.
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
}

/// Names the addresses of one image.
pub(crate) struct Symbolizer {
    image: Arc<Image>,
    table: SymbolTable,
    warnings: Vec<String>,
}

impl Symbolizer {
    pub fn new(image: Arc<Image>, options: &SymbolOptions) -> Self {
        let others = Vec::from_iter(image.shared_debug_file(&options.symbol_dirs).cloned());
        let table = SymbolTable::new(&image, image.elf().map(Code::of).unwrap_or_default(), &others);
        Self { image, table, warnings: Vec::new() }
    }

    pub fn resolve(&mut self, address: u64) -> Resolved {
        if let Some((function_start, calls)) =
            self.image.go_table().and_then(|go| go.calls_at(&self.image, address))
        {
            let calls = calls.iter().map(|call| Call {
                name: text(call.name),
                file: call.file.map(text),
                line: call.line,
            });
            return Resolved { function_start, calls: calls.collect() };
        }
        let symbol = self.table.range_at(address);
        let name = symbol.as_ref().and_then(|symbol| self.table.name_at(symbol.start));
        let function = symbol.or_else(|| self.image.cfi().function_at(address));
        let calls = Vec::from_iter(name.map(|name| Call { name: demangle(&name), file: None, line: None }));
        Resolved { function_start: function.map_or(address, |function| function.start), calls }
    }

    /// Every named function, by address.
    pub fn symbols(&mut self) -> Vec<(Range<u64>, Arc<str>)> {
        let named = |range: Range<u64>| Some((range.clone(), demangle(&self.table.name_at(range.start)?)));
        self.table.ranges().filter_map(named).collect()
    }

    /// What went wrong since the last call that the user can do something about.
    pub fn warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }
}
