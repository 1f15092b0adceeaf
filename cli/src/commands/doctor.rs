//! `forkprof doctor`.

use forkprof_recorder::live::{self, DEFAULT_RATE, DEFAULT_STACK_SIZE};
use indicatif::HumanBytes;

use crate::answers::output;
use crate::failure::Outcome;

pub fn run() -> Outcome {
    let found = live::diagnose();
    let known = |value: Option<i64>| value.map_or("unknown".into(), |value| value.to_string());
    let mut rate = format!("{} samples a second", known(found.max_rate));
    if let Some(cap) = found.max_rate.filter(|&cap| cap < DEFAULT_RATE.into()) {
        rate += &format!("; pass --rate {cap}, or raise kernel.perf_event_max_sample_rate");
    }
    let mut rows = vec![
        ("System", format!("{}, {} CPUs", found.os, found.cpu_count)),
        ("perf_event_paranoid", known(found.paranoid)),
        ("Highest rate", rate),
        (
            "Locked memory",
            found.memlock_limit.map_or("unlimited".into(), |bytes| HumanBytes(bytes).to_string()),
        ),
        ("Recording", if found.access.is_ok() { "works" } else { "refused" }.into()),
    ];
    if let Ok(access) = &found.access {
        let kernel = match access.kernel_stacks {
            true => "yes",
            false => "no; its time is counted under [kernel]. Root or CAP_PERFMON shows its stacks",
        };
        let advice =
            if access.stack_window < DEFAULT_STACK_SIZE { "; raise `ulimit -l` for more" } else { "" };
        rows.extend([
            ("Kernel stacks", kernel.into()),
            ("Ring for each CPU", HumanBytes(access.ring_size as u64).to_string()),
            ("Stack window", format!("{}{advice}", HumanBytes(access.stack_window.into()))),
        ]);
    }
    output::print(&rows.iter().map(|(label, value)| format!("{label:<21}{value}\n")).collect::<String>())?;
    found.access?;
    Ok(0)
}
