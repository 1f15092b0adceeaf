//! The two copies of the project, and how to keep each side to its own.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, anyhow};
use forkprof_profile::model::Profile;
use forkprof_reporter::plain;

use super::checkout::{self, ask, git};
use crate::comparing::{Side, Stop};
use crate::failure::Failure;

pub struct Trees {
    /// That of the repository, or else the current folder.
    pub root: PathBuf,
    /// From there to the current folder.
    subfolder: PathBuf,
    pub base: Option<PathBuf>,
    _lock: Option<File>,
}

impl Trees {
    /// `base` is a revision or a folder.
    pub fn new(base: Option<&OsStr>) -> Result<Self, Failure> {
        Self::find(base).map_err(|error| Failure::bad_input(anyhow!("{}", plain(&format!("{error:#}")))))
    }

    fn find(base: Option<&OsStr>) -> anyhow::Result<Self> {
        let current = std::env::current_dir().context("cannot read the current folder")?;
        let top = ask(git(&current).args(["rev-parse", "--show-toplevel"])).map(PathBuf::from);
        let root = top.as_ref().unwrap_or(&current).clone();
        let subfolder = current.strip_prefix(&root).unwrap_or("".as_ref()).to_owned();
        let mut trees = Self { root, subfolder, base: None, _lock: None };
        let Some(base) = base else { return Ok(trees) };
        let is_folder = Path::new(base).is_dir();
        let top = top.with_context(|| {
            format!("{} is no folder, and a revision needs a git repository", base.display())
        });
        match top.and_then(|top| checkout::resolve(&top, base)) {
            Ok(commit) => {
                let (folder, lock) = checkout::check_out(&trees.root, &commit)?;
                (trees.base, trees._lock) = (Some(folder), Some(lock));
                trees.share_lock_file();
            }
            Err(_) if is_folder => {
                let folder = fs::canonicalize(base)?;
                if !folder.join(&trees.subfolder).is_dir() {
                    (trees.root, trees.subfolder) = (current, PathBuf::new());
                }
                trees.base = Some(folder);
            }
            Err(error) => return Err(error),
        }
        let folder = trees.folder(Side::Base);
        anyhow::ensure!(
            folder.is_dir(),
            "{} has no folder {}; choose a later --base",
            base.display(),
            trees.subfolder.display()
        );
        Ok(trees)
    }

    /// Where a library does not commit its `Cargo.lock`, the sides would get different versions of its dependencies.
    fn share_lock_file(&self) {
        for folder in self.subfolder.ancestors() {
            let (ours, theirs) =
                (self.root.join(folder).join("Cargo.lock"), self.root_of(Side::Base).join(folder));
            if ours.exists()
                && ask(git(&theirs).args(["ls-files", "Cargo.lock"])).is_ok_and(|listed| listed.is_empty())
            {
                let _ = fs::copy(ours, theirs.join("Cargo.lock"));
            }
        }
    }

    /// The new side comes first, since a mistake in the command is then shown in the user's own files.
    pub fn sides(&self) -> impl Iterator<Item = Side> {
        [Side::New].into_iter().chain(self.base.as_ref().map(|_| Side::Base))
    }

    pub fn root_of(&self, side: Side) -> &Path {
        self.base.as_ref().filter(|_| side == Side::Base).unwrap_or(&self.root)
    }

    /// Where that side's command runs.
    pub fn folder(&self, side: Side) -> PathBuf {
        self.root_of(side).components().chain(self.subfolder.components()).collect()
    }

    /// Whether this is part of the working tree, and not of a virtual environment or of the base within it.
    pub fn is_new_code(&self, path: &Path) -> bool {
        let is_environment =
            |folder: &Path| folder.join("pyvenv.cfg").exists() || folder.join("conda-meta").exists();
        let is_apart = |folder: &Path| is_environment(folder) || Some(folder) == self.base.as_deref();
        let mut within = path.ancestors().take_while(|folder| *folder != self.root);
        path.starts_with(&self.root) && self.base.as_ref() != Some(&self.root) && !within.any(is_apart)
    }

