//! Sums a profile's CPU time by what is missing from its stacks.

use std::collections::BTreeMap;

use forkprof_profile::model::{
    Category, Coverage, Frame, Library, LibraryFacts, LibraryIndex, ProcessTrack, Profile, Recording,
    Runtime, is_unnamed, labels,
};

use crate::select::Selection;
use crate::text::percent;

/// A gap is worth advice from this share of the CPU time on, and from this much time.
const LARGE_SHARE: f64 = 0.1;
const LARGE_NS: u64 = 20_000_000;

pub struct Gaps<'a> {
    pub profile: &'a Profile,
    pub recording: &'a Recording,
    pub coverage: Coverage,
    /// By library.
    pub facts: Vec<LibraryFacts>,
    /// By the library of the innermost frame that is no kernel's, where that has no name.
    pub unnamed_leaves: BTreeMap<LibraryIndex, u64>,
    /// By the library of the innermost frame that has no name, leaf or not.
    pub under_unnamed: BTreeMap<LibraryIndex, u64>,
    /// By the library of the outermost frame that was found; `None` if that is not native code.
    pub truncated: BTreeMap<Option<LibraryIndex>, u64>,
    /// In or under generated code that has no name, by the runtime of its process.
    pub generated: BTreeMap<Option<Runtime>, u64>,
    pub runtimes: BTreeMap<Runtime, RuntimeTime>,
    /// With any Python frame, and with one that could not be read.
    pub python_ns: u64,
    pub unread_python_ns: u64,
    /// Under the labels of these names.
    pub kernel_ns: u64,
    pub not_sampled_ns: u64,
}

#[derive(Default)]
pub struct RuntimeTime {
    /// With none of the script's own functions on the stack.
    pub without_script_ns: u64,
    /// Whether any stack has one.
    pub has_script: bool,
}

/// What one stack holds, worked out from its parent's.
#[derive(Default, Clone, Copy)]
struct StackFacts {
    depth: u32,
    is_truncated: bool,
    /// The library of the frame after `[truncated]`.
    outermost_found: Option<LibraryIndex>,
    unnamed_leaf: Option<LibraryIndex>,
    innermost_unnamed: Option<LibraryIndex>,
    has_generated: bool,
    has_script: bool,
    has_python: bool,
    has_unread_python: bool,
    runtime: Option<Runtime>,
}

impl<'a> Gaps<'a> {
    pub fn of(selection: &Selection<'a>, recording: &'a Recording) -> Self {
        let profile = selection.profile;
        let facts_of =
            |library: &Library| recording.causes.libraries.get(&library.key()).cloned().unwrap_or_default();
        let mut gaps = Self {
            profile,
            recording,
            coverage: selection.coverage,
            facts: profile.libraries.iter().map(facts_of).collect(),
            unnamed_leaves: BTreeMap::new(),
            under_unnamed: BTreeMap::new(),
            truncated: BTreeMap::new(),
            generated: BTreeMap::new(),
            runtimes: BTreeMap::new(),
            python_ns: 0,
            unread_python_ns: 0,
            kernel_ns: 0,
            not_sampled_ns: 0,
        };
        let unnamed: Vec<_> = profile.functions.iter().map(is_unnamed).collect();
        let mut stacks = Vec::<StackFacts>::with_capacity(profile.stacks.len());
        for (stack, &ns) in profile.stacks.iter().zip(&selection.self_ns) {
            let frame = &profile.frames[stack.frame as usize];
            let parent = stack.parent.map(|parent| stacks[parent as usize]).unwrap_or_default();
            stacks.push(gaps.extend(parent, frame, unnamed[frame.function as usize]));
            match &*profile.function(frame).name {
                labels::KERNEL => gaps.kernel_ns += ns,
                labels::NOT_SAMPLED => gaps.not_sampled_ns += ns,
                _ => {}
            }
        }
        for process in &profile.processes {
            gaps.add_process(process, &stacks, &selection.self_ns);
        }
        gaps
    }

