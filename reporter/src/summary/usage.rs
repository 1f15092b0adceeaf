//! What the kernel says that a run has used.

use forkprof_profile::model::ResourceUsage;

use crate::text::{Unit, grouped, ms};

pub fn describe(usage: ResourceUsage, clock: &Unit) -> String {
    let time = |us: u64| clock.amount(ms(us.saturating_mul(1000)));
    let faults = grouped(usage.minor_faults.saturating_add(usage.major_faults));
    let major = if usage.major_faults > 0 {
        format!(" ({} major)", grouped(usage.major_faults))
    } else {
        String::new()
    };
    format!(
        "{} user, {} system, {faults} page faults{major}, peak memory {}{:.1} MiB",
        time(usage.user_us),
        time(usage.system_us),
        if usage.peak_is_upper_bound { "at most " } else { "" },
        usage.peak_resident_kib as f64 / 1024.0,
    )
}
