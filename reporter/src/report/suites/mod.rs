//! Time by test.

mod frames;

use forkprof_profile::model::{ProcessTrack, Profile, Sample, ThreadTrack, labels};
use rustc_hash::{FxHashMap, FxHashSet};

use self::frames::{Position, Runner, Test};
use super::{Row, code};
use crate::names::{Numbering, arguments, base_name, without_cargo_hash};
use crate::select::{SelectedThread, Selection};
use crate::text::{duration, ms};

/// The kernel keeps this many bytes of a thread's name, and libtest names threads for their tests.
const THREAD_NAME_BYTES: usize = 15;
/// A test of fewer samples may have no frame by chance, and no build would change that.
const NOTABLE_INTERVALS: u64 = 2;
const CUT_NAMES: &str = "A name that ends in … is cut: only its thread's name is known, and tests that begin alike \
                         share the row. Build with debug info, or run them with nextest.";

pub struct Tests {
    pub rows: Vec<Row>,
    pub outside_ns: u64,
    pub notes: Vec<String>,
}

pub fn by_test(selection: &Selection) -> Tests {
    let profile = selection.profile;
    let mut finder = Finder::new(selection);
    let mut times: FxHashMap<usize, FxHashMap<&str, u64>> = FxHashMap::default();
    let mut outside_ns = 0;
    let processes = &selection.tree.processes;
    let (mut has_tests, mut outside_by_process) = (vec![false; processes.len()], vec![0; processes.len()]);
    for thread in &selection.threads {
        for (sample, test) in thread.samples.iter().zip(finder.tests_of(thread)) {
            let function = &*profile.function(profile.leaf(code::charged(profile, sample.stack))).name;
            match test {
                Some(test) => {
                    *times.entry(test).or_default().entry(function).or_default() += sample.weight_ns
                }
                None => outside_ns += sample.weight_ns,
            }
            if let Some(index) = selection.tree.process_at(thread.track, sample.time_ns) {
                has_tests[index] |= test.is_some();
                outside_by_process[index] += if test.is_none() { sample.weight_ns } else { 0 };
            }
        }
    }
    let row = |(test, functions): (usize, FxHashMap<&str, u64>)| {
        let ns = functions.values().sum();
        let hottest = functions.into_iter().max_by_key(|&(name, ns)| (ns, name));
        Row {
            hottest: hottest.map(|(name, _)| name.to_owned()),
            ..Row::new(&finder.names.keys[test], ns, ns)
        }
    };
    let rows: Vec<Row> = times.into_iter().map(row).collect();
    let is_cut = |row: &Row| {
        row.name.ends_with('…')
            && row.self_ms >= ms(NOTABLE_INTERVALS.saturating_mul(profile.meta.interval_ns))
    };
    let mut notes = Vec::from_iter(rows.iter().any(is_cut).then(|| CUT_NAMES.to_owned()));
    let mut started_ns = 0;
    for (index, process) in processes.iter().enumerate() {
        if !has_tests[index] && process.parent.is_some_and(|parent| has_tests[parent]) {
            has_tests[index] = true;
            started_ns += outside_by_process[index];
        }
    }
    if started_ns > selection.total_ns() / 100 {
        notes.push(format!(
            "{} of the time outside is in programs that the suite started, and the profile does not tell which test did. \
             --by command lists them.",
            duration(ms(started_ns))
        ));
    }
    Tests { rows, outside_ns, notes }
}

/// Gives each sample the number of its test's full name.
struct Finder<'s, 'a> {
    selection: &'s Selection<'a>,
    names: Numbering<String>,
    tests: Vec<(Test<'a>, usize)>,
    positions: Vec<Position>,
    /// For each process that nextest started for one test, and for its descendants.
    test_of_process: Vec<Option<usize>>,
    /// The tests that ran on the threads of one name, by program.
    rust_threads: FxHashMap<(&'a str, &'a str), FxHashSet<usize>>,
}

impl<'s, 'a> Finder<'s, 'a> {
    fn new(selection: &'s Selection<'a>) -> Self {
        let (tests, positions) = frames::positions(selection.profile);
        let mut names = Numbering::default();
        let folder = common_folder(&tests, &positions, selection.profile);
        let mut number = |test: &Test| match test.file {
            Some(file) => {
                names.number(format!("{}::{}", file.strip_prefix(folder).unwrap_or(file), test.name))
            }
            None => names.number(test.name.to_owned()),
        };
        let tests = tests.into_iter().map(|test| (test, number(&test))).collect();
        let mut test_of_process: Vec<Option<usize>> = Vec::new();
        for process in &selection.tree.processes {
            let inherited = process.parent.and_then(|parent| test_of_process[parent]);
            test_of_process.push(
                inherited.or_else(|| nextest_test(&process.marker.command).map(|name| names.number(name))),
            );
        }
        let mut finder =
            Self { selection, names, tests, positions, test_of_process, rust_threads: FxHashMap::default() };
        for process in &selection.profile.processes {
            let threads = || process.threads.iter().skip(1);
            let runs_libtest = without_cargo_hash(&process.name) != process.name
                || threads().flat_map(|thread| &thread.samples).any(|sample| finder.is_rust(sample));
            threads().filter(|_| runs_libtest).for_each(|thread| finder.learn_thread(process, thread));
        }
        finder
    }

