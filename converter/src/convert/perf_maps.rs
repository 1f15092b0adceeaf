//! Writes the symbols of each sampled process at their run-time addresses, as `perf-PID.map`.

use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use forkprof_recorder::Pid;
use forkprof_recorder::event::{ImageId, Module};
use forkprof_recorder::image::Image;
use rustc_hash::FxHashMap;

use crate::file;
use crate::symbols::{SymbolOptions, Symbolizer};

/// By file offset.
type Symbols = Vec<(Range<u64>, Arc<str>)>;

pub struct PerfMaps {
    folder: PathBuf,
    options: SymbolOptions,
    symbols: FxHashMap<ImageId, Symbols>,
    /// The first failure, after which nothing more is written.
    pub result: io::Result<()>,
}

impl PerfMaps {
    pub fn new(folder: PathBuf, options: SymbolOptions) -> Self {
        Self { folder, options, symbols: FxHashMap::default(), result: Ok(()) }
    }

    pub fn retire(&mut self, image: ImageId) {
        self.symbols.remove(&image);
    }

    pub fn write(&mut self, pid: Pid, modules: &[Module], image_of: impl Fn(ImageId) -> Option<Arc<Image>>) {
        if self.result.is_err() {
            return;
        }
        self.result = file::replace(&self.folder.join(format!("perf-{pid}.map")), |out| {
            for module in modules {
                let read = || {
                    image_of(module.image).map(|image| symbols_of(image, &self.options)).unwrap_or_default()
                };
                write_module(out, module, self.symbols.entry(module.image).or_insert_with(read))?;
            }
            Ok(())
        });
    }
}

fn symbols_of(image: Arc<Image>, options: &SymbolOptions) -> Symbols {
    let in_file = |(addresses, name): (Range<u64>, Arc<str>)| {
        let offset = image.elf()?.offset_of(addresses.start)?;
        let name = if name.contains(['\n', '\r']) { name.replace(['\n', '\r'], " ").into() } else { name };
        Some((offset..offset.saturating_add(addresses.end.saturating_sub(addresses.start)), name))
    };
    Symbolizer::new(image.clone(), options).symbols().into_iter().filter_map(in_file).collect()
}

fn write_module(out: &mut dyn Write, module: &Module, symbols: &Symbols) -> io::Result<()> {
    let size = module.addresses.end.saturating_sub(module.addresses.start);
    for (offsets, name) in symbols {
        let [start, end] =
            [offsets.start, offsets.end].map(|offset| offset.saturating_sub(module.file_offset).min(size));
        if start < end {
            writeln!(out, "{:x} {:x} {name}", module.addresses.start + start, end - start)?;
        }
    }
    Ok(())
}
