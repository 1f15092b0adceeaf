//! What `forkprof doctor` reports.

use super::options::{DEFAULT_RATE, Options, open_rings};
use crate::error::Error;
use crate::kernel::{TreeEvents, machine};

/// What this machine lets this user record.
#[non_exhaustive]
pub struct Diagnosis {
    pub os: String,
    pub cpu_count: usize,
    pub paranoid: Option<i64>,
    pub max_rate: Option<i64>,
    /// In bytes; `None` if unlimited.
    pub memlock_limit: Option<u64>,
    pub access: Result<Access, Error>,
}

#[non_exhaustive]
pub struct Access {
    pub kernel_stacks: bool,
    /// In bytes, for each CPU.
    pub ring_size: usize,
    pub stack_window: u32,
}

/// Opens what a recording with default options would, and closes it again.
pub fn diagnose() -> Diagnosis {
    let max_rate = machine::perf_setting("max_sample_rate");
    let rate = max_rate.map_or(DEFAULT_RATE, |cap| cap.clamp(1, DEFAULT_RATE.into()) as u32);
    let access = open_rings(&Options { rate, ..Options::default() }).and_then(|(rings, plan)| {
        TreeEvents::new(plan, rings.owners()).follow_own_children()?;
        Ok(Access {
            kernel_stacks: plan.kernel,
            ring_size: plan.sample_ring_size,
            stack_window: plan.window(),
        })
    });
    Diagnosis {
        os: machine::os(),
        cpu_count: machine::online_cpus().len(),
        paranoid: machine::perf_setting("paranoid"),
        max_rate,
        memlock_limit: machine::memlock_limit(),
        access,
    }
}
