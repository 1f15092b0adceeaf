//! `forkprof import`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use clap::{Args, ValueHint};
use forkprof_converter::Converter;
use forkprof_recorder::event::Event;
use forkprof_recorder::perf_data::{self, PerfDataError, PerfDataReader};
use forkprof_recorder::spool::{self, SpoolError, SpoolReader};
use forkprof_reporter::plain;
use indicatif::ProgressBar;

use crate::answers::output;
use crate::failure::{Failure, Outcome};
use crate::logging;
use crate::recording::Consumer;
use crate::recording::arguments::NamingArgs;
use crate::recording::delivery::DeliveryArgs;

const NEITHER: &str = "it is neither a perf.data file nor a forkprof spool";

#[derive(Args)]
pub struct ImportArgs {
    /// What `perf record` wrote, or a spool that `record` left; - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,

    /// Which of a perf.data file's events to show [default: a clock, or else cycles, or else the first]
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,

    #[command(flatten)]
    delivery: DeliveryArgs,

    #[command(flatten)]
    naming: NamingArgs,
}

type Batches = Box<dyn Iterator<Item = Vec<Event>>>;

impl ImportArgs {
    pub fn run(self) -> Outcome {
        let options = self.naming.options()?;
        let file = self.open().map_err(|error| self.cannot_read(&error))?;
        let input = if self.is_stdin() { Path::new("/dev/stdin") } else { &self.file };
        output::check_target(&self.delivery.output, [input])?;
        self.delivery.check()?;
        let batches = self.read(file).map_err(|error| self.cannot_read(&error))?;

        let (consumer, events) = Consumer::start(move |events| {
            let mut converter = Converter::new(options);
            events.iter().for_each(|events| converter.add(events));
            converter.finish().profile
        })?;
        // A send fails only if the converter has, and `finish` tells of that.
        let _ = batches.into_iter().try_for_each(|batch| events.send(batch));
        drop(events);
        let mut profile = consumer.finish()?;
        profile.meta.name = self.delivery.profile_name.clone().unwrap_or(profile.meta.name);
        self.delivery.save(&mut profile)?;
        self.delivery.print_summary(&mut profile);
        self.delivery.show();
        Ok(0)
    }

    fn is_stdin(&self) -> bool {
        self.file.as_os_str() == "-"
    }

    fn name(&self) -> String {
        if self.is_stdin() { "standard input".into() } else { self.file.display().to_string() }
    }

    fn cannot_read(&self, error: &anyhow::Error) -> Failure {
        Failure::bad_input(anyhow!("{}", plain(&format!("cannot read {}: {error}", self.name()))))
    }

    fn open(&self) -> anyhow::Result<File> {
        match self.is_stdin() {
            true if io::stdin().is_terminal() => bail!("it is a terminal; pipe `perf record -o -` into it"),
            true => Ok(io::stdin().as_fd().try_clone_to_owned()?.into()),
            false if self.file.is_dir() && self.file.join("data").is_file() => {
                bail!(PerfDataError::Directory)
            }
            false => Ok(File::open(&self.file)?),
        }
    }

    fn read(&self, file: File) -> anyhow::Result<Batches> {
        let stored = file.metadata().ok().filter(|metadata| metadata.is_file());
        let progress = self.progress_bar(stored.as_ref().map(|metadata| metadata.len()));
        let mut file = BufReader::new(progress.wrap_read(file));
        // A pipe may have only one byte so far, and the two formats differ in their first.
        match file.fill_buf()?.first() {
            None => bail!("it is empty"),
            Some(&first) if first == spool::MAGIC[0] => match SpoolReader::new(file) {
                Err(SpoolError::NotASpool) => bail!(NEITHER),
                Ok(_) if self.event.is_some() => {
                    bail!("it is a spool, which has one event; leave out --event")
                }
                spool => Ok(Box::new(spool?)),
            },
            Some(_) => {
                let options = perf_data::Options {
                    name: self.name(),
                    event: self.event.clone(),
                    written: stored.and_then(|metadata| metadata.modified().ok()),
                    build_id_cache: build_id_cache(),
                    event_options: self.naming.event_options(),
                };
                match PerfDataReader::new(file, options) {
                    Err(PerfDataError::NotPerfData) => bail!(NEITHER),
                    reader => Ok(Box::new(reader?)),
                }
            }
        }
    }

    /// Drawn only on a terminal, and cleared when the file is dropped. A pipe gets none, since the
    /// command that is being recorded into it may be writing to the same terminal.
    fn progress_bar(&self, size: Option<u64>) -> ProgressBar {
        match size.filter(|_| !self.delivery.quiet) {
            Some(size) => logging::progress_bar(size, "Importing {wide_bar} {bytes} of {total_bytes}"),
            None => ProgressBar::hidden(),
        }
    }
}

/// Where perf keeps copies of the programs that it has recorded.
fn build_id_cache() -> Option<PathBuf> {
    let given = std::env::var_os("PERF_BUILDID_DIR").filter(|folder| !folder.is_empty());
    given.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".debug")))
}