    /// An argument or a variable's value, with each path into the working tree turned into one into the base.
    pub fn for_base(&self, text: &OsStr) -> OsString {
        let moved = |piece: &[u8]| {
            let (word, rest) =
                piece.split_at(piece.len() - usize::from(piece.last().is_some_and(is_separator)));
            let path = Path::new(OsStr::from_bytes(word));
            let (here, there) = (follow(self.folder(Side::New), path), self.folder(Side::Base).join(path));
            let path = match path.strip_prefix(&self.root) {
                Ok(within) if self.is_new_code(path) => {
                    self.root_of(Side::Base).components().chain(within.components()).collect()
                }
                // The base has no virtual environment unless --setup has made one, nor what lies beside the project.
                Err(_)
                    if word.contains(&b'/')
                        && here.exists()
                        && !there.exists()
                        && !self.is_new_code(&here) =>
                {
                    here
                }
                _ => path.to_owned(),
            };
            [path.as_os_str().as_bytes(), rest].concat()
        };
        // The root's own name may hold a separator.
        let is_one_path = Path::new(text).starts_with(&self.root) && Path::new(text).exists();
        let pieces = text.as_bytes().split_inclusive(|byte| !is_one_path && is_separator(byte));
        OsString::from_vec(pieces.flat_map(moved).collect())
    }

    /// Fails if the base has run the working tree's code, or both have run an installed copy of the project.
    pub fn check_own_code(&self, base: &Profile) -> Result<(), Stop> {
        let scripts = base
            .functions
            .iter()
            .filter(|function| function.is_script)
            .filter_map(|function| function.file.as_deref());
        let paths: std::collections::BTreeSet<_> =
            scripts.chain(base.libraries.iter().map(|library| &*library.path)).collect();
        paths.into_iter().try_for_each(|path| self.check_base_file(path.as_ref()))
    }

    pub fn check_base_file(&self, path: &Path) -> Result<(), Stop> {
        let shown = plain(&path.to_string_lossy()).into_owned();
        if self.is_new_code(path) {
            return Err(Stop::bad_input(format!(
                "the base runs {shown}, which is the working tree's; have the command or --setup build it in the folder \
                 that it runs in, which for the base is {}",
                self.folder(Side::Base).display()
            )));
        }
        let package =
            path.iter().skip_while(|part| *part != "site-packages" && *part != "dist-packages").nth(1);
        let is_ours = |package: &&OsStr| {
            ["", "src"]
                .iter()
                .any(|folder| self.folder(Side::New).join(folder).join(package).join("__init__.py").exists())
        };
        match package.filter(is_ours).filter(|_| !path.starts_with(self.root_of(Side::Base))) {
            Some(package) => Err(Stop::bad_input(format!(
                "both sides run the installed copy of {}, such as {shown}; install it with `pip install -e .`",
                plain(&package.to_string_lossy())
            ))),
            None => Ok(()),
        }
    }
}

/// Links stay, since a virtual environment's interpreter is one.
fn follow(mut folder: PathBuf, path: &Path) -> PathBuf {
    for part in path.components() {
        match part {
            Component::ParentDir => drop(folder.pop()),
            part => folder.push(part),
        }
    }
    folder
}

fn is_separator(byte: &u8) -> bool {
    b" :=;'\"".contains(byte)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_move_to_the_base_but_for_those_into_a_virtual_environment() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("app");
        fs::create_dir_all(root.join(".venv/bin")).unwrap();
        fs::write(root.join(".venv/pyvenv.cfg"), "").unwrap();
        let trees =
            Trees { root: root.clone(), subfolder: "".into(), base: Some("/base".into()), _lock: None };
        let root = root.to_str().unwrap();
        let moved = |text: &str| {
            trees.for_base(text.replace("ROOT", root).as_ref()).to_str().unwrap().replace(root, "ROOT")
        };
        assert_eq!(
            moved("--data=ROOT/a:ROOT/.venv/bin:ROOT2/b ROOT"),
            "--data=/base/a:ROOT/.venv/bin:ROOT2/b /base"
        );
        assert_eq!(moved(".venv/bin ./... src/a"), "ROOT/.venv/bin ./... src/a");
        fs::write(folder.path().join("beside"), "").unwrap();
        assert_eq!(Path::new(&moved("../beside")), folder.path().join("beside"));
    }
}
