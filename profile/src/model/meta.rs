//! What a profile says about itself.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::{Causes, Library};

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Meta {
    pub name: String,
    /// Milliseconds since the Unix epoch.
    pub start_unix_ms: f64,
    pub interval_ns: u64,
    /// Whether its profiler has left the functions as addresses, for the viewer to name.
    pub is_unsymbolicated: bool,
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
    /// What was sampled, if not time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counted: Option<Counted>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<ResourceUsage>,
    /// By path, for the libraries that have no build id. A path at which several files ran has none.
    pub stamps: BTreeMap<String, FileStamp>,
    pub causes: Causes,
    /// Of each function's machine code apart from addresses, by its library and its address there. Only a recording
    /// that is about to be compared has them.
    #[serde(skip)]
    pub code_hashes: HashMap<(Library, u32), u64>,
}

impl Recording {
    pub const VERSION: u32 = 2;

    /// Before version 2, a frame's address was that of its function's start.
    pub fn has_sampled_addresses(&self) -> bool {
        self.version >= 2
    }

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

/// An event that is sampled in place of time. Weights stay in nanoseconds, so that only the words for them differ.
///
/// The spool encodes this by position.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counted {
    /// Such as `page-faults`.
    pub event: String,
    /// The weight of one event.
    pub ns_per_event: f64,
    /// Whether that weight is about the time that one takes, as it can be for cycles.
    pub follows_time: bool,
}

impl Counted {
    /// Weights on any other scale would overflow or vanish.
    pub fn is_sound(&self) -> bool {
        (1e-6..=1e6).contains(&self.ns_per_event)
    }

    pub fn events(&self, weight_ns: f64) -> f64 {
        (weight_ns / self.ns_per_event).round()
    }
}

/// What the kernel says that the whole tree has used, in all runs. The spool encodes this by position.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceUsage {
    pub user_us: u64,
    pub system_us: u64,
    pub minor_faults: u64,
    /// Those that had to read from a disk.
    pub major_faults: u64,
    /// Of the largest process.
    pub peak_resident_kib: u64,
    /// The command begins as a copy of the recorder, so a small peak may be that copy's.
    pub peak_is_upper_bound: bool,
}

impl ResourceUsage {
    pub fn add(&mut self, more: Self) {
        let larger = if more.peak_resident_kib > self.peak_resident_kib { more } else { *self };
        *self = Self {
            user_us: self.user_us.saturating_add(more.user_us),
            system_us: self.system_us.saturating_add(more.system_us),
            minor_faults: self.minor_faults.saturating_add(more.minor_faults),
            major_faults: self.major_faults.saturating_add(more.major_faults),
            ..larger
        };
    }

    /// What was used after an `earlier` reading. The peak may be older.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            user_us: self.user_us.saturating_sub(earlier.user_us),
            system_us: self.system_us.saturating_sub(earlier.system_us),
            minor_faults: self.minor_faults.saturating_sub(earlier.minor_faults),
            major_faults: self.major_faults.saturating_sub(earlier.major_faults),
            ..self
        }
    }

    pub fn cpu_ns(self) -> u64 {
        self.user_us.saturating_add(self.system_us).saturating_mul(1000)
    }
}

/// Tells whether a file is still the one that ran.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileStamp {
    pub size: u64,
    /// Since the Unix epoch. Nanoseconds would not survive the viewer's saving.
    pub modified_us: i64,
}

/// A span in which records were dropped.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Loss {
    pub start_ms: f64,
    pub end_ms: f64,
    pub records: u64,
}
