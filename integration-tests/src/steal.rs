//! A hypervisor can stop a CPU for tens of milliseconds. A task's clock then counts time that the kernel does not
//! charge to it, and a reading of memory cannot be proven, so the tolerances for a quiet machine do not hold.

use std::fs::{self, File};
use std::io::Write;

const MOST_STOLEN_MS: u64 = 20;

/// Tells if the test fails after the hypervisor has taken time, so that `scripts/test` can run it again.
pub(crate) struct StealWatch {
    before_ms: u64,
}

impl StealWatch {
    pub fn start() -> Self {
        Self { before_ms: stolen_ms() }
    }
}

impl Drop for StealWatch {
    fn drop(&mut self) {
        let (thread, stolen_ms) = (std::thread::current(), stolen_ms() - self.before_ms);
        if std::thread::panicking() && stolen_ms > MOST_STOLEN_MS {
            eprintln!("The hypervisor took {stolen_ms} ms from this machine during the test.");
            if let Some(path) = std::env::var_os("FORKPROF_DISTURBED_TESTS")
                && let Ok(mut list) = File::options().append(true).open(path)
            {
                let _ = writeln!(list, "{}", thread.name().unwrap_or_default());
            }
        }
    }
}

/// Over all CPUs.
fn stolen_ms() -> u64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    10 * stat.split_whitespace().nth(8).unwrap().parse::<u64>().unwrap()
}
