//! What the tracker is told: the kernel's records, and facts read from files on their behalf.

mod buffer;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub(crate) use buffer::{Buffer, Pool};

use crate::ids::{Pid, Task, Tid};
use crate::runtimes::{JitEntry, runtime_in};
use forkprof_binary::image::Image;
use forkprof_profile::model::Runtime;

pub(crate) type Cpu = u32;

pub(crate) struct Record {
    pub time: u64,
    pub body: Body,
}

pub(crate) enum Body {
    Sample(Box<Sample>),
    SwitchIn {
        tid: Tid,
        cpu: Cpu,
    },
    SwitchOut {
        tid: Tid,
        cpu: Cpu,
        preempted: bool,
    },
    Fork {
        task: Task,
        parent: Task,
    },
    Exit {
        task: Task,
    },
    Exec {
        task: Task,
        cpu: Cpu,
        name: Arc<str>,
    },
    Rename {
        task: Task,
        name: Arc<str>,
    },
    Map {
        pid: Pid,
        mapping: Box<Mapping>,
    },
    /// `cpu` is that of a ring of samples.
    Lost {
        cpu: Option<Cpu>,
        records: u64,
    },
    Throttled {
        cpu: Cpu,
    },
    /// This CPU's ring may be dropping records. The kernel says how many only with the next that fits.
    RingFull {
        cpu: Cpu,
        shortage: Shortage,
    },
    /// Forks and mappings are being lost, so samples cannot be named until [`Body::CaughtUp`].
    Blind,
    Snapshot(Box<Snapshot>),
    CaughtUp {
        alive: Vec<Pid>,
    },
    /// A command line that was read between `read_from` and the record's time.
    Arguments {
        pid: Pid,
        read_from: u64,
        arguments: Box<[String]>,
    },
    /// From a perf map, a jitdump or a marker file. `task` is the one that mapped the file.
    JitEntry {
        task: Task,
        entry: Box<JitEntry>,
    },
    Memory {
        pid: Pid,
        resident_kib: u64,
        peak_kib: u64,
    },
    Sampling {
        on: bool,
    },
    Bursts(BurstState),
    /// The share of its usual work that a thread gets done between the interrupts of a burst.
    BurstSpeed(f64),
    /// While this is on, [`Body::Ran`] takes the place of switches.
    Polling {
        on: bool,
    },
    /// A thread's CPU time since the last such record, or since polling began.
    Ran {
        tid: Tid,
        cpu_ns: u64,
    },
    RunStarted {
        /// Whether a command is about to be started, and not attached to.
        launches: bool,
    },
    RunEnded {
        pid: Pid,
        exit_status: i32,
        charged_ns: Option<u64>,
    },
    Note(String),
}

pub(crate) struct Sample {
    pub raw: RawSample,
    pub cpu: Cpu,
    pub trigger: Trigger,
    pub weight_ns: u64,
    /// The bytes into which `raw` points.
    pub buffer: Arc<Buffer>,
}

/// A sample's fields. The ranges point into the bytes that it was parsed from.
#[derive(Debug, Clone)]
pub(crate) struct RawSample {
    pub task: Task,
    /// Of the event, where the layout has one.
    pub id: Option<u64>,
    pub ip: Option<u64>,
    pub period: Option<u64>,
    pub in_kernel: bool,
    pub callchain: Range<usize>,
    pub register_mask: u64,
    /// Empty unless the thread has 64-bit user registers.
    pub registers: Range<usize>,
    pub stack: Range<usize>,
    /// Whether the stack's memory ended before the window did.
    pub stack_is_complete: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trigger {
    Tick,
    Burst,
    /// The thread is leaving its CPU.
    Switch,
}

/// The smallest records for which a ring has no room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shortage {
    Samples,
    /// Who runs there is no longer known.
    Switches,
}

/// What the fast clock is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BurstState {
    Off,
    /// It runs because a task has just been born.
    Aimed,
    /// Tasks are born in a storm, and it runs at random moments. This is one.
    Random,
    BetweenRandom,
}

impl BurstState {
    pub fn is_on(self) -> bool {
        matches!(self, Self::Aimed | Self::Random)
    }
}

/// Executable memory.
#[derive(Clone)]
pub(crate) struct Mapping {
    pub addresses: Range<u64>,
    pub file_offset: u64,
    /// `None` for anonymous memory, and for a file of generated code.
    pub file: Option<Arc<MappedFile>>,
}

/// One state of one file, shared by every process that maps it.
pub(crate) struct MappedFile {
    pub id: u64,
    pub path: PathBuf,
    /// `None` if the file that was mapped could not be had.
    pub image: Option<Arc<Image>>,
    runtime: OnceLock<Option<Runtime>>,
}

impl MappedFile {
    pub fn new(path: PathBuf, image: Option<Arc<Image>>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), path, image, runtime: OnceLock::new() })
    }

    /// The runtime that lives in this file, if it is one that writes JIT files.
    pub fn runtime(&self) -> Option<Runtime> {
        let identify = || runtime_in(self.image.as_ref()?).filter(|runtime| runtime.writes_jit_files());
        *self.runtime.get_or_init(identify)
    }
}

/// A process as `/proc` shows it.
pub(crate) struct Snapshot {
    pub pid: Pid,
    pub parent: Pid,
    pub name: Arc<str>,
    pub threads: Vec<(Tid, Arc<str>)>,
    pub mappings: Vec<Mapping>,
}
