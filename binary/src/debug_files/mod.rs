//! Finds the other files that describe an image: its debug file, the file that `dwz` shares between debug
//! files, split DWARF, and a copy of a binary that has been replaced since it ran.
//!
//! Every search has the same shape. `places` lists the paths to try, and `search` opens each in turn, checks
//! that it belongs to this very build, and logs the outcome. A file is never trusted for its name alone.

pub(crate) mod debuginfod;
mod identity;
mod links;
mod places;
mod search;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::image::{DebugFile, Image};
use debuginfod::Debuginfod;
pub(crate) use identity::is_same_build;
use links::{DebugLink, SharedLink};
use search::{Rejection, search};

const MAX_MINI_DEBUG_INFO: u64 = 256 << 20;
/// Enough for the dictionary of `xz -9`.
const MAX_XZ_MEMORY_KIB: u32 = 80 << 10;

/// The files from which an image's names are read.
pub(crate) struct DebugFiles {
    /// A file with a symbol table, besides the image.
    pub symbols: Option<Arc<Image>>,
    /// The image itself or its debug file.
    pub dwarf: Option<Arc<Image>>,
    /// What `dwz` moved out of that file.
    pub shared_dwarf: Option<Arc<Image>>,
}

impl DebugFiles {
    pub fn find(image: &Arc<Image>, symbol_dirs: &[PathBuf], servers: &mut Debuginfod<'_>) -> Self {
        let has_dwarf = |file: &Arc<Image>| file.has_section(".debug_info");
        let mut separate = None;
        if !has_dwarf(image) || !image.has_section(".symtab") {
            separate = local_debug_file(image, symbol_dirs).cloned();
        }
        if let Some(elf) = image.elf().filter(|_| !separate.iter().chain([image]).any(has_dwarf)) {
            let is_ours = |file: &Image| file.elf().is_some_and(|theirs| is_same_build(elf, theirs));
            separate = servers.fetch(&elf.build_id, is_ours).map(Arc::new).or(separate);
        }
        let dwarf = [image].into_iter().chain(&separate).find(|file| has_dwarf(file)).cloned();
        let shared_dwarf = dwarf.as_ref().and_then(|dwarf| shared_dwarf(dwarf, symbol_dirs, servers));
        let symbols = separate.filter(|file| file.has_section(".symtab"));
        let symbols = symbols.or_else(|| mini_debug_info(image).map(Arc::new));
        Self { symbols, dwarf, shared_dwarf: shared_dwarf.map(Arc::new) }
    }
}

/// The file on this machine that holds `image`'s symbols and DWARF.
///
/// The image keeps the first call's answer, so that the unwinder and the symbolizer share one search.
pub fn local_debug_file<'a>(image: &'a Image, symbol_dirs: &[PathBuf]) -> Option<&'a Arc<Image>> {
    match image.debug_file.get_or_init(|| search_debug_file(image, symbol_dirs)) {
        DebugFile::Found(file) => Some(file),
        DebugFile::OfAnotherBuild(_) | DebugFile::Missing => None,
    }
}

/// Prefers a file with DWARF to one that has only symbols.
fn search_debug_file(image: &Image, symbol_dirs: &[PathBuf]) -> DebugFile {
    let Some(elf) = image.elf() else { return DebugFile::Missing };
    let link = DebugLink::of(image);
    let link_name = link.as_ref().map(|link| &*link.name);
    let has_dwarf = |file: &Image| file.has_section(".debug_info") || file.has_section(".debug_frame");
    let mut of_another_build = None;
    let check = |file: Image| {
        if file.contents().stamp() == image.contents().stamp() {
            Err(Rejection::Itself)
        } else if !has_dwarf(&file) && !file.has_section(".symtab") {
            Err(Rejection::NoSymbols)
        } else if identity::is_debug_file_of(image, link.as_ref(), &file) {
            Ok(Arc::new(file))
        } else {
            of_another_build.get_or_insert_with(|| file.path().to_owned());
            Err(Rejection::AnotherBuild)
        }
    };
    let mut with_symbols_only = None;
    let places = places::of_debug_file(image.path(), link_name, &elf.build_id, symbol_dirs);
    for file in search("debug file", image.path(), places, check) {
        if has_dwarf(&file) {
            return DebugFile::Found(file);
        }
        with_symbols_only.get_or_insert(file);
    }
    match (with_symbols_only, of_another_build) {
        (Some(file), _) => DebugFile::Found(file),
        (None, Some(path)) => DebugFile::OfAnotherBuild(path),
        (None, None) => DebugFile::Missing,
    }
}

