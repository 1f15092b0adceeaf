//! The clocks, in nanoseconds.

use nix::time::{ClockId, clock_gettime};

pub(crate) const MILLISECOND: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1000 * MILLISECOND;

fn read(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| time.tv_sec() as u64 * SECOND + time.tv_nsec() as u64)
}

/// The clock of every record, jitdump and marker file.
pub(crate) fn now() -> u64 {
    read(ClockId::CLOCK_MONOTONIC)
}

pub(crate) fn since_boot() -> u64 {
    read(ClockId::CLOCK_BOOTTIME)
}

/// A recent time on the clock of files.
pub(crate) fn to_unix(time: u64) -> i64 {
    (read(ClockId::CLOCK_REALTIME) as i64).wrapping_sub(now().wrapping_sub(time) as i64)
}
