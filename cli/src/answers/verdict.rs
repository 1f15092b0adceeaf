//! How `compare` and `diff` give their result.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::anyhow;
use clap::{Args, ValueHint};
use forkprof_profile::model::Profile;
use forkprof_reporter::diff::{Comparison, Settings, Side, Time, bring_to_one_unit};

use super::output;
use crate::failure::{Failure, Outcome};

pub const GATE_FAILED: u8 = 1;

pub const EXIT_STATUS: &str =
    "Exit status: 1 if the slowdown reaches --fail-above, 2 on any error, and otherwise 0.";

#[derive(Args)]
pub struct VerdictArgs {
    /// Exit with 1 on a significant slowdown of this share of the time or more, such as 2 or 2%
    #[arg(long, value_name = "PERCENT", value_parser = percentage, allow_negative_numbers = true)]
    fail_above: Option<f64>,

    /// Put the verdict and the gate on elapsed time, in place of CPU time
    #[arg(long)]
    pub wall: bool,

    /// Print Markdown for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Also draw a differential flame graph
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    svg: Option<PathBuf>,

    /// Also write one page with the verdict, each run's time and that graph
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,
}

impl VerdictArgs {
    /// The files that it will write.
    pub fn outputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.svg.iter().chain(&self.html)
    }

    /// Each side is a name and its profiles.
    pub fn deliver(&self, mut sides: [(String, Vec<Profile>); 2], iterations_differ: bool) -> Outcome {
        bring_to_one_unit(sides.iter_mut().flat_map(|(_, profiles)| profiles)).map_err(Failure::bad_input)?;
        sides
            .iter_mut()
            .flat_map(|(_, profiles)| profiles)
            .for_each(forkprof_reporter::fold_inlined_library_code);
        if let Some(counted) = sides[0].1[0].counted().filter(|counted| self.wall && !counted.follows_time) {
            let event = forkprof_reporter::plain(&counted.event);
            return Err(Failure::bad_input(anyhow!(
                "--wall needs profiles of time, and these count {event}"
            )));
        }
        let [base, new] = sides.each_ref().map(|(name, profiles)| Side { name, profiles });
        let time = if self.wall { Time::Wall } else { Time::Cpu };
        let comparison = Comparison::new(
            base,
            new,
            Settings { fail_above_percent: self.fail_above, time, iterations_differ },
        );
        for warning in &comparison.warnings {
            let _ = writeln!(io::stderr(), "forkprof: warning: {warning}");
        }
        match (self.json, self.markdown) {
            (true, _) => output::print_json(&comparison)?,
            (_, true) => output::print(&comparison.to_markdown())?,
            _ => output::print(&comparison.to_text(output::terminal()))?,
        }
        if let Some(path) = &self.svg {
            output::write_file(path, |out| comparison.write_svg(out))?;
        }
        if let Some(path) = &self.html {
            output::write_file(path, |out| comparison.write_html(out))?;
        }
        if self.fail_above.is_some() && comparison.has_failed_run {
            return Err(Failure::bad_input(anyhow!(
                "--fail-above cannot judge runs whose command failed; mend it and record again"
            )));
        }
        Ok(if comparison.failed { GATE_FAILED } else { 0 })
    }
}

pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).trim().parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("expected a percentage such as 2 or 0.5%")
}
