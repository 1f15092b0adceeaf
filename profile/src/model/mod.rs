//! A finished profile: what the converter builds, the file holds and the reporter reads.
//!
//! Times are nanoseconds since the profile's start. Tables refer to each other by index.

mod causes;
mod coverage;
pub mod labels;
mod meta;
mod runtime;
mod wait;

use std::sync::Arc;

pub use causes::{Causes, GivenOptions, LibraryFacts, MissingNames};
pub use coverage::{Coverage, is_unnamed};
pub use meta::{Counted, FileStamp, Loss, Meta, Recording, ResourceUsage};
pub use runtime::{Runtime, split_v8_tag};
pub use wait::{Wait, WaitKind};

pub type LibraryIndex = u32;
pub type FunctionIndex = u32;
pub type FrameIndex = u32;
pub type StackIndex = u32;

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Profile {
    pub meta: Meta,
    pub libraries: Vec<Library>,
    pub functions: Vec<Function>,
    pub frames: Vec<Frame>,
    /// A stack's parent always comes before it.
    pub stacks: Vec<Stack>,
    pub processes: Vec<ProcessTrack>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
pub struct Library {
    pub name: String,
    pub path: String,
    pub build_id: Vec<u8>,
}

impl Library {
    /// The build id in hexadecimal.
    pub fn code_id(&self) -> String {
        self.build_id.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Tells it from all other libraries, where JSON needs a string.
    pub fn key(&self) -> String {
        format!("{}:{}", self.code_id(), self.path)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: Arc<str>,
    pub library: Option<LibraryIndex>,
    pub file: Option<Arc<str>>,
    /// Whether the viewer's JavaScript-only filter keeps it: true of every managed language.
    pub is_script: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: FunctionIndex,
    pub category: Category,
    /// Within the sampled instruction, or a caller's call. It is relative to the library's lowest address.
    pub address: Option<u32>,
    /// Where the real function starts, in the same way.
    pub function_start: Option<u32>,
    pub line: Option<u32>,
    /// 0 for a function that was really called, 1 for one inlined into it, and so on.
    pub inline_depth: u16,
}

impl Frame {
    /// One that has no place in any code.
    pub fn new(function: FunctionIndex, category: Category) -> Self {
        Self { function, category, address: None, function_start: None, line: None, inline_depth: 0 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stack {
    pub parent: Option<StackIndex>,
    pub frame: FrameIndex,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Category {
    Other,
    User,
    Kernel,
    JavaScript(Tier),
    Python,
    Java,
    DotNet,
    /// Generated code of no known language, and a runtime's stubs.
    Jit,
    /// CPU time that has no stack.
    NoStack,
    /// Blocked time. A sample is off-CPU when its leaf has this category.
    OffCpu,
}

/// How far a JavaScript engine has compiled a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tier {
    Unknown,
    Interpreter,
    Baseline,
    Maglev,
    Optimized,
}

impl Tier {
    pub const ALL: [Self; 5] =
        [Self::Unknown, Self::Interpreter, Self::Baseline, Self::Maglev, Self::Optimized];

    /// The name of its subcategory in the file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "Other",
            Self::Interpreter => "Interpreter",
            Self::Baseline => "Baseline",
            Self::Maglev => "Maglev",
            Self::Optimized => "Optimized",
        }
    }
}

impl Category {
    pub const ALL: [Self; 10] = [
        Self::Other,
        Self::User,
        Self::Kernel,
        Self::JavaScript(Tier::Unknown),
        Self::Python,
        Self::Java,
        Self::DotNet,
        Self::Jit,
        Self::NoStack,
        Self::OffCpu,
    ];

    /// Its name in the file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Other => "Other",
            Self::User => "User",
            Self::Kernel => "Kernel",
            Self::JavaScript(_) => "JavaScript",
            Self::Python => "Python",
            Self::Java => "Java",
            Self::DotNet => ".NET",
            Self::Jit => "JIT",
            Self::NoStack => "No stack",
            Self::OffCpu => "Off-CPU",
        }
    }
}

/// The processes of one name that ran one after another.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct ProcessTrack {
    pub name: String,
    /// Of the first process on the track.
    pub pid: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The main thread's track is first.
    pub threads: Vec<ThreadTrack>,
    pub memory: Vec<MemorySample>,
}

/// The threads of one name that ran one after another.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct ThreadTrack {
    pub name: String,
    pub tid: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    /// In order of time.
    pub samples: Vec<Sample>,
    /// In order of start. The file holds them as markers.
    pub waits: Vec<Wait>,
    pub markers: Vec<Marker>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sample {
    pub time_ns: u64,
    pub stack: StackIndex,
    /// The time that the sample stands for, or else its events as [`Counted`] scales them.
    pub weight_ns: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MemorySample {
    pub time_ns: u64,
    pub resident_bytes: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Marker {
    pub start_ns: u64,
    pub end_ns: u64,
    pub kind: MarkerKind,
}

#[derive(Debug, Clone, PartialEq)]
pub enum MarkerKind {
    /// The life of a process, from its fork or exec. Stands on its track's main thread.
    Process(ProcessMarker),
    /// The life of a thread that does not stand on its process's main track.
    Thread(ThreadMarker),
    /// A stretch of the critical path, for the viewer. Stands on the first track's main thread.
    PathStep(Arc<str>),
    /// One run of the recorded command, `Iteration` in the file. Stands on the main thread of its track.
    Run { number: u32, exit_status: i32 },
    /// A span from a marker file. Stands on the thread that mapped the file.
    Region(Arc<str>),
    /// Spans of one name that the marker budget left out. It reaches from the first to the last of them, but
    /// covers no samples. Stands on its track's main thread.
    RegionCount(RegionCount),
    /// A function that a runtime compiled.
    Compilation(Arc<str>),
    /// Records that the kernel or the recorder dropped.
    Loss { records: u64 },
    /// The kernel held sampling back.
    Throttled,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ProcessMarker {
    /// The arguments, quoted as for a shell; the program's name where they are not known.
    pub command: Arc<str>,
    pub pid: u32,
    pub parent_pid: u32,
    /// The parent's thread that started it, if that is known and was not the main one.
    pub parent_tid: Option<u32>,
    pub cpu_ns: u64,
    /// The marker's length, less the gaps between merged processes.
    pub wall_ns: u64,
    /// Whether it was a copy of its parent, as a subshell is, and not a program that an exec started.
    /// `None` in a profile that does not say.
    pub is_fork: Option<bool>,
    /// Above 1 where the marker budget merged processes; `cpu_ns` and `wall_ns` are then their sums.
    pub count: u32,
    /// In KiB; 0 when not measured.
    pub peak_resident_kib: u32,
    /// The kernel ended the tracking at a setuid exec.
    pub setuid: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ThreadMarker {
    pub tid: u32,
    pub pid: u32,
    /// The thread that started it, if that was seen.
    pub parent_tid: Option<u32>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RegionCount {
    pub name: Arc<str>,
    pub count: u64,
    /// The sum of the spans' lengths.
    pub wall_ns: u64,
}

impl Profile {
    /// `None` if the samples stand for time.
    pub fn counted(&self) -> Option<&Counted> {
        self.meta.recording.as_ref()?.counted.as_ref()
    }

    /// The frames of a stack, leaf first.
    pub fn frames_of(&self, stack: StackIndex) -> impl Iterator<Item = &Frame> {
        std::iter::successors(Some(stack), |&index| self.stacks[index as usize].parent)
            .map(|index| self.leaf(index))
    }

    pub fn leaf(&self, stack: StackIndex) -> &Frame {
        &self.frames[self.stacks[stack as usize].frame as usize]
    }

    pub fn function(&self, frame: &Frame) -> &Function {
        &self.functions[frame.function as usize]
    }

    pub fn is_off_cpu(&self, stack: StackIndex) -> bool {
        self.leaf(stack).category == Category::OffCpu
    }

    pub fn threads(&self) -> impl Iterator<Item = &ThreadTrack> {
        self.processes.iter().flat_map(|process| &process.threads)
    }

    /// The time of the samples that end in each stack, by stack index.
    pub fn self_ns_by_stack(&self) -> Vec<u64> {
        let mut totals = vec![0u64; self.stacks.len()];
        for sample in self.threads().flat_map(|thread| &thread.samples) {
            let total = &mut totals[sample.stack as usize];
            *total = total.saturating_add(sample.weight_ns);
        }
        totals
    }
}
