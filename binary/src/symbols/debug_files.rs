//! Gathers the files that describe an image.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use crate::image::{Image, build_id_paths};

use super::SymbolOptions;
use super::debuginfod::Debuginfod;

const MAX_MINI_DEBUG_INFO: u64 = 256 << 20;
/// Enough for the dictionary of `xz -9`.
const MAX_XZ_MEMORY_KIB: u32 = 80 << 10;

pub(super) struct DebugFiles {
    /// A file with a symbol table, besides the image.
    pub symbols: Option<Arc<Image>>,
    /// The image itself or its debug file.
    pub dwarf: Option<Arc<Image>>,
    /// What `dwz` moved out of that file.
    pub shared_dwarf: Option<Arc<Image>>,
}

impl DebugFiles {
    pub fn find(image: &Arc<Image>, options: &SymbolOptions, warnings: &mut Vec<String>) -> Self {
        let has_dwarf = |file: &Arc<Image>| has_section(file, ".debug_info");
        let mut servers = Debuginfod::new(&options.debuginfod_urls, warnings);
        let mut separate = None;
        if !has_dwarf(image) || !has_section(image, ".symtab") {
            separate = image.shared_debug_file(&options.symbol_dirs).cloned();
        }
        if let Some(elf) = image.elf().filter(|_| !separate.iter().chain([image]).any(has_dwarf)) {
            let is_ours = |file: &Image| file.elf().is_some_and(|theirs| elf.is_same_build(theirs));
            separate = servers.fetch(&elf.build_id, is_ours).map(Arc::new).or(separate);
        }
        let dwarf = [image].into_iter().chain(&separate).find(|file| has_dwarf(file)).cloned();
        let shared_dwarf = dwarf.as_ref().and_then(|dwarf| shared_dwarf(dwarf, options, &mut servers));
        let symbols = separate.filter(|file| has_section(file, ".symtab"));
        let symbols = symbols.or_else(|| mini_debug_info(image).map(Arc::new));
        Self { symbols, dwarf, shared_dwarf: shared_dwarf.map(Arc::new) }
    }
}

fn has_section(file: &Image, name: &str) -> bool {
    file.elf().is_some_and(|elf| elf.section(name).is_some())
}

/// A compressed ELF file within the image, with the symbols that `.dynsym` lacks.
fn mini_debug_info(image: &Image) -> Option<Image> {
    let packed = image.section_data(".gnu_debugdata")?;
    let mut bytes = Vec::new();
    let stream = lzma_rust2::XzReader::new_mem_limit(&packed[..], false, MAX_XZ_MEMORY_KIB);
    stream.take(MAX_MINI_DEBUG_INFO).read_to_end(&mut bytes).ok()?;
    Some(Image::from_bytes(image.path(), bytes))
}

fn shared_dwarf(dwarf: &Image, options: &SymbolOptions, servers: &mut Debuginfod<'_>) -> Option<Image> {
    let (name, id) = match dwarf.section_data(".gnu_debugaltlink") {
        Some(link) => split_at_nul(&link)?,
        None => supplementary_link(dwarf)?,
    };
    let is_ours = |file: &Image| {
        file.elf().is_some_and(|elf| elf.build_id == id)
            || supplementary_link(file).is_some_and(|link| link.1 == id)
    };
    let name = Path::new(OsStr::from_bytes(&name));
    // The name is relative to the real file, to which a build-id folder may only link.
    let real_path = dwarf.path().canonicalize().unwrap_or_else(|_| dwarf.path().to_owned());
    let mut paths = vec![real_path.parent()?.join(name)];
    paths.extend(options.symbol_dirs.iter().filter_map(|folder| Some(folder.join(name.file_name()?))));
    paths.extend(build_id_paths(&id, &options.symbol_dirs));
    let local = paths.iter().filter_map(|path| Image::open(path).ok()).find(is_ours);
    local.or_else(|| servers.fetch(&id, is_ours))
}

/// DWARF 5's form of the link: a version, a flag, the name, and the id after its length.
fn supplementary_link(file: &Image) -> Option<(Vec<u8>, Vec<u8>)> {
    let (name, rest) = split_at_nul(file.section_data(".debug_sup")?.get(3..)?)?;
    Some((name, rest.get(1..).filter(|id| !id.is_empty())?.to_vec()))
}

fn split_at_nul(bytes: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let nul = memchr::memchr(0, bytes).filter(|nul| nul + 1 < bytes.len())?;
    Some((bytes[..nul].to_vec(), bytes[nul + 1..].to_vec()))
}
