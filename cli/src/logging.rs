//! What is shown on stderr while forkprof works: the lines of `-v` and `-vv`, or else a progress bar.

use std::io::Write;
use std::time::Instant;

use forkprof_reporter::plain;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use log::{Level, LevelFilter, Log, Metadata, Record};

struct Logger {
    start: Instant,
}

/// `verbosity` counts the `-v` flags.
pub fn start(verbosity: u8) {
    let level = match verbosity {
        0 => return,
        1 => LevelFilter::Info,
        _ => LevelFilter::Debug,
    };
    if log::set_logger(Box::leak(Box::new(Logger { start: Instant::now() }))).is_ok() {
        log::set_max_level(level);
    }
    log::info!("version {}", env!("CARGO_PKG_VERSION"));
}

/// A bar that is cleared when it is dropped. It is hidden under `-v`, whose lines it would draw over.
pub fn progress_bar(length: u64, template: &str) -> ProgressBar {
    if log::log_enabled!(Level::Info) {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}

impl Log for Logger {
    /// The libraries' lines are about their own insides.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("forkprof")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let seconds = self.start.elapsed().as_secs_f64();
            let line = format!("forkprof [{seconds:.3}] {}\n", plain(&record.args().to_string()));
            // One write keeps the line whole among the command's own, and a closed stderr must not cost the recording.
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }

    fn flush(&self) {}
}
