//! Source files.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, ensure};
use forkprof_binary::image::open_regular;
use forkprof_profile::model::Profile;

const MAX_SIZE: u64 = 32 << 20;

pub fn read_source(path: &str) -> anyhow::Result<String> {
    let cannot_read = || format!("cannot read {path}");
    let (file, metadata) = open_regular(path.as_ref()).with_context(cannot_read)?;
    ensure!(metadata.len() <= MAX_SIZE, "{path} is larger than {} MiB", MAX_SIZE >> 20);
    // Files in /proc state a size of 0, and so give nothing.
    let mut bytes = Vec::new();
    file.take(metadata.len()).read_to_end(&mut bytes).with_context(cannot_read)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Says if the file was written after the recording, or after the binary was built from it.
pub fn source_warning(path: &str, profile: &Profile, built_us: Option<i64>) -> Option<String> {
    let metadata = fs::metadata(path).ok()?;
    let modified_us = metadata.mtime().saturating_mul(1_000_000).saturating_add(metadata.mtime_nsec() / 1000);
    let length_ns = profile.processes.iter().map(|process| process.end_ns).max().unwrap_or(0);
    let recorded_us = (profile.meta.start_unix_ms * 1e3 + length_ns as f64 / 1e3) as i64;
    let event = match built_us {
        _ if modified_us > recorded_us => "the recording",
        Some(built_us) if modified_us > built_us => "the program was built",
        _ => return None,
    };
    Some(format!("This file has changed since {event}, so its text may not match the shares."))
}
