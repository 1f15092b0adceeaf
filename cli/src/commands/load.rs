//! `forkprof load`

use std::path::PathBuf;

use crate::answers::input::DEFAULT_PROFILE;
use crate::failure::Outcome;
use crate::viewer::{self, ViewerArgs};

#[derive(clap::Args)]
pub struct LoadArgs {
    /// A profile that `record` or `import` wrote
    #[arg(default_value = DEFAULT_PROFILE, value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,

    #[command(flatten)]
    viewer: ViewerArgs,
}

impl LoadArgs {
    pub fn run(self) -> Outcome {
        viewer::serve(&self.file, &self.viewer)
    }
}
