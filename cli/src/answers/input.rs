//! Which profile to read, and which part of it.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use clap::{Args, ValueHint};
use forkprof_profile::firefox;
use forkprof_profile::model::Profile;
use forkprof_reporter::{Filter, Selection, Time, hide_interpreter, plain};

use crate::failure::Failure;

/// Where `record` writes a profile, and so where the other subcommands look for one.
pub const DEFAULT_PROFILE: &str = "profile.json.gz";

#[derive(Args)]
pub struct Input {
    /// A Firefox Profiler profile, plain or gzipped
    #[arg(default_value = DEFAULT_PROFILE, value_hint = ValueHint::FilePath)]
    pub file: PathBuf,

    /// Keep only this program; may be repeated
    #[arg(long, value_name = "NAME")]
    program: Vec<String>,

    /// Keep only the processes whose command line holds this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    command: Vec<String>,

    /// Keep only the threads of this name; may be repeated
    #[arg(long, value_name = "NAME")]
    thread: Vec<String>,

    /// Keep only this test, with what it starts; a unique part of its name will do; may be repeated
    #[arg(long, value_name = "NAME")]
    test: Vec<String>,

    /// Keep only the spans of this name from marker files
    #[arg(long, value_name = "NAME")]
    region: Option<String>,

    /// Show elapsed time, charged to what the run was waiting for, in place of CPU time
    #[arg(long, conflicts_with = "off_cpu")]
    wall: bool,

    /// Show the time that threads were blocked, in place of CPU time
    #[arg(long)]
    off_cpu: bool,

    #[command(flatten)]
    frames: FrameArgs,
}

#[derive(Args)]
pub struct FrameArgs {
    /// Keep CPython's own frames; otherwise their time is that of the Python function that ran
    #[arg(long)]
    interpreter: bool,
}

impl FrameArgs {
    pub fn apply(&self, profile: &mut Profile) {
        if !self.interpreter {
            hide_interpreter(profile);
        }
    }

    pub fn read(&self, path: &Path) -> Result<Profile, Failure> {
        // The message may quote the file.
        let mut profile = firefox::read(path)
            .map_err(|error| Failure::bad_input(anyhow!("{}", plain(&error.to_string()))))?;
        log::info!("read {}, with {} process tracks", path.display(), profile.processes.len());
        self.apply(&mut profile);
        Ok(profile)
    }
}

impl Input {
    pub fn read(&self) -> Result<Profile, Failure> {
        self.frames.read(&self.file)
    }

    pub fn select<'a>(&self, profile: &'a mut Profile) -> Result<Selection<'a>, Failure> {
        let filter = self.filter(profile);
        Selection::new(profile, filter).map_err(Failure::bad_input)
    }

    pub fn filter(&self, profile: &mut Profile) -> Filter {
        Filter {
            programs: self.program.clone(),
            commands: self.command.clone(),
            threads: self.thread.clone(),
            tests: self.test.clone(),
            region: self.region.clone(),
            time: match (self.wall, self.off_cpu) {
                (true, _) => Time::wall(profile),
                (_, true) => Time::Blocked,
                _ => Time::Cpu,
            },
        }
    }
}
