//! The one way out for errors.

use std::io::Write;
use std::process::ExitCode;

/// The command line or an input file is wrong.
pub const BAD_INPUT: u8 = 2;
/// forkprof itself failed, as distinct from the command that it ran.
pub const OWN_FAILURE: u8 = 125;

/// An exit status, or why there is none.
pub type Outcome = Result<u8, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub status: u8,
    pub error: anyhow::Error,
}

impl Failure {
    pub fn bad_input(error: impl Into<anyhow::Error>) -> Self {
        Self { status: BAD_INPUT, error: error.into() }
    }

    pub fn own(error: impl Into<anyhow::Error>) -> Self {
        Self { status: OWN_FAILURE, error: error.into() }
    }

    pub fn report(self) -> ExitCode {
        // With stderr closed, the status is all that can be said.
        let _ = writeln!(std::io::stderr(), "forkprof: {:#}", self.error);
        ExitCode::from(self.status)
    }
}