/// A compressed ELF file within the image, with the symbols that `.dynsym` lacks.
fn mini_debug_info(image: &Image) -> Option<Image> {
    let packed = image.section_data(".gnu_debugdata")?;
    let mut bytes = Vec::new();
    let stream = lzma_rust2::XzReader::new_mem_limit(&packed[..], false, MAX_XZ_MEMORY_KIB);
    stream.take(MAX_MINI_DEBUG_INFO).read_to_end(&mut bytes).ok()?;
    Some(Image::from_bytes(image.path(), bytes))
}

fn shared_dwarf(dwarf: &Image, symbol_dirs: &[PathBuf], servers: &mut Debuginfod<'_>) -> Option<Image> {
    let link = SharedLink::of(dwarf)?;
    let is_ours = |file: &Image| link.leads_to(file);
    let places = places::of_shared_dwarf(dwarf.path(), &link.name, &link.id, symbol_dirs);
    let check = |file| Some(file).filter(is_ours).ok_or(Rejection::AnotherBuild);
    let local = search("shared DWARF", dwarf.path(), places, check).next();
    let found = local.or_else(|| servers.fetch(&link.id, is_ours));
    if found.is_none() {
        log::info!("{dwarf:?}: its shared DWARF {:?} was not found, so inlined calls lack names", link.name);
    }
    found
}

/// Finds the split DWARF of one binary. `read` gives `None` for a file that is not the one sought.
pub(crate) struct SplitDwarfSearch {
    binary: PathBuf,
    symbol_dirs: Vec<PathBuf>,
}

impl SplitDwarfSearch {
    pub fn new(binary: &Image, symbol_dirs: &[PathBuf]) -> Self {
        Self { binary: binary.path().to_owned(), symbol_dirs: symbol_dirs.to_vec() }
    }

    /// Every `.dwp` package that has the binary's name.
    pub fn packages<T>(&self, read: impl Fn(Image) -> Option<T>) -> Vec<T> {
        let places = places::of_dwp(&self.binary, &self.symbol_dirs);
        search("DWARF package", &self.binary, places, |file| read(file).ok_or(Rejection::Damaged)).collect()
    }

    /// The `.dwo` file that the compiler wrote to `stated`.
    pub fn loose_file<T>(&self, stated: &Path, read: impl Fn(Image) -> Option<T>) -> Option<T> {
        let places = places::of_dwo(&self.binary, stated, &self.symbol_dirs);
        let check = |file| read(file).ok_or(Rejection::AnotherBuild);
        let found = search("split DWARF", &self.binary, places, check).next();
        if found.is_none() {
            log::info!("{:?}: {stated:?} was not found, so its code lacks inlined calls", self.binary);
        }
        found
    }
}

/// Finds a binary by the build id that an earlier recording noted.
pub struct BuildSearch {
    /// The folder in which perf keeps a copy of each binary that it has sampled.
    pub perf_cache: Option<PathBuf>,
    pub symbol_dirs: Vec<PathBuf>,
}

impl BuildSearch {
    /// The file at `path`, or else a copy of it, whose build id `is_wanted`. `id` is as perf spells it.
    pub fn find(&self, path: &Path, id: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> Option<Image> {
        let places = places::of_binary(path, id, self.perf_cache.as_deref(), &self.symbol_dirs);
        let check = |file: Image| match file.elf() {
            Some(elf) if is_wanted(&elf.build_id) => Ok(file),
            _ => Err(Rejection::AnotherBuild),
        };
        let found = search("binary", path, places, check).next()?;
        if found.path() != path {
            log::info!("{path:?}: read from the copy {found:?}, which has the recorded build id");
        }
        Some(found.with_path(path.to_owned()))
    }

    /// A program of the same name in one of the symbol folders, and its place. Nothing proves that it is the same.
    pub fn by_name(&self, path: &Path) -> Option<(Image, PathBuf)> {
        places::in_each(&self.symbol_dirs, path).find_map(|place| {
            let found = Image::open(&place).ok().filter(|found| found.elf().is_some())?;
            Some((found.with_path(path.to_owned()), place))
        })
    }
}
