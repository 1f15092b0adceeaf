//! Gives each test one number and one full name, whichever way it was recognised.

use forkprof_profile::model::{Category, Profile, StackIndex, labels};
use rustc_hash::{FxHashMap, FxHashSet};

use super::frames::{self, Position, Runner, Test};
use crate::names::{Numbering, arguments, base_name, without_cargo_hash};
use crate::process_tree::ProcessTree;

/// The kernel keeps this many bytes of a thread's name, and libtest names threads for their tests.
const THREAD_NAME_BYTES: usize = 15;

/// The names of a task's program and thread.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub program: &'a str,
    pub thread: &'a str,
    pub is_main: bool,
}

pub struct Namer<'a> {
    profile: &'a Profile,
    pub names: Numbering<String>,
    tests: Vec<(Test<'a>, usize)>,
    pub positions: Vec<Position>,
}

impl<'a> Namer<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (tests, positions) = frames::positions(profile);
        let files = python_files(profile, &tests);
        let stacks = profile.threads().flat_map(|thread| {
            thread
                .samples
                .iter()
                .map(|sample| sample.stack)
                .chain(thread.waits.iter().filter_map(|wait| wait.stack))
        });
        let seen = stacks.filter_map(|stack| match positions[stack as usize] {
            Position::In(test) => files[test].as_deref(),
            _ => None,
        });
        let (folder, mut names) = (common_folder(seen), Numbering::default());
        let mut number = |test: &Test, file: &Option<String>| match file {
            Some(file) => {
                names.number(format!("{}::{}", file.strip_prefix(folder).unwrap_or(file), test.name))
            }
            None => names.number(test.name.to_owned()),
        };
        let tests = tests.iter().zip(&files).map(|(test, file)| (*test, number(test, file))).collect();
        Self { profile, names, tests, positions }
    }

    /// The runner that has called the code of a stack.
    pub fn runner(&self, stack: StackIndex) -> Option<Runner> {
        match self.positions[stack as usize] {
            Position::In(test) | Position::Perhaps(test) => Some(self.tests[test].0.runner),
            Position::Helping(test) => Some(self.tests[test].0.runner).filter(|&runner| runner == Runner::Go),
            Position::Under(runner) => Some(runner),
            Position::Outside | Position::Unknown => None,
        }
    }

    pub fn by_stack(&mut self, place: Place, stack: StackIndex) -> Option<usize> {
        match self.positions[stack as usize] {
            Position::In(test) | Position::Perhaps(test) => {
                let (test, number) = self.tests[test];
                // Where the test was inlined away, the first frame is only something that it called.
                match test.runner {
                    Runner::Rust if place.is_main || is_thread_of(test.name, place.thread) => {
                        Some(self.rust_name(place.program, test.name))
                    }
                    Runner::Rust => Some(self.by_thread_name(place)),
                    Runner::Go | Runner::Python => Some(number),
                }
            }
            Position::Helping(test) => Some(self.tests[test].1),
            Position::Under(Runner::Rust) if !place.is_main => Some(self.by_thread_name(place)),
            _ => None,
        }
    }

    /// The tests whose frames are in these stacks, and for which a thread of libtest would have this name.
    pub fn rust_tests(&mut self, place: Place, stacks: impl Iterator<Item = StackIndex>) -> FxHashSet<usize> {
        let profile = self.profile;
        let test_in = |stack| {
            let names = profile.frames_of(stack).map(|frame| &*profile.function(frame).name);
            names.filter_map(frames::rust_test).filter(|test| is_thread_of(test, place.thread)).last()
        };
        let tests = FxHashSet::from_iter(stacks).into_iter().filter_map(test_in);
        tests.map(|test| self.rust_name(place.program, test)).collect()
    }

    pub fn by_thread_name(&mut self, Place { program, thread, .. }: Place) -> usize {
        let cut = if thread.len() >= THREAD_NAME_BYTES { "…" } else { "" };
        self.names.number(format!("{}::{thread}{cut}", crate_name(program)))
    }

    fn rust_name(&mut self, program: &str, test: &str) -> usize {
        let in_crate = test.strip_prefix(labels::TEST).map(|path| format!("{}::{path}", crate_name(program)));
        self.names.number(in_crate.unwrap_or_else(|| test.to_owned()))
    }
}

