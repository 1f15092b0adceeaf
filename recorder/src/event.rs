//! What the recorder yields, and what a spool stores.
//!
//! Times are nanoseconds on the recording's clock. The spool encodes variants and fields by position,
//! so any change here but a new last variant needs a new spool version.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::{Pid, Tid};
use forkprof_binary::image::{Image, Stamp};
use forkprof_profile::model::{Counted, ResourceUsage, WaitKind};

/// Counts the [`Event::Image`] events, from 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ImageId(pub u32);

/// Counts the [`Event::Frame`] events, from 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FrameId(pub u32);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Event {
    /// Always the first.
    Start(Box<Setup>),
    Image(Box<ImageInfo>),
    /// No later frame lies in this image.
    ImageRetired(ImageId),
    Frame(Place),
    /// What a [`Place::Generated`] frame is from `since` on. Its first name also holds before then.
    JitName {
        frame: FrameId,
        since: u64,
        name: Arc<str>,
        source: Option<SourceLine>,
    },
    ProcessStarted {
        time: u64,
        pid: Pid,
        parent: Pid,
        name: Arc<str>,
        origin: Origin,
    },
    /// The whole name of a program, of which the kernel had given only the start.
    ProcessNamed {
        pid: Pid,
        name: Arc<str>,
    },
    Arguments {
        pid: Pid,
        arguments: Vec<String>,
    },
    /// Comes after the ends of its threads.
    ProcessEnded {
        time: u64,
        pid: Pid,
        ending: Ending,
    },
    ThreadStarted {
        time: u64,
        pid: Pid,
        tid: Tid,
        name: Arc<str>,
    },
    ThreadNamed {
        tid: Tid,
        name: Arc<str>,
    },
    ThreadEnded {
        time: u64,
        tid: Tid,
        cpu_ns: u64,
        switches: u64,
    },
    Sample {
        time: u64,
        tid: Tid,
        kind: SampleKind,
        weight_ns: u64,
        stack: StackChange,
    },
    /// CPU time that no sample stands for.
    Unsampled {
        time: u64,
        tid: Tid,
        cpu_ns: u64,
        reason: Reason,
    },
    /// Found only in old spools. It is [`Event::Youth`] with a single stage.
    EarlyTime {
        time: u64,
        tid: Tid,
        cpu_ns: u64,
        in_burst_ns: u64,
    },
    /// Time spent waiting; the stack is `None` where the kernel gave none.
    Blocked {
        span: Range<u64>,
        tid: Tid,
        stack: Option<StackChange>,
    },
    Lost {
        span: Range<u64>,
        records: u64,
    },
    Throttled {
        time: u64,
    },
    Region {
        span: Range<u64>,
        pid: Pid,
        tid: Tid,
        name: Arc<str>,
    },
    Compiled {
        time: u64,
        pid: Pid,
        name: Arc<str>,
    },
    Memory {
        time: u64,
        pid: Pid,
        resident_kib: u64,
        peak_kib: u64,
    },
    /// The code that a sampled process had mapped at its end.
    Modules {
        pid: Pid,
        modules: Vec<Module>,
    },
    RunStarted {
        time: u64,
    },
    /// `charged_ns` is the user and system time that the kernel charged to the run. After [`Event::Counts`], it is the
    /// weight of all the events that it counted.
    RunEnded {
        time: u64,
        pid: Pid,
        exit_status: i32,
        charged_ns: Option<u64>,
    },
    /// Something that the profile's reader should know.
    Note(String),
    /// The time that a thread spent in each stage of its first few intervals, while tasks were born in a storm.
    /// It comes just before the thread's end.
    Youth {
        tid: Tid,
        stages: Vec<Stage>,
    },
    /// The recording has [`Event::Waited`]. Comes just after the start.
    FollowsWaits,
    /// One long wait, or `count` short ones within the span, whose kind and stack are those of one of them.
    Waited {
        span: Range<u64>,
        tid: Tid,
        kind: WaitKind,
        waited_ns: u64,
        count: u32,
        stack: Option<StackChange>,
    },
    /// Which thread has started a thread or a process. Comes just after [`Event::ThreadStarted`].
    StartedBy {
        tid: Tid,
        parent: Tid,
    },
    /// The samples are of this event, and not of time. Comes just after the start.
    Counts(Counted),
    /// What a run has used. Comes just before its end.
    Used(ResourceUsage),
    /// What a live recording was asked for, which bears on the advice that it gets. Comes just after the start.
    Asked {
        /// The stack window, in bytes.
        stack_size: u32,
        /// Whether sampling is on from the start of each run to its end.
        samples_whole_runs: bool,
    },
}

/// CPU time at one range of a thread's age.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    pub cpu_ns: u64,
    /// The part of that within bursts.
    pub in_burst_ns: u64,
    /// The weight of the samples that were due in those bursts.
    pub due_ns: u64,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Setup {
    pub name: String,
    /// `launch`, `attach` or `perf.data`.
    pub source: String,
    pub start_time: u64,
    pub start_unix_ns: u64,
    pub interval_ns: u64,
    pub kernel_sampled: bool,
    pub off_cpu: bool,
    pub jit: bool,
    pub os: String,
    pub cpu_model: String,
    pub cpu_count: u32,
    /// Kernel addresses can be named only while the machine has this boot id.
    pub boot_id: String,
}

/// Enough to tell, later, whether the file at `path` is still the one that ran.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ImageInfo {
    pub path: Vec<u8>,
    pub build_id: Vec<u8>,
    pub base_address: u64,
    pub stamp: Stamp,
    pub fingerprint: u32,
    /// `None` if the file could not be had.
    #[serde(skip)]
    pub image: Option<Arc<Image>>,
}

/// Where a frame's code is. A caller's address is that of the last byte of its call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// At an address as the file states it; at an offset, if the file could not be read as ELF.
    Native {
        image: ImageId,
        address: u64,
    },
    Kernel {
        address: u64,
    },
    /// One address of one process, in code that it made itself.
    Generated,
    Unknown,
    /// Stands for the callers that the unwinder did not reach.
    Truncated,
    /// The same, where they lie beyond the `window` bytes of the stack that the sample copied, which may be 0.
    BeyondWindow {
        window: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    pub file: Arc<str>,
    pub line: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Fork,
    Exec,
    /// It was already running when the recorder learnt of it.
    Found,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exit,
    Exec,
    /// It ran a setuid program, which the kernel does not let us follow.
    Setuid,
    /// It outlived the recording.
    StillRunning,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SampleKind {
    /// It stands for its own weight.
    Tick,
    /// These two are found only in old spools, and belong to the stage that [`Event::EarlyTime`] reports.
    EarlyTick,
    Burst,
    /// A tick within this stage of [`Event::Youth`].
    StageTick(u8),
    /// A sample of a burst within that stage. Ticks and bursts are two estimates of the same time.
    StageBurst(u8),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Kernel,
    Lost,
    NotSampled,
}

/// A stack, root first, as a change to the thread's previous one.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackChange {
    pub kept: u32,
    pub added: Vec<FrameId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Module {
    pub image: ImageId,
    pub addresses: Range<u64>,
    pub file_offset: u64,
}
