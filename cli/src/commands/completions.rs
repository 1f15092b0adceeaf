//! `forkprof completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Cli;
use crate::answers::output;
use crate::failure::Outcome;

#[derive(Args)]
#[command(
    after_help = "For bash: forkprof completions bash > ~/.local/share/bash-completion/completions/forkprof"
)]
pub struct CompletionsArgs {
    /// The shell to complete for
    shell: Shell,
}

impl CompletionsArgs {
    pub fn run(self) -> Outcome {
        // The generator panics on a failed write, so it gets a buffer.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "forkprof", &mut script);
        output::print_with(|out| out.write_all(&script))?;
        Ok(0)
    }
}
