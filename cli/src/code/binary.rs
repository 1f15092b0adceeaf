//! A binary that is still the one that ran.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use forkprof_binary::disassembly::disassemble;
use forkprof_binary::image::{Image, Stamp};
use forkprof_binary::symbols::{SymbolOptions, Symbolizer};
use forkprof_profile::model::{FileStamp, Library, Meta};
use forkprof_reporter::annotate::Instruction;

pub struct Binary {
    image: Arc<Image>,
    pub modified_us: i64,
}

impl Binary {
    pub fn open(library: &Library, meta: &Meta) -> anyhow::Result<Self> {
        let path = &library.path;
        ensure!(
            path.starts_with('/'),
            "the code of {} was only in memory, and the profile does not hold it",
            library.name
        );
        let cannot_read = || format!("cannot read {path}, which ran in the recording");
        let image = Image::open(Path::new(path)).with_context(cannot_read)?;
        let Stamp { size, modified_ns, .. } = image.contents().stamp();
        let modified_us = modified_ns / 1000;
        let is_same = match meta.recording.as_ref().and_then(|recording| recording.stamps.get(path)) {
            _ if !library.build_id.is_empty() => {
                image.elf().is_some_and(|elf| elf.build_id == library.build_id)
            }
            Some(stamp) => *stamp == FileStamp { size, modified_us },
            None => anyhow::bail!(
                "{path} has no build id, so nothing tells whether it is the file that ran; link with --build-id"
            ),
        };
        ensure!(is_same, "{path} has changed since it was recorded; record again, or put that build back");
        Ok(Self { image: Arc::new(image), modified_us })
    }

    /// Of the function that starts at an address, as a profile has it.
    pub fn instructions(&self, start: u32) -> anyhow::Result<Vec<Instruction>> {
        let no_code = || format!("{} tells of no function at {start:#x}", self.image.path().display());
        let base = self.image.elf().with_context(no_code)?.base_address();
        let mut symbols = Symbolizer::new(self.image.clone(), &SymbolOptions::default());
        let range = symbols.function_range(base.wrapping_add(start.into())).with_context(no_code)?;
        let instructions = disassemble(&self.image, range.clone()).with_context(no_code)?;
        let describe = |instruction: forkprof_binary::disassembly::Instruction| {
            let (addresses, mut text) = (instruction.addresses, instruction.text);
            let target = instruction.target.filter(|target| !range.contains(target));
            if let Some(callee) = target.and_then(|target| symbols.resolve(target).calls.into_iter().next()) {
                text += &format!(" <{}>", callee.name);
            }
            let source =
                symbols.resolve(addresses.start).calls.pop().and_then(|call| call.file.zip(call.line));
            let relative = addresses.start.wrapping_sub(base)..addresses.end.wrapping_sub(base);
            Instruction { address: addresses.start, addresses: relative, text, source }
        };
        Ok(instructions.into_iter().map(describe).collect())
    }
}