/// The processes that a runner started for one test each, with the names of those tests.
pub fn test_processes(profile: &Profile, tree: &ProcessTree) -> FxHashMap<usize, String> {
    let runs = || tree.processes.iter().enumerate().filter(|(_, process)| !process.is_fork);
    let node_file = |command: &str, parent: usize| {
        let (parent, is_node) = (&tree.processes[parent], |name: &str| matches!(name, "node" | "nodejs"));
        (is_node(&profile.processes[parent.track].name)
            && arguments(&parent.marker.command).contains(&"--test".into()))
        .then(|| arguments(command))
        .filter(|words| words.len() > 1 && is_node(base_name(&words[0])))?
        .pop()
    };
    let files: Vec<_> = runs()
        .filter_map(|(index, process)| Some((index, node_file(&process.marker.command, process.parent?)?)))
        .collect();
    let folder = common_folder(files.iter().map(|(_, file)| &**file));
    let of_node = files.iter().map(|(index, file)| (*index, file[folder.len()..].to_owned()));
    runs()
        .filter_map(|(index, process)| Some((index, nextest_test(&process.marker.command)?)))
        .chain(of_node)
        .collect()
}

/// The file of each test. pytest names it from its root folder, and a decorator may hide it from unittest.
fn python_files(profile: &Profile, tests: &[Test]) -> Vec<Option<String>> {
    let frames = profile.frames.iter().filter(|frame| frame.category == Category::Python);
    let real = frames
        .map(|frame| profile.function(frame))
        .filter(|function| !function.name.starts_with(labels::TEST));
    let (mut by_base_name, mut by_function) =
        (FxHashMap::<_, FxHashSet<_>>::default(), FxHashMap::<_, FxHashSet<_>>::default());
    for (name, file) in real.filter_map(|function| Some((&*function.name, function.file.as_deref()?))) {
        by_base_name.entry(base_name(file)).or_default().insert(file);
        by_function.entry(name).or_default().insert(file);
    }
    let root_of = |file: &str| {
        let roots = by_base_name.get(base_name(file))?.iter().filter_map(|whole| whole.strip_suffix(file));
        roots.filter(|root| root.ends_with('/')).min_by_key(|root| (root.len(), *root))
    };
    let relative = tests.iter().filter_map(|test| test.file).filter(|file| !file.starts_with('/'));
    let root = relative.filter_map(root_of).next().unwrap_or_default();
    let whole = |test: &Test| match (test.file?, by_function.get(test.name)) {
        (file, _) if !file.starts_with('/') => Some([root_of(file).unwrap_or(root), file].concat()),
        (file, Some(files)) if files.len() == 1 && !base_name(file).contains("test") => {
            files.iter().next().map(|&file| file.to_owned())
        }
        (file, _) => Some(file.to_owned()),
    };
    tests.iter().map(whole).collect()
}

/// libtest names a test's thread for its path, less the crate.
fn is_thread_of(test: &str, thread: &str) -> bool {
    let path = test.strip_prefix(labels::TEST).or_else(|| Some(test.split_once("::")?.1));
    path.is_some_and(|path| path.as_bytes().iter().take(THREAD_NAME_BYTES).eq(thread.as_bytes()))
}

/// nextest runs `BINARY --exact NAME --nocapture` for each test.
fn nextest_test(command: &str) -> Option<String> {
    if !command.contains(" --exact ") {
        return None;
    }
    match arguments(command).as_slice() {
        [binary, exact, name, capture, ..] if exact == "--exact" && capture == "--nocapture" => {
            Some(format!("{}::{name}", crate_name(base_name(binary))))
        }
        _ => None,
    }
}

/// A crate's name has no dash, so one starts cargo's hash, even if that is cut.
fn crate_name(program: &str) -> &str {
    let name = without_cargo_hash(program);
    name.split_once('-').filter(|_| name.len() == THREAD_NAME_BYTES).map_or(name, |(name, _)| name)
}

/// The folder, with its final slash, that holds all these files.
fn common_folder<'a>(files: impl Iterator<Item = &'a str>) -> &'a str {
    let folder_of = |path: &'a str| &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
    let narrow = |mut folder: &'a str, other: &'a str| {
        while !other.starts_with(folder) {
            folder = folder_of(&folder[..folder.len() - 1]);
        }
        folder
    };
    files.map(folder_of).reduce(narrow).unwrap_or_default()
}
