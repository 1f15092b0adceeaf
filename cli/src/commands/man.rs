//! `forkprof man`: one page for all subcommands.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_mangen::Man;

use super::Cli;
use crate::answers::output;
use crate::failure::Outcome;

pub fn run() -> Outcome {
    output::print_with(render)?;
    Ok(0)
}

fn render(out: &mut dyn Write) -> io::Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let page = Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        writeln!(out, ".SH \"FORKPROF {}\"", subcommand.get_name().to_uppercase())?;
        // Left to itself, the synopsis lists every flag, and none of their values.
        let usage = subcommand.clone().render_usage().to_string();
        let usage: Vec<_> = usage.trim_start_matches("Usage:").lines().map(str::trim).collect();
        let page = Man::new(subcommand.clone().override_usage(usage.join("\n")));
        let mut sections = Vec::new();
        page.render_synopsis_section(&mut sections)?;
        page.render_description_section(&mut sections)?;
        page.render_options_section(&mut sections)?;
        if subcommand.get_after_help().is_some() {
            page.render_extra_section(&mut sections)?;
        }
        // A subcommand's sections become paragraphs of its own section.
        for line in String::from_utf8_lossy(&sections).lines() {
            writeln!(out, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
        }
    }
    Ok(())
}
