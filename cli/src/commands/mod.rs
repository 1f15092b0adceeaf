//! One file for each subcommand.

use clap::{Parser, Subcommand};

use crate::failure::Outcome;

/// Profile a command and every process that it starts
#[derive(Parser)]
#[command(name = "forkprof", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

impl Cli {
    pub fn run(self) -> Outcome {
        match self.command {}
    }
}
