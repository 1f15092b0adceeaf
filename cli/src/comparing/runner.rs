//! Runs the two commands, with a progress bar in place of their output.

use std::collections::HashMap;
use std::ffi::OsString;
use std::time::Duration;

use forkprof_converter as converter;
use forkprof_profile::model::Profile;
use forkprof_recorder::live::{self, Session, Signals};
use indicatif::ProgressBar;

use super::capture::{Capture, Stop, shell, vary_environment};
use super::go_lines;
use super::sides::{self, Side};
use crate::logging;
use crate::recording::Consumer;

const BAR: &str = "{msg:10} {wide_bar} {pos}/{len} runs, {eta} left";

/// One side's lines of shell.
pub struct Commands<'a> {
    pub setup: Option<&'a OsString>,
    pub prepare: Option<&'a OsString>,
    pub measured: &'a OsString,
}

pub struct Runner<'a> {
    commands: [Commands<'a>; 2],
    signals: Signals,
    progress: ProgressBar,
}

impl<'a> Runner<'a> {
    /// `rounds` counts those of the warm-up too.
    pub fn new(commands: [Commands<'a>; 2], rounds: u32) -> Result<Self, Stop> {
        let progress = logging::progress_bar(2 * u64::from(rounds), BAR);
        Ok(Self { commands, signals: Signals::hold()?, progress })
    }

    pub fn set_up(&self) -> Result<(), Stop> {
        self.progress.set_message("Setting up");
        for (side, line) in
            Side::BOTH.into_iter().filter_map(|side| Some((side, self.commands[side as usize].setup?)))
        {
            let mut command = shell(line);
            let capture = Capture::of(&mut command)?;
            let describe = |status| {
                format!(
                    "--setup failed with status {status} for the {} command: {}",
                    side.name(),
                    line.display()
                )
            };
            capture.finish(live::run_aside(&self.signals, command, None)?, describe)?;
        }
        Ok(())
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
            times.push(self.run(&mut session, side, "a warm-up run")?.0);
        }
        session.finish()?;
        consumer.finish()?;
        Ok(times.into_iter().min())
    }

    /// Also tells whether the commands have printed different counts of iterations for some benchmark.
    pub fn record(
        self,
        rounds: u32,
        options: live::Options,
        naming: converter::Options,
    ) -> Result<([Profile; 2], bool), Stop> {
        self.progress.set_message("Recording");
        let turns = sides::turns(rounds);
        let with_preparation =
            |&side: &Side| self.commands[side as usize].prepare.map(|_| None).into_iter().chain([Some(side)]);
        let (consumer, events) =
            sides::start_converting(turns.iter().flat_map(with_preparation).collect(), naming)?;
        let mut session = Session::start(options, &self.signals, events)?;
        let (mut iterations, mut iterations_differ) = (HashMap::new(), false);
        for (turn, side) in turns.into_iter().enumerate() {
            let (_, output) = self.run(&mut session, side, &format!("run {} of {rounds}", turn / 2 + 1))?;
            for (_, line) in go_lines::in_output(&output) {
                iterations_differ |=
                    *iterations.entry(line.name.to_owned()).or_insert(line.iterations) != line.iterations;
            }
        }
        session.finish()?;
        // Naming the addresses can take a while, and Ctrl-C has nothing to wait for now.
        drop(self.signals);
        self.progress.finish_and_clear();
        Ok((consumer.finish()??, iterations_differ))
    }

    /// Gives the CPU time of the run, and its output.
    fn run(&self, session: &mut Session, side: Side, which: &str) -> Result<(Duration, String), Stop> {
        let Commands { prepare, measured, .. } = self.commands[side as usize];
        let mut run = |line: &OsString, subject: &str| {
            let mut command = shell(line);
            vary_environment(&mut command);
            let capture = Capture::of(&mut command)?;
            let outcome = session.run_prepared(command)?;
            let describe =
                |status| format!("{subject} failed with status {status} in {which}: {}", line.display());
            Ok::<_, Stop>((Duration::from_nanos(outcome.usage.cpu_ns()), capture.finish(outcome, describe)?))
        };
        log::info!("{which} of the {} command", side.name());
        prepare.map(|line| run(line, "--prepare")).transpose()?;
        self.progress.inc(1);
        run(measured, &format!("the {} command", side.name()))
    }
}
