//! `forkprof report`.

use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use forkprof_reporter::report::{Limit, Report, View};

use crate::answers::input::Input;
use crate::answers::output;
use crate::failure::{Failure, Outcome};

#[derive(Args)]
pub struct ReportArgs {
    /// What each row stands for
    #[arg(long, value_enum, default_value_t = By::Function, value_name = "WHAT")]
    by: By,

    /// Show the call tree
    #[arg(long, conflicts_with_all = ["by", "callers"])]
    tree: bool,

    /// Show who calls this function; a unique part of its name will do
    #[arg(long, value_name = "FUNCTION", conflicts_with = "by")]
    callers: Option<String>,

    /// Keep the N largest rows [default: 25; in a tree, those above 1%; in JSON, all]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    top: Option<usize>,

    #[command(flatten)]
    input: Input,

    /// Print Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum By {
    Function,
    Program,
    Command,
    Process,
    Thread,
    Library,
    Line,
    Region,
    Test,
}

impl ReportArgs {
    pub fn run(self) -> Outcome {
        let mut profile = self.input.read()?;
        let limit = self.top.map_or(if self.json { Limit::All } else { Limit::Screenful }, Limit::Top);
        let report =
            Report::new(&self.input.select(&mut profile)?, self.view(), limit).map_err(Failure::bad_input)?;
        match (self.json, self.markdown) {
            (true, _) => output::print_json(&report)?,
            (_, true) => output::print(&report.to_markdown())?,
            _ => output::print(&report.to_text(output::terminal()))?,
        }
        Ok(0)
    }

    fn view(&self) -> View {
        match (&self.callers, self.by) {
            (Some(function), _) => View::Callers(function.clone()),
            _ if self.tree => View::Tree,
            (_, By::Function) => View::Function,
            (_, By::Program) => View::Program,
            (_, By::Command) => View::Command,
            (_, By::Process) => View::Process,
            (_, By::Thread) => View::Thread,
            (_, By::Library) => View::Library,
            (_, By::Line) => View::Line,
            (_, By::Region) => View::Region,
            (_, By::Test) => View::Test,
        }
    }
}
