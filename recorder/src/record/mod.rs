//! What the tracker is told: the kernel's records, and facts read from files on their behalf.

mod buffer;
mod look;
mod peek;

use std::hash::BuildHasher;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub(crate) use buffer::{Buffer, Pool};
pub(crate) use look::{Blockage, Deadline, Look};
pub(crate) use peek::{Charge, DepthNews, Peek, ProgramId, StackHint};

use crate::ids::{Pid, Task, Tid};
use crate::runtimes::hotspot::JavaName;
use crate::runtimes::{JitEntry, Residents, cpython, runtime_in};
use forkprof_binary::image::{Image, member_at};
use forkprof_profile::model::Runtime;

pub(crate) type Cpu = u32;

pub(crate) struct Record {
    pub time: u64,
    pub body: Body,
}

pub(crate) enum Body {
    Sample(Box<Sample>),
    Look(Box<Look>),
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
    /// From now on, these are read at each sample of the process.
    Residents {
        pid: Pid,
        residents: Box<Residents>,
    },
    JavaNames {
        pid: Pid,
        names: Vec<JavaName>,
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
    /// What a thread has used `since` the last such record, or since polling began.
    Ran {
        tid: Tid,
        since: u64,
        usage: Usage,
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
    Used(forkprof_profile::model::ResourceUsage),
    Note(String),
}

#[derive(Default, Clone, Copy)]
pub(crate) struct Usage {
    pub cpu_ns: u64,
    /// The time for which it waited for a CPU.
    pub queued_ns: u64,
    pub switches: u64,
}

pub(crate) struct Sample {
    pub raw: RawSample,
    pub cpu: Cpu,
    pub trigger: Trigger,
    pub weight_ns: u64,
    /// The bytes into which `raw` points.
    pub buffer: Arc<Buffer>,
    pub peek: Option<Arc<Peek>>,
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

impl Mapping {
    /// `file_offset` is as the kernel tells it, and so counts from the start of any archive around the file.
    pub fn new(addresses: Range<u64>, file_offset: u64, file: Option<Arc<MappedFile>>) -> Self {
        let start = file.as_ref().map_or(0, |file| file.start_in_archive);
        Self { addresses, file_offset: file_offset.wrapping_sub(start), file }
    }

    /// The program of a process that has made this mapping, if that is not the one that it had `before`.
    pub fn new_program(&self, before: Option<ProgramId>) -> Option<ProgramId> {
        const HUGE: u64 = 32 << 20;
        let (file, is_huge) =
            (self.file.as_ref()?, self.addresses.end.saturating_sub(self.addresses.start) >= HUGE);
        let is_new = before.is_none_or(|before| is_huge && !before.is_huge);
        is_new.then(|| ProgramId { path_hash: rustc_hash::FxBuildHasher.hash_one(&file.path), is_huge })
    }

    /// An address in the process less the one that the file states, if this mapping holds that one.
    pub fn bias_at(&self, stated: u64) -> Option<u64> {
        let offset = self.file.as_ref()?.image.as_ref()?.elf()?.offset_of(stated)?;
        let address = self.addresses.start.checked_add(offset.checked_sub(self.file_offset)?)?;
        self.addresses.contains(&address).then(|| address.wrapping_sub(stated))
    }
}

/// One state of one file, shared by every process that maps it.
pub(crate) struct MappedFile {
    pub id: u64,
    pub path: PathBuf,
    /// `None` if the file that was mapped could not be had.
    pub image: Option<Arc<Image>>,
    start_in_archive: u64,
    runtime: OnceLock<Option<Runtime>>,
    python: OnceLock<Result<Arc<cpython::Build>, String>>,
}

impl MappedFile {
    pub fn new(path: PathBuf, image: Option<Arc<Image>>) -> Arc<Self> {
        Self::starting_at(0, path, image)
    }

    /// The library within `archive` whose code is mapped from `offset` on.
    pub fn in_archive(archive: &Image, offset: u64) -> Option<Arc<Self>> {
        let (start, member) = member_at(archive, offset)?;
        log::info!("{:?}: a library is mapped from within it, at {start:#x}", archive.path());
        Some(Self::starting_at(start, member.path().into(), Some(Arc::new(member))))
    }

    fn starting_at(start_in_archive: u64, path: PathBuf, image: Option<Arc<Image>>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self {
            id,
            path,
            image,
            start_in_archive,
            runtime: OnceLock::new(),
            python: OnceLock::new(),
        })
    }

    /// The runtime that lives in this file, if it is one that writes JIT files.
    pub fn runtime(&self) -> Option<Runtime> {
        self.any_runtime().filter(|runtime| runtime.writes_jit_files())
    }

    /// The CPython that lives in this file, or why its frames cannot be read.
    pub fn python(&self) -> Option<&Result<Arc<cpython::Build>, String>> {
        let is_python = matches!(self.any_runtime(), Some(Runtime::Python | Runtime::OldPython));
        let image = self.image.as_ref().filter(|_| is_python)?;
        Some(self.python.get_or_init(|| cpython::Build::of(image).map(Arc::new)))
    }

    fn any_runtime(&self) -> Option<Runtime> {
        *self.runtime.get_or_init(|| runtime_in(self.image.as_ref()?))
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
