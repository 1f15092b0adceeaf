//! `forkprof export`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::anyhow;
use clap::{Args, ValueEnum, ValueHint};
use forkprof_reporter::export::{write_folded, write_pprof, write_svg};

use crate::answers::input::Input;
use crate::answers::output;
use crate::failure::{Failure, Outcome};

#[derive(Args)]
pub struct ExportArgs {
    /// What to write
    #[arg(long, value_enum)]
    format: Format,

    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// One line for each stack, with its time in microseconds
    Folded,
    /// An interactive flame graph that needs no network
    Svg,
    /// For `go tool pprof`
    Pprof,
}

impl ExportArgs {
    pub fn run(self) -> Outcome {
        let path = self.output.as_deref().filter(|path| path.as_os_str() != "-");
        match path {
            Some(path) => output::check_target(path, [&*self.input.file])?,
            None if self.format != Format::Folded && io::stdout().is_terminal() => {
                return Err(Failure::bad_input(anyhow!(
                    "this format is not for a terminal; name a file with -o"
                )));
            }
            None => {}
        }
        let mut profile = self.input.read()?;
        let selection = self.input.select(&mut profile)?;
        let write = |out: &mut dyn Write| match self.format {
            Format::Folded => write_folded(&selection, out),
            Format::Svg => write_svg(&selection, out),
            Format::Pprof => write_pprof(&selection, out),
        };
        match path {
            Some(path) => output::write_file(path, write)?,
            None => output::print_with(write)?,
        }
        Ok(0)
    }
}
