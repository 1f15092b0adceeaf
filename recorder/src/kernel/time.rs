//! The clocks, in nanoseconds.

use std::fs;
use std::sync::LazyLock;

use nix::time::{ClockId, clock_gettime};

use crate::ids::Pid;

pub(crate) const MILLISECOND: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1000 * MILLISECOND;

static OWN_OFFSET: LazyLock<i64> = LazyLock::new(|| namespace_offset("self").unwrap_or(0));

fn read(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| time.tv_sec() as u64 * SECOND + time.tv_nsec() as u64)
}

/// The clock of every record: the monotonic one, as it reads outside any time namespace.
pub(crate) fn now() -> u64 {
    read(ClockId::CLOCK_MONOTONIC).wrapping_sub(*OWN_OFFSET as u64)
}

/// How far the process's monotonic clock is ahead of [`now`]. One that has ended is taken to have had ours.
pub(crate) fn offset_of(pid: Pid) -> i64 {
    namespace_offset(&pid.to_string()).unwrap_or(*OWN_OFFSET)
}

/// `process` is a folder of `/proc`.
fn namespace_offset(process: &str) -> Option<i64> {
    let offset = monotonic_offset(&fs::read_to_string(format!("/proc/{process}/timens_offsets")).ok()?)?;
    // The file describes the namespace of the process's children, which it need not have entered itself.
    let namespace = |name: &str| fs::read_link(format!("/proc/{process}/ns/{name}")).ok();
    (offset == 0 || namespace("time") == namespace("time_for_children")).then_some(offset)
}

fn monotonic_offset(offsets: &str) -> Option<i64> {
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_ascii_whitespace().map(|number| number.parse::<i64>().ok());
    numbers.next()??.checked_mul(SECOND as i64)?.checked_add(numbers.next()??)
}

pub(crate) fn since_boot() -> u64 {
    read(ClockId::CLOCK_BOOTTIME)
}

/// Of the calling thread.
pub(crate) fn own_cpu_time() -> u64 {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

/// When, on the clock of records, `clock` will read `time`. `None` if it is past that.
pub(crate) fn upcoming(clock: ClockId, time: u64) -> Option<u64> {
    now().checked_add(time.checked_sub(read(clock))?)
}

/// A recent time on the clock of files.
pub(crate) fn to_unix(time: u64) -> i64 {
    (read(ClockId::CLOCK_REALTIME) as i64).wrapping_sub(now().wrapping_sub(time) as i64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_nanoseconds_of_a_negative_offset_count_forwards() {
        let offsets = "monotonic         -61 250000000\nboottime            7         0\n";
        assert_eq!(super::monotonic_offset(offsets), Some(-60_750_000_000));
    }
}
