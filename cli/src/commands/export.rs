//! `forkprof export`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use clap::{Args, ValueEnum, ValueHint};
use forkprof_reporter::Page;
use forkprof_reporter::export::{write_folded, write_pprof, write_svg};

use crate::answers::input::Input;
use crate::answers::output;
use crate::failure::{Failure, Outcome};

#[derive(Args)]
pub struct ExportArgs {
    /// What to write [default: by the extension of -o]
    #[arg(long, value_enum, required_unless_present = "output")]
    format: Option<Format>,

    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// One page with the summary, a timeline, tables and a flame graph, which needs no network
    Html,
    /// One line for each stack, with its time in microseconds or its count
    Folded,
    /// An interactive flame graph that needs no network
    Svg,
    /// For `go tool pprof`
    Pprof,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let extensions = [
            (".html", Self::Html),
            (".htm", Self::Html),
            (".svg", Self::Svg),
            (".folded", Self::Folded),
            (".txt", Self::Folded),
            (".pprof", Self::Pprof),
            (".pb.gz", Self::Pprof),
        ];
        extensions.into_iter().find(|(extension, _)| name.ends_with(extension)).map(|(_, format)| format)
    }
}

impl ExportArgs {
    pub fn run(self) -> Outcome {
        let path = self.output.as_deref().filter(|path| path.as_os_str() != "-");
        let format = self.format.or_else(|| Format::of(path?)).ok_or_else(|| {
            Failure::bad_input(anyhow!(
                "-o tells no format; end it in .html, .svg, .folded or .pprof, or pass --format"
            ))
        })?;
        match path {
            Some(path) => output::check_target(path, [&*self.input.file])?,
            None if format != Format::Folded && io::stdout().is_terminal() => {
                return Err(Failure::bad_input(anyhow!(
                    "this format is not for a terminal; name a file with -o"
                )));
            }
            None => {}
        }
        let mut profile = self.input.read()?;
        let deliver = |write: &dyn Fn(&mut dyn Write) -> io::Result<()>| match path {
            Some(path) => output::write_file(path, write),
            None => output::print_with(write),
        };
        let write = match format {
            Format::Html => {
                let filter = self.input.filter(&mut profile);
                let page = Page::new(&mut profile, filter).map_err(Failure::bad_input)?;
                return deliver(&|out| page.write(out)).map(|()| 0);
            }
            Format::Folded => |selection: &_, out: &mut dyn Write| write_folded(selection, out),
            Format::Svg => |selection: &_, out: &mut dyn Write| write_svg(selection, out),
            Format::Pprof => |selection: &_, out: &mut dyn Write| write_pprof(selection, out),
        };
        let selection = self.input.select(&mut profile)?;
        deliver(&|out| write(&selection, out)).map(|()| 0)
    }
}
