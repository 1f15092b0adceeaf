//! What a conversion has learnt of why names and callers are missing. The summary's advice rests on it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Runtime;

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Causes {
    /// By [`super::Library::key`], for those that have any.
    pub libraries: BTreeMap<String, LibraryFacts>,
    /// CPU time in stacks that are truncated because they went on beyond the copy in their sample.
    pub cut_ns: u64,
    /// The size of that copy in bytes; 0 if the samples had none.
    pub stack_window: u32,
    pub options: GivenOptions,
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LibraryFacts {
    /// The runtime that lives in the file.
    pub runtime: Option<Runtime>,
    /// `None` if no other file could give it more names.
    pub missing_names: Option<MissingNames>,
}

/// Why a library's functions have no names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum MissingNames {
    /// It is stripped, and no debug file was found.
    Stripped,
    /// It is stripped, and the debug file at this path is of another build.
    WrongDebugFile(String),
    /// It is not a 64-bit ELF file, or it changed after it was opened.
    Unreadable,
    /// The file that ran could not be opened.
    Gone,
}

/// What the user asked for, so that no advice asks for it again.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GivenOptions {
    pub symbol_dir: bool,
    pub debuginfod: bool,
    /// In bytes; `None` in an import of `perf.data`.
    pub stack_size: Option<u32>,
    /// Whether sampling is known to have been on from the start of each run to its end.
    pub samples_whole_runs: bool,
}
