//! Tells whether the running kernel's symbols are those of the recorded one.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;

use super::facts::Facts;
use crate::kernel::records::MapRequest;
use forkprof_binary::image::build_id_in;

const NAME: &[u8] = b"[kernel.kallsyms]";
const MAX_MODULES: usize = 4096;

#[derive(Default)]
pub(super) struct Kernel {
    core: Option<Core>,
    modules: Vec<Range<u64>>,
}

struct Core {
    /// A symbol, and where it was.
    anchor: (Vec<u8>, u64),
    end: u64,
    build_id: Vec<u8>,
}

impl Kernel {
    pub fn map(&mut self, request: &MapRequest<'_>) {
        if let Some(symbol) = request.path.strip_prefix(NAME) {
            let anchor = (symbol.to_vec(), request.file_offset);
            self.core =
                Some(Core { anchor, end: request.addresses.end, build_id: request.build_id.to_vec() });
        } else if self.modules.len() < MAX_MODULES {
            self.modules.push(request.addresses.clone());
        }
    }

    /// Whether the same build is running, at the same address.
    pub fn is_running(&self, facts: &Facts) -> bool {
        let Some(Core { anchor: (symbol, address), end, build_id }) = &self.core else { return false };
        if *address == 0 || symbols().find(|(name, _)| name == symbol).is_none_or(|(_, now)| now != *address)
        {
            return false;
        }
        match fs::read("/sys/kernel/notes").ok().and_then(|notes| build_id_in(&notes)) {
            Some(ours) if !build_id.is_empty() => ours.starts_with(build_id),
            Some(ours) if facts.build_ids.contains_key(NAME) => facts.build_ids[NAME].matches(&ours),
            _ if !facts.os_release.is_empty() && !facts.has_our_release() => false,
            // Two builds hardly ever have the same size.
            _ => symbols().any(|(name, now)| now == *end && matches!(&*name, b"_etext" | b"_edata")),
        }
    }

    /// The recorded modules that are no longer where they were.
    pub fn moved_modules(&self) -> Vec<Range<u64>> {
        let loaded = fs::read_to_string("/proc/modules").unwrap_or_default();
        let is_loaded = |module: &&Range<u64>| loaded.contains(&format!(" {:#018x}", module.start));
        self.modules.iter().filter(|module| !is_loaded(module)).cloned().collect()
    }
}

fn symbols() -> impl Iterator<Item = (Vec<u8>, u64)> {
    let lines = File::open("/proc/kallsyms").into_iter().flat_map(|file| BufReader::new(file).lines());
    lines.map_while(Result::ok).filter_map(|line| {
        let mut fields = line.split_ascii_whitespace();
        let address = u64::from_str_radix(fields.next()?, 16).ok()?;
        Some((fields.nth(1)?.into(), address))
    })
}
