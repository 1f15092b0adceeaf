//! Notices the runtimes whose memory is to be read, as a process maps them.

use std::sync::Arc;

use forkprof_profile::model::Runtime;
use rustc_hash::FxHashSet;

use crate::record::{Body, Mapping};
use crate::runtimes::Residents;
use crate::runtimes::cpython::CPython;
use crate::runtimes::hotspot::Jvm;

pub(super) struct ResidentFinder {
    /// Without `--jit`, a JVM keeps no frame pointers, and its frames are not found.
    reads_java: bool,
    told: FxHashSet<String>,
}

impl ResidentFinder {
    pub fn new(reads_java: bool) -> Self {
        Self { reads_java, told: FxHashSet::default() }
    }

    /// Adds the runtime that the mapping holds, and tells whether there was one. One that cannot be read gets a note.
    pub fn add(&mut self, mapping: &Mapping, residents: &mut Residents, notes: &mut Vec<Body>) -> Option<()> {
        let file = mapping.file.as_ref()?;
        match file.python() {
            Some(Ok(build)) => {
                let bias = mapping.bias_at(build.evaluator.start)?;
                residents.interpreter = Some(Arc::new(CPython { build: build.clone(), bias }));
            }
            Some(Err(cause)) => {
                let path = file.path.display();
                let note = format!(
                    "the Python in {path} is shown by its native functions alone, since {cause}; with 3.12 or later, \
                     PYTHONPERFSUPPORT=1 names its functions"
                );
                notes.extend(self.told.insert(note.clone()).then_some(Body::Note(note)));
                return None;
            }
            None if self.reads_java && file.runtime() == Some(Runtime::Java) => {
                residents.jvm = Some(Arc::new(Jvm::loaded(file.image.as_ref()?, |at| mapping.bias_at(at))?));
            }
            None => return None,
        }
        Some(())
    }
}
