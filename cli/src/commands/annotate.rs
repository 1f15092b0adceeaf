//! `forkprof annotate`.

use clap::Args;
use forkprof_profile::model::Library;
use forkprof_reporter::annotate::{Annotation, Source};

use crate::answers::input::Input;
use crate::answers::output;
use crate::code::{Binary, read_source, source_warning};
use crate::failure::{Failure, Outcome};

#[derive(Args)]
pub struct AnnotateArgs {
    /// The function's name; a unique part of it will do
    function: String,

    /// Show its instructions, in place of its source
    #[arg(long)]
    asm: bool,

    /// Also show long stretches in which no sample fell
    #[arg(long)]
    whole: bool,

    #[command(flatten)]
    input: Input,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl AnnotateArgs {
    pub fn run(self) -> Outcome {
        let mut profile = self.input.read()?;
        let filter = self.input.filter(&mut profile);
        let selection = forkprof_reporter::Selection::new(&profile, filter).map_err(Failure::bad_input)?;
        let open = |library: &Library| Binary::open(library, &profile.meta);
        let instructions = |library: &Library, start| {
            open(library).and_then(|binary| binary.instructions(start)).map_err(|error| format!("{error:#}"))
        };
        let source = |path: &str, library: Option<&Library>| match read_source(path) {
            Ok(text) => {
                let built_us =
                    library.and_then(|library| open(library).ok()).map(|binary| binary.modified_us);
                Source { text: Some(text), warning: source_warning(path, &profile, built_us) }
            }
            Err(error) => Source { text: None, warning: Some(format!("Its text is missing: {error:#}.")) },
        };
        let annotation = match self.asm {
            true => Annotation::of_instructions(&selection, &self.function, instructions),
            false => Annotation::of_source(&selection, &self.function, source),
        };
        match annotation.map_err(Failure::bad_input)? {
            annotation if self.json => output::print_json(&annotation)?,
            annotation => output::print(&annotation.to_text(output::terminal(), self.whole))?,
        }
        Ok(0)
    }
}
