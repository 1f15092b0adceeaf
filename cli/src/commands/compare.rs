//! `forkprof compare`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::anyhow;
use clap::{Args, ValueHint, value_parser};
use forkprof_profile::model::Profile;
use forkprof_profile::{file, firefox};
use forkprof_recorder::live;

use crate::answers::input::FrameArgs;
use crate::answers::output;
use crate::answers::verdict::{EXIT_STATUS, VerdictArgs};
use crate::comparing::{Commands, Runner, Side, Stop, rate};
use crate::failure::{Failure, Outcome};
use crate::recording::arguments::{NamingArgs, SamplingArgs};
use crate::recording::inputs;

pub const MOST_RUNS: i64 = 100_000;

#[derive(Args)]
#[command(
    after_help = EXIT_STATUS,
    mut_arg("rate", |rate| rate.help(
        "Samples for each second of CPU time [default: 1000 to 10000, higher for shorter runs]"
    ))
)]
pub struct CompareArgs {
    /// The command from before the change, as one argument for `sh -c`
    #[arg(value_hint = ValueHint::CommandString)]
    base: OsString,

    /// The command from after the change
    #[arg(value_hint = ValueHint::CommandString)]
    new: OsString,

    /// Record each command this many times
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..=MOST_RUNS))]
    runs: u32,

    /// First run each command this many times, without counting them
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(0..=MOST_RUNS))]
    warmup: u32,

    /// Run this once before all runs; give it twice for one command on each side
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    setup: Vec<OsString>,

    /// Run this before each run, and do not measure it; give it twice for one command on each side
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    prepare: Vec<OsString>,

    /// Keep both profiles, as DIR/base.json.gz and DIR/new.json.gz
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    keep: Option<PathBuf>,

    #[command(flatten)]
    verdict: VerdictArgs,

    #[command(flatten)]
    frames: FrameArgs,

    #[command(flatten)]
    sampling: SamplingArgs,

    #[command(flatten)]
    naming: NamingArgs,
}

impl CompareArgs {
    pub fn run(self) -> Outcome {
        self.check()?;
        let (mut profiles, iterations_differ) = match self.record() {
            Ok(recorded) => recorded,
            Err(stop) => return stop.into_outcome(),
        };
        for (profile, command) in profiles.iter_mut().zip([&self.base, &self.new]) {
            profile.meta.name = command.to_string_lossy().into_owned();
        }
        let kept = self.for_each_kept(|side, path| firefox::write(path, &profiles[side as usize]));
        profiles.iter_mut().for_each(|profile| self.frames.apply(profile));
        // A full disk must not cost the verdict.
        let status = self
            .verdict
            .deliver(profiles.map(|profile| (profile.meta.name.clone(), vec![profile])), iterations_differ)?;
        kept.map(|()| status)
    }

    /// Fails now for what would fail after the runs.
    fn check(&self) -> Result<(), Failure> {
        for (side, command) in Side::BOTH.into_iter().zip([&self.base, &self.new]) {
            if command.to_string_lossy().trim().is_empty() {
                return Err(Failure::bad_input(anyhow!("the {} command is empty", side.name())));
            }
        }
        if self.setup.len().max(self.prepare.len()) > 2 {
            return Err(Failure::bad_input(anyhow!(
                "give --setup and --prepare once for both sides, or once for each"
            )));
        }
        self.for_each_kept(|_, path| {
            fs::create_dir_all(file::folder_of(path)).and_then(|()| file::check(path))
        })?;
        let commands = ["/bin/sh".into(), self.base.clone(), self.new.clone()];
        for path in Side::BOTH
            .into_iter()
            .filter_map(|side| self.kept_path(side))
            .chain(self.verdict.outputs().cloned())
        {
            inputs::check_not_named(&path, &commands)?;
        }
        self.verdict.outputs().try_for_each(|path| output::check_target(path, []))
    }

    fn record(&self) -> Result<([Profile; 2], bool), Stop> {
        let naming = self.naming.options()?;
        let at = |rate| live::Options {
            rate: self.sampling.rate.unwrap_or(rate),
            off_cpu: self.verdict.wall,
            ..self.sampling.options(&self.naming)
        };
        let commands = [
            Commands { setup: self.setup.first(), prepare: self.prepare.first(), measured: &self.base },
            Commands { setup: self.setup.get(1), prepare: self.prepare.last(), measured: &self.new },
        ];
        let runner = Runner::new(commands, self.warmup + self.runs)?;
        runner.set_up()?;
        let cap = live::max_rate();
        let cpu_time = runner.warm_up(self.warmup, at(live::DEFAULT_RATE.min(cap)))?;
        let options = at(rate::for_runs_of(cpu_time).min(cap));
        log::info!("the counted runs are sampled {} times a second", options.rate);
        runner.record(self.runs, options, naming)
    }

    fn kept_path(&self, side: Side) -> Option<PathBuf> {
        Some(self.keep.as_ref()?.join(format!("{}.json.gz", side.name())))
    }

    fn for_each_kept(&self, act: impl Fn(Side, &Path) -> io::Result<()>) -> Result<(), Failure> {
        Side::BOTH.into_iter().try_for_each(|side| {
            let Some(path) = self.kept_path(side) else { return Ok(()) };
            act(side, &path).map_err(|error| {
                Failure::bad_input(anyhow!("cannot write {}: {error}; choose another --keep", path.display()))
            })
        })
    }
}
