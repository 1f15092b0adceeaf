//! Split DWARF: the entries of a unit that stayed behind in a `.dwo` file or a `.dwp` package.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use crate::image::Image;
use gimli::{DwarfPackage, SectionId};

use super::file::{DwarfFile, Unit, section, sections};
use crate::symbols::paged::Paged;

pub(super) struct SplitFiles {
    /// The binary's folder, and those that the user named.
    folders: Vec<PathBuf>,
    package_name: PathBuf,
    packages: OnceCell<Vec<DwarfPackage<Paged>>>,
}

impl SplitFiles {
    pub fn new(binary: &Image, symbol_dirs: &[PathBuf]) -> Self {
        let folders = binary.path().parent().map(Path::to_owned).into_iter().chain(symbol_dirs.to_vec());
        let mut package_name = binary.file_name().to_owned();
        package_name.push(".dwp");
        Self { folders: folders.collect(), package_name: package_name.into(), packages: OnceCell::new() }
    }

    /// The full unit, if `skeleton` stands for one and a file has one with the same id.
    pub fn unit_for(&self, skeleton: &Unit) -> Option<Unit> {
        let id = skeleton.parsed.dwo_id?;
        let parent = &skeleton.file.dwarf;
        let packaged = self.packages().iter().filter_map(|package| package.find_cu(id, parent).ok()?);
        let loose = self.loose_paths(skeleton).into_iter().flatten().filter_map(|path| {
            let mut dwarf = sections(&Arc::new(Image::open(&path).ok()?), SectionId::dwo_name);
            dwarf.make_dwo(parent);
            Some(dwarf)
        });
        packaged.chain(loose).find_map(|dwarf| {
            let file = DwarfFile::new(dwarf, None);
            let units = file.unit_offsets().filter_map(|offset| file.parse_unit(offset));
            let mut parsed = { units }.find(|unit| unit.dwo_id == Some(id))?;
            parsed.copy_relocated_attributes(&skeleton.parsed);
            Some(Unit { file, parsed: Rc::new(parsed) })
        })
    }

    fn packages(&self) -> &[DwarfPackage<Paged>] {
        let open = |folder: &PathBuf| {
            let image = Arc::new(Image::open(&folder.join(&self.package_name)).ok()?);
            let load = |id: SectionId| Ok::<_, gimli::Error>(section(&image, id.dwo_name()));
            DwarfPackage::load(load, Paged::empty()).ok()
        };
        self.packages.get_or_init(|| self.folders.iter().filter_map(open).collect())
    }

    fn loose_paths(&self, skeleton: &Unit) -> Option<Vec<PathBuf>> {
        let name = skeleton.string(skeleton.parsed.dwo_name().ok()??)?;
        let stated = Path::new(OsStr::from_bytes(&skeleton.folder())).join(OsStr::from_bytes(&name));
        let file_name = stated.file_name()?.to_owned();
        Some([stated].into_iter().chain(self.folders.iter().map(|folder| folder.join(&file_name))).collect())
    }
}
