//! The tree of stacks, while its frames are still addresses.

use forkprof_recorder::event::{FrameId, StackChange};
use rustc_hash::FxHashMap;

use forkprof_profile::model::{Category, labels};

/// A frame in square brackets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Label {
    Kernel,
    StartAndExit,
    Lost,
    NotSampled,
    Unaccounted,
    OffCpu,
    Truncated,
    Unknown,
    Generated,
}

impl Label {
    pub const ALL: [Self; 9] = [
        Self::Kernel,
        Self::StartAndExit,
        Self::Lost,
        Self::NotSampled,
        Self::Unaccounted,
        Self::OffCpu,
        Self::Truncated,
        Self::Unknown,
        Self::Generated,
    ];

    pub fn describe(self) -> (&'static str, Category) {
        match self {
            Self::Kernel => (labels::KERNEL, Category::NoStack),
            Self::StartAndExit => (labels::START_AND_EXIT, Category::NoStack),
            Self::Lost => (labels::LOST, Category::NoStack),
            Self::NotSampled => (labels::NOT_SAMPLED, Category::NoStack),
            Self::Unaccounted => (labels::UNACCOUNTED, Category::NoStack),
            Self::OffCpu => (labels::OFF_CPU, Category::OffCpu),
            Self::Truncated => (labels::TRUNCATED, Category::Other),
            Self::Unknown => (labels::UNKNOWN, Category::Other),
            Self::Generated => (labels::GENERATED, Category::Jit),
        }
    }

    pub fn frame(self) -> RawFrame {
        RawFrame(self as u32)
    }

    /// The stack that holds only this label.
    pub fn stack(self) -> RawStack {
        RawStack(self as u32)
    }
}

/// A frame that has no name yet: one of the recorder's, or a label.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RawFrame(pub u32);

impl From<FrameId> for RawFrame {
    fn from(frame: FrameId) -> Self {
        Self(frame.0.saturating_add(Label::ALL.len() as u32))
    }
}

/// A node of the tree. A parent's number is lower than its children's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RawStack(pub u32);

const NO_PARENT: RawStack = RawStack(u32::MAX);

pub struct StackTree {
    nodes: Vec<(RawStack, RawFrame)>,
    children: FxHashMap<(RawStack, RawFrame), RawStack>,
    limit: usize,
    /// Whether a stack was cut because the tree was full.
    pub has_overflowed: bool,
}

/// A thread's latest stack, root first, with the node of each frame where the tree had room.
#[derive(Default)]
pub struct LastStack(Vec<(RawFrame, Option<RawStack>)>);

impl StackTree {
    pub fn new(limit: usize) -> Self {
        let mut stacks =
            Self { nodes: Vec::new(), children: FxHashMap::default(), limit, has_overflowed: false };
        for label in Label::ALL {
            stacks.child(NO_PARENT, label.frame());
        }
        stacks
    }

    /// Applies a change to a thread's last stack, and gives the result's node.
    pub fn apply(&mut self, last: &mut LastStack, change: &StackChange) -> RawStack {
        last.0.truncate(change.kept as usize);
        for &frame in &change.added {
            let frame = RawFrame::from(frame);
            let parent = last.0.last().map_or(Some(NO_PARENT), |&(_, stack)| stack);
            let stack = match parent {
                Some(parent) if self.nodes.len() < self.limit => Some(self.child(parent, frame)),
                _ => parent.and_then(|parent| self.children.get(&(parent, frame)).copied()),
            };
            last.0.push((frame, stack));
        }
        match last.0.last() {
            None => Label::Unknown.stack(),
            Some(&(_, Some(stack))) => stack,
            Some(&(leaf, None)) => {
                self.has_overflowed = true;
                self.child(Label::Truncated.stack(), leaf)
            }
        }
    }

    pub fn child(&mut self, parent: RawStack, frame: RawFrame) -> RawStack {
        *self.children.entry((parent, frame)).or_insert_with(|| {
            self.nodes.push((parent, frame));
            RawStack(self.nodes.len() as u32 - 1)
        })
    }

    /// Takes all the stacks, and frees their index.
    pub fn finish(&mut self) -> FinishedTree {
        self.children = FxHashMap::default();
        FinishedTree(std::mem::take(&mut self.nodes))
    }
}

/// The tree without the index that adding to it needs.
pub struct FinishedTree(Vec<(RawStack, RawFrame)>);

impl FinishedTree {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn node(&self, stack: RawStack) -> (Option<RawStack>, RawFrame) {
        let (parent, frame) = self.0[stack.0 as usize];
        (Some(parent).filter(|&parent| parent != NO_PARENT), frame)
    }
}
