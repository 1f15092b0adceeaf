//! What to do about a large share of unnamed frames, truncated stacks or time without a stack.

use std::ffi::OsStr;

use forkprof_profile::model::{
    Category, LibraryIndex, MarkerKind, Profile, Recording, Runtime, is_unnamed, labels,
};
use rustc_hash::FxHashMap;

use crate::select::Selection;
use crate::text::{count, percent};

/// A gap is worth advice from this share of the CPU time on, and from this much time.
const LARGE_SHARE: f64 = 0.1;
const LARGE_NS: u64 = 20_000_000;
/// Every stripped program has a few unnamed frames at its root.
const LARGE_SHARE_OF_FRAMES: f64 = 0.25;

/// Below this interval, taking a sample can last longer than the wait for the next.
const SAFE_INTERVAL_NS: u64 = 50_000;

const OLD_PYTHON: &str = "a Python older than 3.12";

/// CPU time, by what is missing from its stacks.
#[derive(Default)]
struct Gaps {
    /// By the library of the innermost frame that is no kernel's, where that has no name.
    unnamed: FxHashMap<LibraryIndex, u64>,
    /// By the library of the innermost frame that has no name, leaf or not.
    under_unnamed: FxHashMap<LibraryIndex, u64>,
    /// By the library of the outermost frame that was found.
    truncated: FxHashMap<Option<LibraryIndex>, u64>,
    generated: u64,
    /// In a runtime, with none of the script's own functions on the stack.
    in_runtime: FxHashMap<&'static str, u64>,
    kernel_label: u64,
    not_sampled_label: u64,
}

/// What a stack holds, worked out from its parent's.
#[derive(Default, Clone, Copy)]
struct Contents {
    unnamed_leaf: Option<LibraryIndex>,
    innermost_unnamed: Option<LibraryIndex>,
    /// The outer `Some` is for a truncated stack.
    first_found: Option<Option<LibraryIndex>>,
    depth: u32,
    has_generated: bool,
    has_script: bool,
    runtime: Option<&'static str>,
}

