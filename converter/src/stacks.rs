//! The tree of call paths, while its frames are still addresses.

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
    OffCpu,
    Truncated,
    Unknown,
    Generated,
}

impl Label {
    pub const ALL: [Self; 8] = [
        Self::Kernel,
        Self::StartAndExit,
        Self::Lost,
        Self::NotSampled,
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
            Self::OffCpu => (labels::OFF_CPU, Category::OffCpu),
            Self::Truncated => (labels::TRUNCATED, Category::Other),
            Self::Unknown => (labels::UNKNOWN, Category::Other),
            Self::Generated => (labels::GENERATED, Category::Jit),
        }
    }

    pub fn site(self) -> Site {
        Site(self as u32)
    }

    /// The path that holds only this label.
    pub fn path(self) -> Path {
        Path(self as u32)
    }
}

/// A label, or one of the recorder's frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site(pub u32);

impl From<FrameId> for Site {
    fn from(frame: FrameId) -> Self {
        Self(frame.0.saturating_add(Label::ALL.len() as u32))
    }
}

/// A node of the tree. A parent's number is lower than its children's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(pub u32);

const NO_PARENT: Path = Path(u32::MAX);

pub struct Stacks {
    nodes: Vec<(Path, Site)>,
    children: FxHashMap<(Path, Site), Path>,
    limit: usize,
    /// Whether a path was cut because the tree was full.
    pub has_overflowed: bool,
}

/// A thread's latest stack, root first, with the path to each frame where the tree had room.
#[derive(Default)]
pub struct Trail(Vec<(Site, Option<Path>)>);

impl Stacks {
    pub fn new(limit: usize) -> Self {
        let mut stacks =
            Self { nodes: Vec::new(), children: FxHashMap::default(), limit, has_overflowed: false };
        for label in Label::ALL {
            stacks.child(NO_PARENT, label.site());
        }
        stacks
    }

    pub fn follow(&mut self, trail: &mut Trail, change: &StackChange) -> Path {
        trail.0.truncate(change.kept as usize);
        for &frame in &change.added {
            let site = Site::from(frame);
            let parent = trail.0.last().map_or(Some(NO_PARENT), |&(_, path)| path);
            let path = match parent {
                Some(parent) if self.nodes.len() < self.limit => Some(self.child(parent, site)),
                _ => parent.and_then(|parent| self.children.get(&(parent, site)).copied()),
            };
            trail.0.push((site, path));
        }
        match trail.0.last() {
            None => Label::Unknown.path(),
            Some(&(_, Some(path))) => path,
            Some(&(leaf, None)) => {
                self.has_overflowed = true;
                self.child(Label::Truncated.path(), leaf)
            }
        }
    }

    pub fn child(&mut self, parent: Path, site: Site) -> Path {
        *self.children.entry((parent, site)).or_insert_with(|| {
            self.nodes.push((parent, site));
            Path(self.nodes.len() as u32 - 1)
        })
    }

    pub fn into_tree(self) -> Tree {
        Tree(self.nodes)
    }
}

/// The finished tree.
pub struct Tree(Vec<(Path, Site)>);

impl Tree {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn node(&self, path: Path) -> (Option<Path>, Site) {
        let (parent, site) = self.0[path.0 as usize];
        (Some(parent).filter(|&parent| parent != NO_PARENT), site)
    }
}
