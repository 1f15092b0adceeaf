//! Finds the file behind a recorded mapping, and makes sure that it is the one that ran.

use std::path::PathBuf;
use std::sync::Arc;

use forkprof_binary::debug_files::BuildSearch;
use forkprof_binary::image::{Contents, Image, Stamp};
use rustc_hash::FxHashMap;

use super::facts::{BuildId, Facts};
use crate::kernel::records::MapRequest;
use crate::kernel::time::MILLISECOND;
use crate::kernel::vdso;
use crate::record::MappedFile;
use crate::source::mapped_file::open_mapped;

/// The times of two files can seem out of order by a scheduler tick.
const FILE_CLOCK_LAG: u64 = 10 * MILLISECOND;

const LISTED_FILES: usize = 3;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    path: Vec<u8>,
    inode: ((u32, u32), u64, u64),
    build_id: Option<BuildId>,
}

struct Known {
    /// `None` for a file of generated code.
    file: Option<Arc<MappedFile>>,
    /// When the file got its contents, if a mapping from before then may have been of others.
    modified_unix: Option<u64>,
}

pub(super) struct Files {
    by_build_id: BuildSearch,
    /// When the recording had ended.
    pub written_unix: Option<u64>,
    known: FxHashMap<Key, Known>,
    unnamed: FxHashMap<PathBuf, Arc<MappedFile>>,
    /// By recorded path: the file of that name in a symbol folder, and its place.
    by_name: FxHashMap<PathBuf, Option<(Arc<MappedFile>, PathBuf)>>,
}

impl Files {
    pub fn new(options: &super::Options) -> Self {
        let written = options.written.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        Self {
            by_build_id: BuildSearch {
                perf_cache: options.build_id_cache.clone(),
                symbol_dirs: options.event_options.symbol_dirs.clone(),
            },
            written_unix: written.map(|since| since.as_nanos() as u64),
            known: FxHashMap::default(),
            unnamed: FxHashMap::default(),
            by_name: FxHashMap::default(),
        }
    }

    /// `None` for memory that holds generated code.
    pub fn open(&mut self, time: u64, request: &MapRequest<'_>, facts: &Facts) -> Option<Arc<MappedFile>> {
        if request.is_anonymous() || request.path.starts_with(b"/memfd:") {
            return None;
        }
        if request.is_vdso() && !vdso::is_ours(request.addresses.start) {
            return Some(self.unnamed(request));
        }
        let inode = (request.device, request.inode, request.generation);
        let key = Key { path: request.path.to_vec(), inode, build_id: build_id(request, facts) };
        let known = match self.known.get(&key) {
            Some(known) => known,
            None => {
                let known = self.look_for(request, facts);
                self.known.entry(key).or_insert(known)
            }
        };
        // A process that perf found running has no time on its mappings.
        let mapped_by =
            if time == 0 { self.written_unix } else { facts.latest_unix(time, self.written_unix) };
        match known.modified_unix.zip(mapped_by) {
            Some((modified, mapped)) if modified > mapped.saturating_add(FILE_CLOCK_LAG) => {
                let path = request.plain_path();
                if !self.unnamed.contains_key(path) {
                    log::info!("{path:?}: ignored where it was mapped before its last change");
                }
                Some(self.stand_in(request, facts))
            }
            _ => known.file.clone(),
        }
    }

    fn look_for(&mut self, request: &MapRequest<'_>, facts: &Facts) -> Known {
        let Some(image) = self.find(request, facts) else {
            return Known { file: Some(self.stand_in(request, facts)), modified_unix: None };
        };
        let modified = u64::try_from(image.contents().stamp().modified_ns).ok();
        // perf reads build ids as it ends, so they prove nothing of a file that changed while it recorded.
        let changed_meanwhile = || {
            let now = request.plain_path().metadata().ok()?;
            u64::try_from(Stamp::of(&now).modified_ns).ok().filter(|&time| Some(time) <= self.written_unix)
        };
        let modified_unix = match build_id(request, facts) {
            None => modified,
            Some(_) if request.build_id.is_empty() => changed_meanwhile(),
            Some(_) => None,
        };
        let is_elf = image.read(0, 4).is_some_and(|magic| magic == object::elf::ELFMAG);
        let file = is_elf.then(|| MappedFile::new(request.plain_path().into(), Some(Arc::new(image))));
        Known { file, modified_unix }
    }

    /// The mapped file by its build id, or by its inode if the recording has no id for it.
    pub fn find(&self, request: &MapRequest<'_>, facts: &Facts) -> Option<Image> {
        let path = request.plain_path();
        let Some(id) = build_id(request, facts) else {
            if request.is_vdso() {
                return vdso::image().filter(|_| facts.os_release.is_empty() || facts.has_our_release());
            }
            return Some(Image::new(path.into(), open_inode(request)?));
        };
        let is_wanted = |found: &[u8]| id.matches(found);
        let own_vdso = request.is_vdso().then(vdso::image).flatten();
        own_vdso
            .filter(|vdso| vdso.elf().is_some_and(|elf| is_wanted(&elf.build_id)))
            .or_else(|| self.by_build_id.find(path, &id.0, is_wanted))
    }

    /// For a file that is not there as it ran. With no build id to check, the user's word must do.
    fn stand_in(&mut self, request: &MapRequest<'_>, facts: &Facts) -> Arc<MappedFile> {
        let path = request.plain_path();
        let find = || {
            let (image, place) = self.by_build_id.by_name(path)?;
            Some((MappedFile::new(path.into(), Some(Arc::new(image))), place))
        };
        let found =
            build_id(request, facts).is_none().then(|| self.by_name.entry(path.into()).or_insert_with(find));
        match found {
            Some(Some((file, _))) => file.clone(),
            _ => self.unnamed(request),
        }
    }

    /// The warning for the files that were taken on trust.
    pub fn note(&self) -> Option<String> {
        let places = self.by_name.values().flatten().map(|(_, place)| place.display().to_string());
        let mut places: Vec<_> = places.collect();
        places.sort_unstable();
        let more = places.split_off(places.len().min(LISTED_FILES)).len();
        places.extend((more > 0).then(|| format!("and {more} more")));
        (!places.is_empty()).then(|| {
            format!(
                "perf stored no build id, so these files were matched by name alone, and give wrong names unless \
                 they are the builds that ran: {}",
                places.join(", ")
            )
        })
    }

    fn unnamed(&mut self, request: &MapRequest<'_>) -> Arc<MappedFile> {
        let path = request.plain_path();
        self.unnamed.entry(path.into()).or_insert_with(|| MappedFile::new(path.into(), None)).clone()
    }
}

fn build_id(request: &MapRequest<'_>, facts: &Facts) -> Option<BuildId> {
    match request.build_id {
        [] => facts.build_ids.get(request.path).cloned(),
        id => Some(BuildId(id.to_vec())),
    }
}

/// The file at the mapping's path, unless the record shows that it is another.
pub(super) fn open_inode(request: &MapRequest<'_>) -> Option<Contents> {
    // The paths come from the input, and merely to open a device can set it off.
    let path = Some(request.plain_path()).filter(|path| path.is_file())?;
    if request.inode == 0 {
        return Contents::open(path).ok();
    }
    let Some((file, metadata)) = open_mapped(path, request) else {
        log::info!("{path:?}: ignored, as it cannot be read or has another inode than the recorded one");
        return None;
    };
    Some(Contents::from_file(file, Stamp::of(&metadata), path))
}
