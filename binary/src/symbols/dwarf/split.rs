//! Split DWARF: the entries of a unit that stayed behind in a `.dwo` file or a `.dwp` package.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use gimli::{DwarfPackage, SectionId};

use super::file::{DwarfFile, Unit, section, sections};
use crate::debug_files::SplitDwarfSearch;
use crate::image::Image;
use crate::symbols::paged::Paged;

pub(super) struct SplitFiles {
    search: SplitDwarfSearch,
    packages: OnceCell<Vec<DwarfPackage<Paged>>>,
}

impl SplitFiles {
    pub fn new(binary: &Image, symbol_dirs: &[PathBuf]) -> Self {
        Self { search: SplitDwarfSearch::new(binary, symbol_dirs), packages: OnceCell::new() }
    }

    /// The full unit, if `skeleton` stands for one and a file has one with the same id.
    pub fn unit_for(&self, skeleton: &Unit) -> Option<Unit> {
        let id = skeleton.parsed.dwo_id?;
        let parent = &skeleton.file.dwarf;
        let unit_in = |dwarf| {
            let file = DwarfFile::new(dwarf, None);
            let units = file.unit_offsets().filter_map(|offset| file.parse_unit(offset));
            let mut parsed = { units }.find(|unit| unit.dwo_id == Some(id))?;
            parsed.copy_relocated_attributes(&skeleton.parsed);
            Some(Unit { file, parsed: Rc::new(parsed) })
        };
        let packaged = self.packages().iter().find_map(|package| unit_in(package.find_cu(id, parent).ok()??));
        packaged.or_else(|| {
            self.search.loose_file(&stated_path(skeleton)?, |image| {
                let mut dwarf = sections(&Arc::new(image), SectionId::dwo_name);
                dwarf.make_dwo(parent);
                unit_in(dwarf)
            })
        })
    }

    fn packages(&self) -> &[DwarfPackage<Paged>] {
        let read = |image| {
            let image = Arc::new(image);
            let load = |id: SectionId| Ok::<_, gimli::Error>(section(&image, id.dwo_name()));
            DwarfPackage::load(load, Paged::empty()).ok()
        };
        self.packages.get_or_init(|| self.search.packages(read))
    }
}

/// Where the compiler wrote the unit's `.dwo` file.
fn stated_path(skeleton: &Unit) -> Option<PathBuf> {
    let name = skeleton.string(skeleton.parsed.dwo_name().ok()??)?;
    Some(Path::new(OsStr::from_bytes(&skeleton.folder())).join(OsStr::from_bytes(&name)))
}
