//! A hypervisor can stop a CPU for tens of milliseconds. A reading of memory that it interrupts cannot be proven, so a
//! claim about a machine that is not oversubscribed needs a recording without such stops.

/// In hundredths of a second, over all CPUs.
const MOST_STOLEN: u64 = 2;
const ATTEMPTS: usize = 5;

/// Records again while the hypervisor took time from the machine meanwhile. What was recorded plays no part in that.
pub fn undisturbed<T>(mut record: impl FnMut() -> T) -> T {
    for _ in 1..ATTEMPTS {
        let (before, recorded) = (stolen(), record());
        match stolen() - before {
            ..=MOST_STOLEN => return recorded,
            stolen => {
                eprintln!("The hypervisor took {} ms during a recording, which is made again.", 10 * stolen)
            }
        }
    }
    record()
}

fn stolen() -> u64 {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    stat.split_whitespace().nth(8).unwrap().parse().unwrap()
}
