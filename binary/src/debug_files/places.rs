//! The paths at which each kind of file is sought, in order. `docs/names.md` lists the same.

use std::path::{Path, PathBuf};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// `link_name` is the name that the binary's `.gnu_debuglink` states.
pub(super) fn of_debug_file(
    binary: &Path,
    link_name: Option<&Path>,
    build_id: &[u8],
    symbol_dirs: &[PathBuf],
) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if let Some(name) = link_name {
        paths.extend(in_each(symbol_dirs, name));
        if let Some(folder) = binary.parent() {
            let mirror = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
            paths.extend([folder, &folder.join(".debug"), &mirror].map(|folder| folder.join(name)));
        }
    }
    for copy in in_each(symbol_dirs, binary) {
        let debug_file = with_suffix(&copy, ".debug");
        paths.extend([copy, debug_file]);
    }
    paths.extend(by_build_id(build_id, symbol_dirs));
    paths
}

/// `name` and `id` are what the debug file states of the file that `dwz` made.
pub(super) fn of_shared_dwarf(
    debug_file: &Path,
    name: &Path,
    id: &[u8],
    symbol_dirs: &[PathBuf],
) -> Vec<PathBuf> {
    // The name is relative to the real file, to which a build-id folder may only link.
    let real_path = debug_file.canonicalize().unwrap_or_else(|_| debug_file.to_owned());
    let stated = real_path.parent().map(|folder| folder.join(name));
    stated.into_iter().chain(in_each(symbol_dirs, name)).chain(by_build_id(id, symbol_dirs)).collect()
}

pub(super) fn of_dwp(binary: &Path, symbol_dirs: &[PathBuf]) -> Vec<PathBuf> {
    let package = with_suffix(binary, ".dwp");
    [package.clone()].into_iter().chain(in_each(symbol_dirs, &package)).collect()
}

pub(super) fn of_dwo(binary: &Path, stated: &Path, symbol_dirs: &[PathBuf]) -> Vec<PathBuf> {
    let beside_binary = stated.file_name().map(|name| binary.with_file_name(name));
    [stated.to_owned()].into_iter().chain(beside_binary).chain(in_each(symbol_dirs, stated)).collect()
}

/// A binary that was at `path` when perf recorded it.
pub(super) fn of_binary(
    path: &Path,
    build_id: &[u8],
    perf_cache: Option<&Path>,
    symbol_dirs: &[PathBuf],
) -> Vec<PathBuf> {
    let mut paths = vec![path.to_owned()];
    if let (Some(cache), Some((head, tail))) = (perf_cache, hex(build_id).split_at_checked(2)) {
        // The entry is a folder, or in older versions of perf the file itself.
        let entry = cache.join(".build-id").join(head).join(tail);
        paths.extend([entry.join("elf"), entry.join("vdso"), entry]);
    }
    paths.extend(in_each(symbol_dirs, path));
    paths
}

/// Where a debuginfod client keeps a file, within its cache.
pub(super) fn in_debuginfod_cache(build_id: &[u8]) -> String {
    format!("{}/debuginfo", hex(build_id))
}

pub(super) fn hex(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn by_build_id(build_id: &[u8], symbol_dirs: &[PathBuf]) -> Vec<PathBuf> {
    let hex = hex(build_id);
    let Some((head, tail)) = hex.split_at_checked(2) else { return Vec::new() };
    let standard = format!(".build-id/{head}/{tail}.debug");
    let layouts = [standard.clone(), format!("{head}/{tail}.debug"), in_debuginfod_cache(build_id)];
    let given = symbol_dirs.iter().flat_map(|folder| layouts.iter().map(|layout| folder.join(layout)));
    given.chain([Path::new(SYSTEM_FOLDER).join(standard)]).collect()
}

/// The file name of `path`, in each of the folders.
pub(super) fn in_each(folders: &[PathBuf], path: &Path) -> impl Iterator<Item = PathBuf> {
    folders.iter().filter_map(move |folder| Some(folder.join(path.file_name()?)))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}
