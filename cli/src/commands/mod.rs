//! One file for each subcommand.

mod annotate;
mod bench;
mod compare;
mod completions;
mod diff;
mod doctor;
mod export;
mod import;
mod load;
mod man;
mod record;
mod report;

use clap::{ArgAction, Parser, Subcommand};

use crate::failure::Outcome;
use crate::logging;

/// Profile a command and every process that it starts
#[derive(Parser)]
#[command(name = "forkprof", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Explain decisions on stderr, such as which file named each library; -vv adds detail
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 1000)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command, or follow a running process, and write a profile of its whole process tree
    Record(Box<record::RecordArgs>),
    /// Open a profile in the Firefox Profiler
    Load(load::LoadArgs),
    /// Show where the time in a profile went
    Report(report::ReportArgs),
    /// Show where within one function its time went, by source line or by instruction
    Annotate(annotate::AnnotateArgs),
    /// Convert a profile to one HTML page, a flame graph, folded stacks or pprof
    Export(export::ExportArgs),
    /// Run a benchmark suite here and in a git revision, and tell which benchmarks got slower, and where
    Bench(Box<bench::BenchArgs>),
    /// Run two commands in turns, and tell whether the second is slower, and where
    Compare(Box<compare::CompareArgs>),
    /// Tell what got slower between stored profiles, whose iterations are the runs
    Diff(diff::DiffArgs),
    /// Make a profile from a perf.data file, or from the spool of a recording
    Import(import::ImportArgs),
    /// Show what this machine lets you record
    Doctor,
    /// Print a shell's completion script
    Completions(completions::CompletionsArgs),
    /// Print the manual page; read it with `forkprof man | man -l -`
    Man,
}

impl Cli {
    pub fn run(self) -> Outcome {
        logging::start(self.verbose);
        match self.command {
            Command::Record(args) => args.run(),
            Command::Import(args) => args.run(),
            Command::Doctor => doctor::run(),
            Command::Load(args) => args.run(),
            Command::Report(args) => args.run(),
            Command::Annotate(args) => args.run(),
            Command::Export(args) => args.run(),
            Command::Bench(args) => args.run(),
            Command::Compare(args) => args.run(),
            Command::Diff(args) => args.run(),
            Command::Completions(args) => args.run(),
            Command::Man => man::run(),
        }
    }
}
