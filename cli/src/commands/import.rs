//! `forkprof import`.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use anyhow::anyhow;
use clap::{Args, ValueHint};
use forkprof_converter::convert::Converter;
use forkprof_recorder::spool::{SpoolError, SpoolReader};

use crate::answers::output;
use crate::failure::{Failure, Outcome};
use crate::recording::arguments::NamingArgs;
use crate::recording::delivery::DeliveryArgs;

#[derive(Args)]
pub struct ImportArgs {
    /// A spool that `record` left
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,

    #[command(flatten)]
    delivery: DeliveryArgs,

    #[command(flatten)]
    naming: NamingArgs,
}

impl ImportArgs {
    pub fn run(self) -> Outcome {
        let mut converter = Converter::new(self.naming.options()?);
        let opened = File::open(&self.file)
            .map_err(SpoolError::from)
            .and_then(|file| SpoolReader::new(BufReader::new(file)));
        let spool = opened
            .map_err(|error| Failure::bad_input(anyhow!("cannot read {}: {error}", self.file.display())))?;
        output::check_target(&self.delivery.output, [self.file.as_path()])?;
        self.delivery.check()?;
        spool.for_each(|events| converter.add(events));
        let mut profile = converter.finish().profile;
        profile.meta.name = self.delivery.profile_name.clone().unwrap_or(profile.meta.name);
        self.delivery.save(&profile)?;
        self.delivery.print_summary(&profile);
        self.delivery.show();
        Ok(0)
    }
}
