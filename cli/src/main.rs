//! The `forkprof` command.

mod answers;
mod benching;
mod code;
mod commands;
mod comparing;
mod failure;
mod logging;
mod recording;
mod viewer;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match commands::Cli::parse().run() {
        Ok(status) => ExitCode::from(status),
        Err(failure) => failure.report(),
    }
}
