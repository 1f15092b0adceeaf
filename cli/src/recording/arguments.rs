//! The flags for how to sample, and how to name what was sampled.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::{Args, ValueHint, value_parser};
use forkprof_binary::symbols::SymbolOptions;
use forkprof_converter as converter;
use forkprof_recorder::EventOptions;
use forkprof_recorder::live::{self, DEFAULT_RATE, DEFAULT_STACK_SIZE, MAX_RATE, MAX_STACK_SIZE};

use crate::failure::Failure;

const SMALLEST_STACK_SIZE: u32 = 64;
/// The kernel's limit on a whole record, which users know from perf.
const LARGEST_STACK_SIZE: u32 = 64 << 10;

#[derive(Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingArgs {
    /// Samples for each second of CPU time [default: 1000]
    #[arg(short, long, value_name = "HZ", value_parser = value_parser!(u32).range(1..=i64::from(MAX_RATE)))]
    pub rate: Option<u32>,

    /// How much of each stack to copy, such as 16384 or 16k; at most 64k [default: 60k]
    #[arg(long, value_name = "BYTES", value_parser = stack_size)]
    stack_size: Option<u32>,

    /// Have Node, the JVM and .NET describe their code; this changes their speed
    #[arg(long)]
    jit: bool,

    /// Wait for the whole process tree to end, and not just the command
    #[arg(long)]
    wait_children: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Names and tracks")]
pub struct NamingArgs {
    /// Also look for debug files in this folder; may be repeated
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    symbol_dir: Vec<PathBuf>,

    /// Download debug files from the servers in DEBUGINFOD_URLS
    #[arg(long)]
    debuginfod: bool,

    /// Give every process and thread a track of its own
    #[arg(long)]
    no_recycle: bool,

    /// Give the track of a task that has ended to the next of its name; this is the default
    #[arg(long, conflicts_with = "no_recycle")]
    reuse_threads: bool,
}

impl SamplingArgs {
    pub fn options(&self, naming: &NamingArgs) -> live::Options {
        live::Options {
            rate: self.rate.unwrap_or(DEFAULT_RATE),
            stack_size: self.stack_size.unwrap_or(DEFAULT_STACK_SIZE),
            jit: self.jit,
            wait_children: self.wait_children,
            event_options: naming.event_options(),
            ..live::Options::default()
        }
    }
}

impl NamingArgs {
    pub fn event_options(&self) -> EventOptions {
        EventOptions { symbol_dirs: self.symbol_dir.clone(), ..EventOptions::default() }
    }

    pub fn options(&self) -> Result<converter::Options, Failure> {
        if let Some(folder) = self.symbol_dir.iter().find(|folder| !folder.is_dir()) {
            return Err(Failure::bad_input(anyhow!("--symbol-dir {} is not a folder", folder.display())));
        }
        let listed = std::env::var("DEBUGINFOD_URLS").ok().filter(|_| self.debuginfod).unwrap_or_default();
        let debuginfod_urls = SymbolOptions::servers_in(&listed);
        if self.debuginfod && debuginfod_urls.is_empty() {
            return Err(Failure::bad_input(anyhow!(
                "--debuginfod needs the addresses of servers in DEBUGINFOD_URLS"
            )));
        }
        let symbols = SymbolOptions { symbol_dirs: self.symbol_dir.clone(), debuginfod_urls };
        Ok(converter::Options { no_recycle: self.no_recycle, symbols, ..converter::Options::default() })
    }
}

fn stack_size(text: &str) -> Result<u32, &'static str> {
    let lower = text.to_ascii_lowercase();
    let kib = ["k", "kb", "kib"].iter().find_map(|unit| lower.strip_suffix(unit));
    let bytes = kib
        .unwrap_or(&lower)
        .parse::<u32>()
        .ok()
        .and_then(|number| number.checked_mul(if kib.is_some() { 1024 } else { 1 }));
    let bytes = bytes.filter(|bytes| (SMALLEST_STACK_SIZE..=LARGEST_STACK_SIZE).contains(bytes));
    bytes
        .map(|bytes| bytes.min(MAX_STACK_SIZE))
        .ok_or("expected from 64 bytes to 64k, the most that the kernel copies")
}
