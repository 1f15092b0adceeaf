//! `forkprof diff`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use clap::{Args, ValueHint};
use forkprof_profile::model::Profile;

use crate::answers::input::FrameArgs;
use crate::answers::output;
use crate::answers::verdict::{EXIT_STATUS, VerdictArgs};
use crate::failure::{Failure, Outcome};

#[derive(Args)]
#[command(after_help = EXIT_STATUS)]
pub struct DiffArgs {
    /// The profile from before the change, or a folder of *.json and *.json.gz profiles
    #[arg(value_hint = ValueHint::AnyPath)]
    base: PathBuf,

    /// The profile from after the change, or a folder
    #[arg(value_hint = ValueHint::AnyPath)]
    new: PathBuf,

    #[command(flatten)]
    verdict: VerdictArgs,

    #[command(flatten)]
    frames: FrameArgs,
}

impl DiffArgs {
    pub fn run(self) -> Outcome {
        let (base, new) = (files(&self.base)?, files(&self.new)?);
        for path in self.verdict.outputs() {
            output::check_target(path, base.iter().chain(&new).map(PathBuf::as_path))?;
        }
        let side = |path: &Path, files| {
            read_all(files, &self.frames).map(|profiles| (path.display().to_string(), profiles))
        };
        self.verdict.deliver([side(&self.base, &base)?, side(&self.new, &new)?], false)
    }
}

fn files(side: &Path) -> Result<Vec<PathBuf>, Failure> {
    if !side.is_dir() {
        return Ok(vec![side.to_owned()]);
    }
    let mut found = Vec::new();
    let problem = match find_profiles(side, &mut found) {
        Err(error) => error.to_string(),
        Ok(()) if found.is_empty() => "the folder holds no *.json or *.json.gz profile".to_owned(),
        Ok(()) => return Ok(found),
    };
    Err(Failure::bad_input(anyhow!("cannot read {}: {problem}", side.display())))
}

/// Looks in subfolders too, since CI systems unpack each job's files into one of their own.
fn find_profiles(folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') {
            continue;
        }
        if entry.file_type()?.is_dir() {
            find_profiles(&entry.path(), found)?;
        } else if name.ends_with(".json") || name.ends_with(".json.gz") {
            found.push(entry.path());
        }
    }
    Ok(())
}

fn read_all(files: &[PathBuf], frames: &FrameArgs) -> Result<Vec<Profile>, Failure> {
    let mut profiles = files.iter().map(|file| frames.read(file)).collect::<Result<Vec<_>, _>>()?;
    profiles.sort_by(|a, b| a.meta.start_unix_ms.total_cmp(&b.meta.start_unix_ms));
    // A copy of a recording would pass for more runs that agree with it.
    profiles.dedup();
    Ok(profiles)
}
