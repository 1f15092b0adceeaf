//! What to do about a large share of unnamed frames, truncated stacks or time without a stack.

use std::ffi::OsStr;

use forkprof_converter::model::{
    Category, LibraryIndex, MarkerKind, Profile, Recording, Runtime, is_unnamed, labels,
};
use rustc_hash::FxHashMap;

use crate::select::Selection;
use crate::text::{count, percent};

/// A gap is worth advice from this share of the CPU time on, and from this much time.
const LARGE_SHARE: f64 = 0.1;
const LARGE_NS: u64 = 20_000_000;

/// CPU time, by what is missing from its stacks.
#[derive(Default)]
struct Gaps {
    /// By the library of the innermost frame that is no kernel's, where that has no name.
    unnamed: FxHashMap<LibraryIndex, u64>,
    /// By the library of the outermost frame that was found.
    truncated: FxHashMap<Option<LibraryIndex>, u64>,
    generated: u64,
    /// In a runtime, with none of the script's own functions on the stack.
    in_runtime: FxHashMap<&'static str, u64>,
    kernel_label: u64,
}

/// What a stack holds, worked out from its parent's.
#[derive(Default, Clone, Copy)]
struct Contents {
    unnamed_leaf: Option<LibraryIndex>,
    /// The outer `Some` is for a truncated stack.
    first_found: Option<Option<LibraryIndex>>,
    depth: u32,
    has_generated: bool,
    has_script: bool,
    runtime: Option<Runtime>,
}

impl Gaps {
    fn of(profile: &Profile, self_ns: &[u64]) -> Self {
        let runtimes: Vec<_> =
            profile.libraries.iter().map(|library| Runtime::of_file(OsStr::new(&library.name))).collect();
        let unnamed: Vec<_> = profile.functions.iter().map(is_unnamed).collect();
        let (mut gaps, mut all) = (Self::default(), Vec::<Contents>::with_capacity(profile.stacks.len()));
        for (stack, &ns) in profile.stacks.iter().zip(self_ns) {
            let frame = &profile.frames[stack.frame as usize];
            let function = profile.function(frame);
            let mut contents = stack.parent.map(|parent| all[parent as usize]).unwrap_or_default();
            match contents.depth {
                0 if &*function.name == labels::TRUNCATED => contents.first_found = Some(None),
                1 => contents.first_found = contents.first_found.map(|_| function.library),
                _ => {}
            }
            contents.depth += 1;
            if frame.category != Category::Kernel {
                contents.unnamed_leaf = function.library.filter(|_| unnamed[frame.function as usize]);
            }
            contents.has_generated |= &*function.name == labels::GENERATED;
            contents.has_script |= function.is_script;
            contents.runtime =
                contents.runtime.or(function.library.and_then(|library| runtimes[library as usize]));
            all.push(contents);
            if ns > 0 {
                gaps.add(contents, ns);
                gaps.kernel_label += if &*function.name == labels::KERNEL { ns } else { 0 };
            }
        }
        gaps
    }

    fn add(&mut self, contents: Contents, ns: u64) {
        if let Some(library) = contents.unnamed_leaf {
            *self.unnamed.entry(library).or_default() += ns;
        }
        if let Some(library) = contents.first_found {
            *self.truncated.entry(library).or_default() += ns;
        }
        if let Some(runtime) = contents.runtime.filter(|_| !contents.has_script) {
            *self.in_runtime.entry(runtime.name()).or_default() += ns;
        }
        self.generated += if contents.has_generated { ns } else { 0 };
    }
}

/// The key with the most time, and the time of all.
fn largest<K: Copy + Ord>(times: &FxHashMap<K, u64>) -> Option<(K, u64)> {
    let (&key, _) = times.iter().max_by_key(|&(&key, &ns)| (ns, key))?;
    Some((key, times.values().sum()))
}

pub fn for_gaps(selection: &Selection, recording: &Recording) -> Vec<String> {
    let (profile, cpu_ns) = (selection.profile, selection.coverage.cpu_ns);
    let gaps = Gaps::of(profile, &selection.self_ns);
    let large = |ns: u64| {
        (ns >= LARGE_NS && ns as f64 >= LARGE_SHARE * cpu_ns as f64)
            .then(|| percent(ns as f64, cpu_ns as f64))
    };
    let path = |library: LibraryIndex| &profile.libraries[library as usize].path;
    let mut advice = Vec::new();
    if let Some((library, ns)) = largest(&gaps.unnamed)
        && let Some(share) = large(ns)
    {
        advice.push(format!(
            "{share} of the time is in unnamed code, most of all in {}. Keep its symbols (do not strip it), \
             install its debug package, or pass --symbol-dir or --debuginfod.",
            path(library)
        ));
    }
    if let Some((library, ns)) = largest(&gaps.truncated)
        && let Some(share) = large(ns)
    {
        let fix = match &*recording.source {
            "perf.data" => "`perf record --call-graph dwarf,65528` reaches furthest",
            _ => {
                "Its stacks are deeper than --stack-size, or it has no unwind tables; building with frame \
                 pointers mends both"
            }
        };
        advice.push(format!(
            "{share} of the time has truncated stacks, most of which stop in {}. {fix}.",
            library.map_or("generated or unknown code", |library| path(library))
        ));
    }
    let fix = match &*recording.source {
        "launch" => "Record with --jit",
        _ => "Start the program with the settings that --jit would make",
    };
    let in_runtime = largest(&gaps.in_runtime).and_then(|(runtime, ns)| Some((runtime, large(ns)?)));
    match (in_runtime, large(gaps.generated), recording.jit) {
        (Some((runtime, share)), _, false) => advice.push(format!("{share} of the time is in {runtime}. {fix} to see the functions that it runs.")),
        (_, Some(share), false) => advice.push(format!("{share} of the time is in or under generated code with no name. {fix}, or have it write a perf map.")),
        (_, Some(share), true) => advice.push(format!("{share} of the time is in or under generated code that no perf map or jitdump described.")),
        _ => {}
    }
    if let Some(share) = large(gaps.kernel_label).filter(|_| !recording.kernel_sampled) {
        advice.push(format!("{share} of the time is in the kernel, which this user may not sample. Root or CAP_PERFMON shows its stacks."));
    }
    advice.extend(setuid(profile));
    advice
}

fn setuid(profile: &Profile) -> Option<String> {
    let markers = profile.processes.iter().flat_map(|process| {
        process.threads.iter().flat_map(|thread| &thread.markers).map(move |marker| (process, marker))
    });
    let mut names: Vec<_> = markers
        .filter(|(_, marker)| matches!(&marker.kind, MarkerKind::Process(run) if run.setuid))
        .map(|(process, _)| &*process.name)
        .collect();
    let execs = count(names.len(), "setuid exec");
    names.sort_unstable();
    names.dedup();
    (!names.is_empty()).then(|| {
        format!(
            "The kernel ended the tracking at {execs} ({}); the time after it is under [not sampled].",
            names.join(", ")
        )
    })
}
