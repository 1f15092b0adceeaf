//! What a profile says about itself.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Causes, Library};

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Meta {
    pub name: String,
    /// Milliseconds since the Unix epoch.
    pub start_unix_ms: f64,
    pub interval_ns: u64,
    /// `None` in a profile that forkprof did not record.
    pub recording: Option<Recording>,
}

/// Stored as `meta.forkprof`.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Recording {
    /// The version of forkprof's additions to the format.
    pub version: u32,
    /// `launch`, `attach` or `perf.data`.
    pub source: String,
    pub os: String,
    pub cpu_model: String,
    pub cpu_count: u32,
    pub kernel_sampled: bool,
    pub off_cpu: bool,
    pub jit: bool,
    /// Whether the tracks hold their threads' waits.
    pub waits: bool,
    pub samples: u64,
    /// These two count at the ordinary rate. `due_samples` is 0 in older profiles, which count every lost record.
    pub lost_samples: u64,
    pub due_samples: u64,
    /// What the kernel charged beyond the time measured on threads; `None` if it told no total.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmeasured_ms: Option<f64>,
    pub throttles: u64,
    pub losses: Vec<Loss>,
    /// What a reader should know: budgets reached, files that had changed, and the like.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub causes: Causes,
    /// Of each function's machine code apart from addresses, by its library and its address there. Only a recording
    /// that is about to be compared has them.
    #[serde(skip)]
    pub code_hashes: HashMap<(Library, u32), u64>,
}

impl Recording {
    pub const VERSION: u32 = 1;

    /// From 0 to 1.
    pub fn lost_share(&self) -> f64 {
        let due = if self.due_samples > 0 {
            self.due_samples
        } else {
            self.lost_samples.saturating_add(self.samples)
        };
        self.lost_samples as f64 / due.max(1) as f64
    }
}

/// A span in which records were dropped.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Loss {
    pub start_ms: f64,
    pub end_ms: f64,
    pub records: u64,
}