    /// Notes which tests ran on a thread of a libtest binary, or started it.
    fn learn_thread(&mut self, process: &'a ProcessTrack, thread: &'a ThreadTrack) {
        let profile = self.selection.profile;
        let mut tests = FxHashSet::default();
        let mut seen = FxHashSet::default();
        for sample in thread.samples.iter().filter(|sample| seen.insert(sample.stack)) {
            if self.is_rust(sample) {
                tests.extend(self.by_stack(&process.name, thread, false, sample));
            } else {
                let names = profile.frames_of(sample.stack).map(|frame| &*profile.function(frame).name);
                let starter = names
                    .filter_map(frames::rust_test)
                    .filter(|test| is_thread_of(test, &thread.name))
                    .last();
                tests.extend(starter.map(|test| self.rust_name(&process.name, test)));
            }
        }
        if !tests.is_empty() || thread.name.contains("::") {
            self.rust_threads.entry((&process.name, &thread.name)).or_default().extend(tests);
        }
    }

    fn tests_of(&mut self, selected: &SelectedThread) -> Vec<Option<usize>> {
        let SelectedThread { track, process, thread, .. } = *selected;
        let is_main = std::ptr::eq(thread, &process.threads[0]);
        let mut known = Vec::new();
        for sample in &thread.samples {
            if self.positions[sample.stack as usize] != Position::Unknown {
                known.push((sample.time_ns, self.by_stack(&process.name, thread, is_main, sample)));
            }
        }
        // A thread that a Rust test starts inherits the name of the test's thread.
        let by_name = match self.rust_threads.get(&(&*process.name, &*thread.name)).filter(|_| !is_main) {
            Some(tests) if tests.len() == 1 => tests.iter().next().copied(),
            Some(_) => Some(self.by_thread_name(&process.name, &thread.name)),
            None => None,
        };
        let test_of = |sample: &Sample| {
            let index = self.selection.tree.process_at(track, sample.time_ns);
            let by_process = index.and_then(|index| self.test_of_process[index]);
            let by_frames = || match self.positions[sample.stack as usize] {
                Position::Unknown => between(&known, sample.time_ns, by_name.is_some()),
                _ => self.by_stack(&process.name, thread, is_main, sample),
            };
            by_process.or_else(by_frames).or(by_name)
        };
        selected.samples.iter().map(test_of).collect()
    }

    fn is_rust(&self, sample: &Sample) -> bool {
        match self.positions[sample.stack as usize] {
            Position::In(test) => self.tests[test].0.runner == Runner::Rust,
            position => position == Position::Under(Runner::Rust),
        }
    }

    fn by_stack(
        &mut self,
        program: &str,
        thread: &ThreadTrack,
        is_main: bool,
        sample: &Sample,
    ) -> Option<usize> {
        match self.positions[sample.stack as usize] {
            Position::In(test) | Position::Perhaps(test) => {
                let (test, number) = self.tests[test];
                // Where the test was inlined away, the first frame is only something that it called.
                match test.runner {
                    Runner::Rust if is_main || is_thread_of(test.name, &thread.name) => {
                        Some(self.rust_name(program, test.name))
                    }
                    Runner::Rust => Some(self.by_thread_name(program, &thread.name)),
                    Runner::Go | Runner::Python => Some(number),
                }
            }
            Position::Helping(test) => Some(self.tests[test].1),
            Position::Under(Runner::Rust) if !is_main => Some(self.by_thread_name(program, &thread.name)),
            _ => None,
        }
    }

    fn rust_name(&mut self, program: &str, test: &str) -> usize {
        let in_crate =
            test.strip_prefix(labels::RUST_TEST).map(|path| format!("{}::{path}", crate_name(program)));
        self.names.number(in_crate.unwrap_or_else(|| test.to_owned()))
    }

    fn by_thread_name(&mut self, program: &str, thread: &str) -> usize {
        let cut = if thread.len() >= THREAD_NAME_BYTES { "…" } else { "" };
        self.names.number(format!("{}::{thread}{cut}", crate_name(program)))
    }
}

/// libtest names a test's thread for its path, less the crate.
fn is_thread_of(test: &str, thread: &str) -> bool {
    let path = test.strip_prefix(labels::RUST_TEST).or_else(|| Some(test.split_once("::")?.1));
    path.is_some_and(|path| path.as_bytes().iter().take(THREAD_NAME_BYTES).eq(thread.as_bytes()))
}

/// A sample whose stack does not tell belongs to a test if those on both sides of it do. On a
/// thread that runs only tests, one side is enough at the ends.
fn between(known: &[(u64, Option<usize>)], time_ns: u64, is_test_thread: bool) -> Option<usize> {
    let (before, after) = known.split_at(known.partition_point(|&(time, _)| time <= time_ns));
    match (before.last(), after.first()) {
        (Some(&(_, before)), Some(&(_, after))) if before == after => before,
        (Some(&(_, only)), None) | (None, Some(&(_, only))) if is_test_thread => only,
        _ => None,
    }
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

/// The folder, with its final slash, that holds all Python tests.
fn common_folder<'a>(tests: &[Test<'a>], positions: &[Position], profile: &Profile) -> &'a str {
    let samples = profile.threads().flat_map(|thread| &thread.samples);
    let files = samples.filter_map(|sample| match positions[sample.stack as usize] {
        Position::In(test) => tests[test].file,
        _ => None,
    });
    let folder_of = |path: &'a str| &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
    let narrow = |mut folder: &'a str, other: &'a str| {
        while !other.starts_with(folder) {
            folder = folder_of(&folder[..folder.len() - 1]);
        }
        folder
    };
    files.map(folder_of).reduce(narrow).unwrap_or_default()
}
