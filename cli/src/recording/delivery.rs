//! Writing a new profile, summing it up and showing it.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use clap::{Args, ValueHint};
use forkprof_converter::quote;
use forkprof_profile::model::Profile;
use forkprof_profile::{file, firefox};
use forkprof_recorder::live;
use forkprof_reporter::{hide_interpreter, mark_critical_path, plain, summary};
use indicatif::HumanBytes;
use nix::unistd::{getpgrp, tcgetpgrp};

use crate::answers::input::DEFAULT_PROFILE;
use crate::answers::output;
use crate::failure::Failure;
use crate::viewer::{self, ViewerArgs};

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct DeliveryArgs {
    /// Where to write the profile; gzipped unless the name ends in .json
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PROFILE, value_hint = ValueHint::FilePath)]
    pub output: PathBuf,

    /// The name that the viewer shows
    #[arg(long, value_name = "NAME")]
    pub profile_name: Option<String>,

    /// Print nothing but errors
    #[arg(short, long)]
    pub quiet: bool,

    /// Do not open the viewer afterwards
    #[arg(short, long)]
    save_only: bool,

    #[command(flatten)]
    viewer: ViewerArgs,
}

impl DeliveryArgs {
    /// Fails now for what would make `save` fail later.
    pub fn check(&self) -> Result<(), Failure> {
        file::check(&self.output).map_err(|error| self.cannot_write(&error))
    }

    /// Marks the critical path first.
    pub fn save(&self, profile: &mut Profile) -> Result<(), Failure> {
        live::release_memory();
        mark_critical_path(profile);
        log::info!("writing the profile to {}", self.output.display());
        firefox::write(&self.output, profile).map_err(|error| self.cannot_write(&error))
    }

    fn cannot_write(&self, error: &io::Error) -> Failure {
        let name = match self.output.read_link() {
            Ok(target) => format!("{}, a link to {}", self.output.display(), target.display()),
            Err(_) => self.output.display().to_string(),
        };
        Failure::own(anyhow!("cannot write {}: {}", plain(&name), explain(error)))
    }

    pub fn say(&self, message: &str) {
        if !self.quiet {
            // A closed stderr must not cost the recording.
            let _ = writeln!(io::stderr(), "forkprof: {}", plain(message));
        }
    }

    /// Changes the profile to what `report` shows, so call this after `save`.
    pub fn print_summary(&self, profile: &mut Profile) {
        if self.quiet {
            return;
        }
        live::release_memory();
        hide_interpreter(profile);
        let name = shell_name(&self.output);
        let argument =
            if self.output == Path::new(DEFAULT_PROFILE) { String::new() } else { format!(" {name}") };
        let written = self.output.metadata().ok().filter(|written| written.is_file());
        let closing = match &written {
            Some(written) => format!(
                "Wrote {name} ({}), which `forkprof load{argument}` opens. For more:",
                HumanBytes(written.len())
            ),
            None => format!("Wrote the profile to {name}."),
        };
        let text = summary(profile, &closing, written.map(|_| &*argument), output::terminal_of(io::stderr()));
        let _ = io::stderr().write_all(format!("\n{text}").as_bytes());
    }

    /// Serves the profile until Ctrl-C, but only to a person who is there to press it.
    pub fn show(&self) {
        if let Some(reason) = self.reason_not_to_show() {
            log::info!("not opening the viewer, since {reason}");
        } else if let Err(failure) = viewer::serve(&self.output, &self.viewer) {
            self.say(&format!("{:#}", failure.error));
        }
    }

    fn reason_not_to_show(&self) -> Option<&'static str> {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let has_terminal =
            io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal();
        if self.save_only {
            Some("--save-only was passed")
        } else if !has_terminal || tcgetpgrp(io::stdin()) != Ok(getpgrp()) {
            Some("this is not the foreground of a terminal")
        } else if is_set("CI") {
            Some("CI is set")
        } else if !is_set("DISPLAY") && !is_set("WAYLAND_DISPLAY") {
            Some("there is no display")
        } else if !self.output.is_file() {
            Some("the output is not a file")
        } else {
            None
        }
    }
}

/// Saves a profile among the temporary files, where only its owner can read it.
pub fn rescue(profile: &Profile) -> io::Result<PathBuf> {
    let path = tempfile::Builder::new().prefix("forkprof-").suffix(".json.gz").tempfile()?.into_temp_path();
    firefox::write(&path, profile)?;
    Ok(path.keep()?)
}

pub fn shell_name(path: &Path) -> String {
    quote(&[path.to_string_lossy()])
}

/// The cause of a failure to write, and its fix.
pub fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "its folder does not exist; create it, or choose another --output".into(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "no space is left on the device; free some, or choose another --output".into()
        }
        _ => format!("{error}; choose another --output"),
    }
}
