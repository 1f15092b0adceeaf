//! `forkprof bench`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use clap::{Args, ValueHint, value_parser};
use forkprof_profile::firefox;
use forkprof_recorder::live::Signals;
use forkprof_reporter::bench::Suite;

use super::compare::MOST_RUNS;
use crate::answers::output;
use crate::answers::verdict::{GATE_FAILED, percentage};
use crate::benching::{Benchmark, Discovery, Measuring, Schedule, Trees};
use crate::comparing::{Side, Stop};
use crate::failure::{Failure, Outcome};
use crate::logging;
use crate::recording::arguments::{NamingArgs, SamplingArgs};

const BAR: &str = "{msg:24} {wide_bar} {pos}/{len} runs, {elapsed}";

#[derive(Args)]
#[command(
    after_help = "Exit status: 1 if a benchmark's slowdown reaches --fail-above, 2 on any error, and otherwise 0.",
    mut_arg("rate", |rate| rate.help("Samples for each second of CPU time [default: 5000, or 2500 for Python]"))
)]
pub struct BenchArgs {
    /// The command that runs the benchmarks, such as `cargo bench`, `go test -bench .` or `pytest`
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    /// Compare the working tree with this git revision, or with the copy of the project in this folder
    #[arg(long, value_name = "REV|DIR")]
    base: Option<OsString>,

    /// Run this line of shell in each side's folder first
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    setup: Option<OsString>,

    /// Run each benchmark this many times on each side [default: as many as take about 5 s]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_RUNS))]
    runs: Option<u32>,

    /// Have Rust, C and C++ compilers align their code, so that its place matters less
    #[arg(long)]
    align: bool,

    /// Exit with 1 if any benchmark is significantly slower by this much or more, such as 3 or 3%
    #[arg(long, value_name = "PERCENT", value_parser = percentage, allow_negative_numbers = true, requires = "base")]
    fail_above: Option<f64>,

    /// Print Markdown for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Also write one page with the verdicts, each run's time and flame graphs
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,

    /// Also write the new side's times in Bencher's metric format
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    bmf: Option<PathBuf>,

    /// Keep each benchmark's profiles, as DIR/NAME/base.json.gz and DIR/NAME/new.json.gz
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    keep: Option<PathBuf>,

    #[command(flatten)]
    sampling: SamplingArgs,

    #[command(flatten)]
    naming: NamingArgs,
}

impl BenchArgs {
    pub fn run(self) -> Outcome {
        self.bmf.iter().chain(&self.html).try_for_each(|path| output::check_target(path, []))?;
        if let Some(folder) = &self.keep {
            fs::create_dir_all(folder).map_err(|error| cannot_keep(folder, &error))?;
        }
        let benchmarks = match self.measure() {
            Ok(benchmarks) => benchmarks,
            Err(stop) => return stop.into_outcome(),
        };
        let kept = self.keep.iter().try_for_each(|folder| keep(folder, &benchmarks));
        let base = self.base.as_ref().map(|base| base.display().to_string());
        let (judgements, rounds): (_, Vec<_>) =
            benchmarks.into_iter().map(|benchmark| (benchmark.judgement, benchmark.rounds)).unzip();
        let suite = Suite::new(judgements, base, self.fail_above);
        match (self.json, self.markdown) {
            (true, _) => output::print_json(&suite)?,
            (_, true) => output::print(&suite.to_markdown())?,
            _ => output::print(&suite.to_text(output::terminal()))?,
        }
        if let Some(path) = &self.bmf {
            output::write_file(path, |out| Ok(serde_json::to_writer_pretty(out, &suite.to_bmf())?))?;
        }
        if let Some(path) = &self.html {
            output::write_file(path, |out| suite.write_html(&rounds, out))?;
        }
        // A full disk must not cost the verdict.
        kept.map(|()| if suite.failed { GATE_FAILED } else { 0 })
    }

    fn measure(&self) -> Result<Vec<Benchmark>, Stop> {
        let naming = self.naming.options()?;
        // A machine that cannot record must say so before anything is built.
        forkprof_recorder::live::diagnose().access?;
        let trees = Trees::new(self.base.as_deref())?;
        let (progress, signals) = (logging::progress_bar(0, BAR), Signals::hold()?);
        let scratch = tempfile::Builder::new().prefix("forkprof-bench-").tempdir();
        let scratch = scratch
            .map_err(|error| Stop::bad_input(format!("cannot make a folder: {error}; check TMPDIR")))?;
        let (signals, progress, scratch, trees) = (&signals, &progress, scratch.path(), &trees);
        let (command, setup) = (&self.command[..], self.setup.as_deref());
        let programs =
            Discovery { signals, progress, scratch, trees, command, setup, aligns: self.align }.run()?;
        let schedule = Schedule { runs: self.runs, fail_above_percent: self.fail_above };
        let options = &|| self.sampling.options(&self.naming);
        Measuring { signals, progress, scratch, trees, options, rate: self.sampling.rate, naming }
            .run(&programs, schedule)
    }
}

fn keep(folder: &Path, benchmarks: &[Benchmark]) -> Result<(), Failure> {
    let mut taken = std::collections::HashSet::new();
    for benchmark in benchmarks {
        let is_safe = |character: char| character.is_alphanumeric() || "-_=".contains(character);
        let mut name: String =
            benchmark.name.chars().take(60).map(|c| if is_safe(c) { c } else { '_' }).collect();
        while !taken.insert(name.clone()) {
            name = format!("{name}-{}", taken.len());
        }
        for (side, rounds) in
            Side::BOTH.into_iter().zip(&benchmark.rounds).filter(|(_, rounds)| rounds.count() > 0)
        {
            let path = folder.join(&name).join(format!("{}.json.gz", side.name()));
            let write = |()| firefox::write(&path, &rounds.to_profile(&benchmark.name));
            fs::create_dir_all(folder.join(&name))
                .and_then(write)
                .map_err(|error| cannot_keep(&path, &error))?;
        }
    }
    Ok(())
}

fn cannot_keep(path: &Path, error: &std::io::Error) -> Failure {
    Failure::bad_input(anyhow!("cannot write {}: {error}; choose another --keep", path.display()))
}
