//! Runs the two commands, with a progress bar in place of their output.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::process::Stdio;
use std::time::Duration;

use anyhow::anyhow;
use forkprof_converter as converter;
use forkprof_profile::model::Profile;
use forkprof_recorder::live::{self, Interruption, Session, Signals};
use forkprof_reporter::plain;
use indicatif::ProgressBar;

use super::sides::{self, Side};
use crate::failure::Failure;
use crate::logging;
use crate::recording::Consumer;

/// How much of the end of a failed command's output is shown.
const SHOWN_BYTES: u64 = 16 << 10;
const BAR: &str = "{msg:10} {wide_bar} {pos}/{len} runs, {eta} left";

/// Why the runs ended early.
pub enum Stop {
    Interrupted(Interruption),
    Failure(Failure),
}

impl<E: Into<Failure>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failure(error.into())
    }
}

pub struct Runner<'a> {
    commands: [&'a OsString; 2],
    signals: Signals,
    progress: ProgressBar,
}

impl<'a> Runner<'a> {
    /// `rounds` counts those of the warm-up too.
    pub fn new(commands: [&'a OsString; 2], rounds: u32) -> Result<Self, Stop> {
        let progress = logging::progress_bar(2 * u64::from(rounds), BAR);
        Ok(Self { commands, signals: Signals::hold()?, progress })
    }

    /// Gives the CPU time of the shortest run. The runs are recorded, and the recording dropped, so
    /// that they meet what the later ones will.
    pub fn warm_up(&self, rounds: u32, options: live::Options) -> Result<Option<Duration>, Stop> {
        if rounds == 0 {
            return Ok(None);
        }
        self.progress.set_message("Warming up");
        let (consumer, events) = Consumer::start(|events| events.into_iter().for_each(drop))?;
        let mut session = Session::start(options, &self.signals, events)?;
        let mut times = Vec::new();
        for side in (0..rounds).flat_map(|_| Side::BOTH) {
            times.push(self.run(&mut session, side, "a warm-up run")?);
        }
        session.finish()?;
        consumer.finish()?;
        Ok(times.into_iter().min())
    }

    pub fn record(
        self,
        rounds: u32,
        options: live::Options,
        naming: converter::Options,
    ) -> Result<[Profile; 2], Stop> {
        self.progress.set_message("Recording");
        let turns = sides::turns(rounds);
        let routes = turns.clone();
        let (consumer, events) = Consumer::start(move |events| {
            live::raise_priority();
            sides::convert(&events, routes, &naming)
        })?;
        let mut session = Session::start(options, &self.signals, events)?;
        for (turn, side) in turns.into_iter().enumerate() {
            self.run(&mut session, side, &format!("run {} of {rounds}", turn / 2 + 1))?;
        }
        session.finish()?;
        // Naming the last addresses can take a while, and Ctrl-C has nothing to wait for now.
        drop(self.signals);
        self.progress.finish_and_clear();
        Ok(consumer.finish()??)
    }

    /// Gives the CPU time of the run.
    fn run(&self, session: &mut Session, side: Side, which: &str) -> Result<Duration, Stop> {
        let command = self.commands[side as usize];
        let cannot_keep = |error| {
            Failure::bad_input(anyhow!("cannot keep the command's output in a file: {error}; check TMPDIR"))
        };
        let mut output = tempfile::tempfile().map_err(cannot_keep)?;
        let stream = || output.try_clone().map(Stdio::from).map_err(cannot_keep);
        let streams = [Stdio::null(), stream()?, stream()?];
        log::info!("{which} of the {} command", side.name());
        let outcome = session.run(&["/bin/sh".into(), "-c".into(), command.clone()], Some(streams))?;
        self.progress.inc(1);
        match (outcome.interrupted_by, outcome.exit_status) {
            (Some(interruption), _) => Err(Stop::Interrupted(interruption)),
            (None, 0) => Ok(Duration::from_nanos(outcome.charged_ns)),
            (None, status) => Err(Failure::bad_input(anyhow!(
                "the {} command failed with status {status} in {which}: {}{}",
                side.name(),
                plain(&command.to_string_lossy()),
                end_of(&mut output).map_err(cannot_keep)?
            ))
            .into()),
        }
    }
}

/// The last lines of a file as plain text, each after a newline.
fn end_of(output: &mut File) -> io::Result<String> {
    let skipped = output.metadata()?.len().saturating_sub(SHOWN_BYTES);
    output.seek(SeekFrom::Start(skipped))?;
    let mut bytes = Vec::new();
    output.take(SHOWN_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes).replace('\t', "    ");
    let mut shown = if skipped > 0 { format!("\n[{skipped} earlier bytes left out]") } else { String::new() };
    text.lines().for_each(|line| shown.extend(["\n", &plain(line)]));
    Ok(shown)
}