impl Gaps {
    fn of(profile: &Profile, self_ns: &[u64]) -> Self {
        let runtimes: Vec<_> = profile.libraries.iter().map(|library| runtime_name(&library.name)).collect();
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
                contents.innermost_unnamed = contents.unnamed_leaf.or(contents.innermost_unnamed);
            }
            contents.has_generated |= &*function.name == labels::GENERATED;
            contents.has_script |= function.is_script;
            contents.runtime =
                contents.runtime.or(function.library.and_then(|library| runtimes[library as usize]));
            all.push(contents);
            if ns > 0 {
                gaps.add(contents, ns);
                gaps.kernel_label += if &*function.name == labels::KERNEL { ns } else { 0 };
                gaps.not_sampled_label += if &*function.name == labels::NOT_SAMPLED { ns } else { 0 };
            }
        }
        gaps
    }

    fn add(&mut self, contents: Contents, ns: u64) {
        if let Some(library) = contents.unnamed_leaf {
            *self.unnamed.entry(library).or_default() += ns;
        }
        if let Some(library) = contents.innermost_unnamed {
            *self.under_unnamed.entry(library).or_default() += ns;
        }
        if let Some(library) = contents.first_found {
            *self.truncated.entry(library).or_default() += ns;
        }
        if let Some(runtime) = contents.runtime.filter(|_| !contents.has_script) {
            *self.in_runtime.entry(runtime).or_default() += ns;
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
    let mut advice = Vec::new();
    advice.extend(for_unnamed(selection, &gaps, large));
    advice.extend(for_truncated(profile, recording, &gaps, large));
    advice.extend(for_generated(recording, &gaps, large));
    if let Some(share) = large(gaps.kernel_label + gaps.not_sampled_label)
        .filter(|_| profile.meta.interval_ns < SAFE_INTERVAL_NS)
    {
        advice.push(format!(
            "{share} of the time has no sample. At this rate the timer skips ticks; lower --rate."
        ));
    } else if let Some(share) = large(gaps.kernel_label).filter(|_| !recording.kernel_sampled) {
        advice.push(format!("{share} of the time is in the kernel, which this user may not sample. Root or CAP_PERFMON shows its stacks."));
    }
    advice.extend(setuid(profile));
    advice
}

fn for_unnamed(selection: &Selection, gaps: &Gaps, large: impl Fn(u64) -> Option<String>) -> Option<String> {
    let in_leaves = || {
        let (library, ns) = largest(&gaps.unnamed)?;
        Some((library, format!("{} of the time is in unnamed code", large(ns)?)))
    };
    let in_callers = || {
        let share = selection.coverage.unnamed_share();
        let (library, _) = largest(&gaps.under_unnamed)?;
        // Generated code has advice of its own.
        let is_large = share >= LARGE_SHARE_OF_FRAMES && large(gaps.generated).is_none();
        large(gaps.under_unnamed[&library]).filter(|_| is_large)?;
        Some((library, format!("{} of the frames have no name", percent(share, 1.0))))
    };
    let (library, gap) = in_leaves().or_else(in_callers)?;
    let path = &selection.profile.libraries[library as usize].path;
    let fix = match ["/usr/", "/lib", "/bin/", "/sbin/"].iter().any(|folder| path.starts_with(folder)) {
        true => "Install its debug package, or pass --debuginfod or --symbol-dir",
        false => "Keep its symbols (do not strip it), or name the folder of its debug file with --symbol-dir",
    };
    Some(format!("{gap}, most of all in {path}. {fix}."))
}

fn for_truncated(
    profile: &Profile,
    recording: &Recording,
    gaps: &Gaps,
    large: impl Fn(u64) -> Option<String>,
) -> Option<String> {
    let (library, ns) = largest(&gaps.truncated)?;
    let place =
        library.map_or("generated or unknown code", |library| &profile.libraries[library as usize].path);
    let fix = match &*recording.source {
        "perf.data" => "`perf record --call-graph dwarf,65528` reaches furthest",
        _ => {
            "They are larger than --stack-size (at most 64k), or it has no unwind tables; building it with \
             frame pointers mends both. Only the outer callers are missing"
        }
    };
    Some(format!("{} of the time has truncated stacks, most of which stop in {place}. {fix}.", large(ns)?))
}

fn for_generated(
    recording: &Recording,
    gaps: &Gaps,
    large: impl Fn(u64) -> Option<String>,
) -> Option<String> {
    let fix = match &*recording.source {
        "launch" => "Record with --jit",
        _ => "Start the program with the settings that --jit would make",
    };
    let in_runtime = gaps.in_runtime.iter().max_by_key(|&(&runtime, &ns)| (ns, runtime));
    let in_runtime = in_runtime.and_then(|(&runtime, &ns)| Some((runtime, large(ns)?)));
    let (share, rest) = match (in_runtime, large(gaps.generated), recording.jit) {
        (Some((OLD_PYTHON, share)), _, _) => {
            (share, format!("in {OLD_PYTHON}. With 3.12 or later, --jit shows the functions that it runs"))
        }
        (Some((runtime, share)), _, false) => {
            (share, format!("in {runtime}. {fix} to see the functions that it runs"))
        }
        (_, Some(share), false) => {
            (share, format!("in or under generated code with no name. {fix}, or have it write a perf map"))
        }
        (Some((runtime, _)), Some(share), true) if runtime == Runtime::Java.name() => (
            share,
            "in or under unnamed Java code. A JVM names its code only as it exits, and not if it is killed"
                .to_owned(),
        ),
        (_, Some(share), true) => {
            (share, "in or under generated code that no perf map or jitdump described".to_owned())
        }
        _ => return None,
    };
    Some(format!("{share} of the time is {rest}."))
}

/// What to call the runtime that lives in the file of this name.
fn runtime_name(file_name: &str) -> Option<&'static str> {
    let version = file_name.split_once("python").map_or("", |(_, version)| version);
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse::<u32>().ok());
    let is_old =
        numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|version| version < (3, 12));
    Runtime::of_file(OsStr::new(file_name)).map(|runtime| if is_old { OLD_PYTHON } else { runtime.name() })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Fixture;
    use crate::select::Filter;

    fn advice(program: &str, folded: &str, jit: bool) -> String {
        let mut fixture = Fixture::new();
        fixture.spend(program, folded, 100.0);
        fixture.profile.libraries.iter_mut().for_each(|library| library.path = format!("/app/{program}"));
        let selection = Selection::new(&fixture.profile, Filter::default()).unwrap();
        for_gaps(&selection, &Recording { source: "launch".into(), jit, ..Recording::default() }).join("\n")
    }

    #[test]
    fn the_binary_is_named_for_unnamed_leaves_and_for_unnamed_callers() {
        assert!(advice("app", "main;app+0x10", false).contains("in unnamed code, most of all in /app/app."));
        assert!(advice("app", "app+0x10;memcpy", false).contains("no name, most of all in /app/app."));
        assert_eq!(advice("app", "app+0x10;start;main;run;memcpy", false), "");
    }

    #[test]
    fn a_lower_rate_is_suggested_only_where_the_timer_cannot_keep_up() {
        let mut fixture = Fixture::new();
        fixture.spend("app", labels::NOT_SAMPLED, 100.0);
        for (interval_ns, is_too_fast) in [(1_000_000, false), (10_000, true)] {
            fixture.profile.meta.interval_ns = interval_ns;
            let selection = Selection::new(&fixture.profile, Filter::default()).unwrap();
            assert_eq!(for_gaps(&selection, &Recording::default()).concat().contains("--rate"), is_too_fast);
        }
    }

    #[test]
    fn jit_is_suggested_only_where_it_can_help() {
        assert!(advice("libpython3.12.so.1.0", "main", false).contains("Record with --jit"));
        assert_eq!(advice("python3.12", "main;work@a.py", true), "");
        for jit in [false, true] {
            assert!(advice("python3.11", "main", jit).contains("With 3.12 or later"));
        }
        assert!(advice("libjvm.so", "main;[generated code]", true).contains("only as it exits"));
    }
}
