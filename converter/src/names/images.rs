//! The files in which samples fell, and what is known of each.

use std::collections::BTreeMap;
use std::sync::Arc;

use forkprof_binary::image::{Image, VDSO_NAME};
use forkprof_binary::symbols::NameSource;
use forkprof_profile::interned::Interned;
use forkprof_profile::model::{FileStamp, Library, LibraryFacts, LibraryIndex, MissingNames};
use forkprof_recorder::event::ImageId;
use forkprof_recorder::runtime_in;

const LISTED_FILES: usize = 3;

#[derive(Default)]
pub struct Images {
    /// By id.
    entries: Vec<ImageEntry>,
    /// The libraries that had a frame and no file to name it from.
    missing: Interned<LibraryIndex>,
}

pub struct ImageEntry {
    pub library: LibraryIndex,
    pub base_address: u64,
    /// `None` if it could not be had, and once it is retired.
    pub image: Option<Arc<Image>>,
    stamp: FileStamp,
    facts: LibraryFacts,
}

impl Images {
    pub fn add(
        &mut self,
        library: LibraryIndex,
        base_address: u64,
        stamp: FileStamp,
        image: Option<Arc<Image>>,
    ) {
        let facts = match &image {
            Some(image) => LibraryFacts { runtime: runtime_in(image), missing_names: None },
            None => LibraryFacts { runtime: None, missing_names: Some(MissingNames::Gone) },
        };
        if let (Some(image), Some(runtime)) = (&image, facts.runtime) {
            log::info!("{image:?}: its symbols show that it is {}", runtime.name());
        }
        self.entries.push(ImageEntry { library, base_address, image, stamp, facts });
    }

    pub fn get(&self, id: ImageId) -> Option<&ImageEntry> {
        self.entries.get(id.0 as usize)
    }

    /// Lets go of the file, and tells whether there was one.
    pub fn retire(&mut self, id: ImageId) -> bool {
        self.entries.get_mut(id.0 as usize).and_then(|entry| entry.image.take()).is_some()
    }

    pub fn note_missing(&mut self, library: LibraryIndex) {
        self.missing.index(library);
    }

    pub fn note_source(&mut self, id: ImageId, source: NameSource) {
        self.entries[id.0 as usize].facts.missing_names = match source {
            NameSource::Complete => None,
            // Go's table leaves out the functions that were written in C.
            NameSource::Stripped | NameSource::GoTable => Some(MissingNames::Stripped),
            NameSource::WrongDebugFile(path) => {
                Some(MissingNames::WrongDebugFile(path.display().to_string()))
            }
            NameSource::Unreadable => Some(MissingNames::Unreadable),
        };
    }

    pub fn facts(&self, libraries: &[Library]) -> BTreeMap<String, LibraryFacts> {
        let mut facts = BTreeMap::new();
        for entry in &self.entries {
            let library = &libraries[entry.library as usize];
            // The vDSO is stripped, but not by anyone whom advice could reach.
            if library.path != VDSO_NAME {
                // Of two states of one build, the one that lacks names explains the unnamed frames.
                let known: &mut LibraryFacts = facts.entry(library.key()).or_default();
                if known.missing_names.is_none() {
                    known.clone_from(&entry.facts);
                }
            }
        }
        facts.retain(|_, known| *known != LibraryFacts::default());
        facts
    }

    /// By path, of the files that have no build id, where only one ran.
    pub fn stamps(&self, libraries: &[Library]) -> BTreeMap<String, FileStamp> {
        let mut stamps = BTreeMap::new();
        for entry in &self.entries {
            let Library { path, build_id, .. } = &libraries[entry.library as usize];
            if build_id.is_empty() {
                stamps.entry(path).or_insert(Some(entry.stamp)).take_if(|first| *first != entry.stamp);
            }
        }
        stamps.into_iter().filter_map(|(path, stamp)| Some((path.clone(), stamp?))).collect()
    }

    /// Lists the files that could not be had.
    pub fn warning(&self, libraries: &[Library]) -> Option<String> {
        let missing = Some(&self.missing.items).filter(|missing| !missing.is_empty())?;
        let paths = missing.iter().take(LISTED_FILES).map(|&library| &*libraries[library as usize].path);
        let mut list = paths.collect::<Vec<_>>().join(", ");
        if missing.len() > LISTED_FILES {
            list += &format!(" and {} more", missing.len() - LISTED_FILES);
        }
        Some(format!("left unnamed, since the file that ran is gone, has changed or cannot be read: {list}"))
    }
}