    /// The share of the CPU time as text, if it is worth advice.
    pub fn large(&self, ns: u64) -> Option<String> {
        let (part, whole) = (ns as f64, self.coverage.cpu_ns as f64);
        (ns >= LARGE_NS && part >= LARGE_SHARE * whole).then(|| percent(part, whole))
    }

    pub fn is_imported(&self) -> bool {
        self.recording.source == "perf.data"
    }

    fn extend(&self, mut stack: StackFacts, frame: &Frame, is_unnamed: bool) -> StackFacts {
        let function = self.profile.function(frame);
        match stack.depth {
            0 => stack.is_truncated = &*function.name == labels::TRUNCATED,
            1 => stack.outermost_found = function.library.filter(|_| frame.category == Category::User),
            _ => {}
        }
        stack.depth += 1;
        if frame.category != Category::Kernel {
            stack.unnamed_leaf = function.library.filter(|_| is_unnamed);
            stack.innermost_unnamed = stack.unnamed_leaf.or(stack.innermost_unnamed);
        }
        stack.has_generated |=
            [labels::GENERATED, labels::JAVA_INTERPRETER].contains(&&*function.name) && is_unnamed;
        stack.has_python |= frame.category == Category::Python;
        stack.has_unread_python |= frame.category == Category::Python && is_unnamed;
        stack.has_script |= function.is_script;
        if let (None, Some(library)) = (stack.runtime, function.library) {
            stack.runtime =
                self.facts[library as usize].runtime.filter(|runtime| runtime.owns(&function.name));
        }
        stack
    }

    fn add_process(&mut self, process: &ProcessTrack, stacks: &[StackFacts], self_ns: &[u64]) {
        let samples = process.threads.iter().flat_map(|thread| &thread.samples);
        // The selection gives no time to the stacks of blocked threads.
        let samples = samples.filter(|sample| self_ns[sample.stack as usize] > 0);
        let own_runtime = samples.clone().find_map(|sample| stacks[sample.stack as usize].runtime);
        for sample in samples {
            let mut stack = stacks[sample.stack as usize];
            // A stack often breaks off in generated code, before it reaches the runtime's own frames.
            if stack.has_generated || stack.has_script {
                stack.runtime = stack.runtime.or(own_runtime);
            }
            self.add(stack, sample.weight_ns);
        }
    }

    fn add(&mut self, stack: StackFacts, ns: u64) {
        // Where the script's functions are missing, names for the interpreter's own would not answer the question.
        let lacks_script = stack.runtime.is_some() && !stack.has_script;
        let is_wanted =
            |&library: &LibraryIndex| !lacks_script || self.facts[library as usize].runtime.is_none();
        if let Some(library) = stack.unnamed_leaf.filter(is_wanted) {
            *self.unnamed_leaves.entry(library).or_default() += ns;
        }
        // Nor would they for the few frames by which CPython starts a script.
        let is_callers_wanted =
            |&library: &LibraryIndex| !stack.has_python || self.facts[library as usize].runtime.is_none();
        if let Some(library) = stack.innermost_unnamed.filter(is_wanted).filter(is_callers_wanted) {
            *self.under_unnamed.entry(library).or_default() += ns;
        }
        if stack.is_truncated {
            *self.truncated.entry(stack.outermost_found).or_default() += ns;
        }
        self.python_ns += if stack.has_python { ns } else { 0 };
        self.unread_python_ns += if stack.has_unread_python { ns } else { 0 };
        if stack.has_generated {
            *self.generated.entry(stack.runtime).or_default() += ns;
        }
        if let Some(runtime) = stack.runtime {
            let time = self.runtimes.entry(runtime).or_default();
            time.has_script |= stack.has_script;
            time.without_script_ns += if lacks_script { ns } else { 0 };
        }
    }
}
