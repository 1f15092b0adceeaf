//! Finds the test that a stack belongs to, from the frames of its runner.

use forkprof_profile::model::{Category, Frame, Function, Profile, labels};
use rustc_hash::FxHashMap;

use crate::names::{Numbering, base_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Runner {
    Rust,
    Go,
    Python,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Test<'a> {
    pub runner: Runner,
    pub name: &'a str,
    /// Python's names do not say where they are from.
    pub file: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Position {
    Outside,
    /// The stack is missing or has lost its root, and what is left does not tell.
    Unknown,
    /// Below the frame from which a runner calls tests.
    Under(Runner),
    /// In a function that the runner called, and that has this number: a test, or only its wrapper.
    Perhaps(usize),
    /// In the test with this number.
    In(usize),
    /// In a closure of that test, on a thread or goroutine of its own.
    Helping(usize),
}

/// The tests, and the position of each stack.
pub fn positions<'a>(profile: &'a Profile) -> (Vec<Test<'a>>, Vec<Position>) {
    let mut tests = Numbering::default();
    let mut positions: Vec<Position> = Vec::with_capacity(profile.stacks.len());
    for stack in &profile.stacks {
        let frame = &profile.frames[stack.frame as usize];
        let above =
            stack.parent.map_or_else(|| root_position(profile, frame), |parent| positions[parent as usize]);
        let caller = stack.parent.map(|parent| &*profile.function(profile.leaf(parent)).name);
        positions.push(step(above, caller, profile.function(frame), frame.category, &mut tests));
    }
    // Threads and goroutines that a test starts have no runner above them, but run its closures.
    let compiled = tests.keys.iter().enumerate().filter(|(_, test)| test.runner != Runner::Python);
    let known: FxHashMap<&str, usize> = compiled.map(|(number, test)| (test.name, number)).collect();
    let closure_of = |function: &'a Function| {
        let owner =
            Some(go_owner(rust_owner(&function.name))).filter(|owner| owner.len() < function.name.len())?;
        // The test itself may only have waited, and so have no sample.
        let by_name = || {
            is_go_test(owner, function)
                .then(|| tests.number(Test { runner: Runner::Go, name: owner, file: None }))
        };
        known.get(owner).copied().or_else(by_name)
    };
    let owners: Vec<Option<usize>> = profile.functions.iter().map(closure_of).collect();
    for (index, stack) in profile.stacks.iter().enumerate() {
        if matches!(positions[index], Position::Outside | Position::Unknown) {
            let owner = owners[profile.frames[stack.frame as usize].function as usize];
            match (stack.parent.map(|parent| positions[parent as usize]), owner) {
                (Some(Position::Helping(test)), _) | (_, Some(test)) => {
                    positions[index] = Position::Helping(test)
                }
                _ => {}
            }
        }
    }
    (tests.keys, positions)
}

fn root_position(profile: &Profile, frame: &Frame) -> Position {
    let is_label = matches!(frame.category, Category::NoStack | Category::OffCpu | Category::Kernel);
    if is_label || &*profile.function(frame).name == labels::TRUNCATED {
        Position::Unknown
    } else {
        Position::Outside
    }
}

fn step<'a>(
    above: Position,
    caller: Option<&str>,
    function: &'a Function,
    category: Category,
    tests: &mut Numbering<Test<'a>>,
) -> Position {
    let name = &*function.name;
    let mut test = |runner, name, file| tests.number(Test { runner, name, file });
    let file = function.file.as_deref();
    let is_test_file = file.is_some_and(|file| base_name(file).contains("test"));
    if let Some(runner) = runner_of(name).filter(|_| !matches!(above, Position::In(_))) {
        return Position::Under(runner);
    }
    match above {
        _ if category == Category::Kernel => above,
        Position::Under(Runner::Rust) => {
            rust_test(name).map_or(above, |name| Position::In(test(Runner::Rust, name, None)))
        }
        Position::Under(Runner::Go) | Position::Perhaps(_) if is_go_test(go_owner(name), function) => {
            Position::In(test(Runner::Go, go_owner(name), None))
        }
        Position::Under(Runner::Go) if name.starts_with("testing.") || name.starts_with("runtime.") => above,
        // The runner's own helpers call the standard library.
        Position::Under(Runner::Go)
            if name.contains('.') && (is_test_file || caller.and_then(runner_of).is_some()) =>
        {
            Position::Perhaps(test(Runner::Go, go_owner(name), None))
        }
        // Frames that could not be read may have been the runner's.
        Position::Outside if name == labels::UNKNOWN => Position::Unknown,
        _ if category != Category::Python => above,
        Position::In(_) => above,
        _ if name.starts_with(labels::TEST) => {
            Position::In(test(Runner::Python, &name[labels::TEST.len()..], file))
        }
        Position::Under(Runner::Python) | Position::Perhaps(_) if is_python_test(name) => {
            Position::In(test(Runner::Python, name, file))
        }
        // The wrapper of a library's decorator is the same for many tests.
        Position::Under(Runner::Python) if is_test_file => {
            Position::Perhaps(test(Runner::Python, name, file))
        }
        Position::Unknown if is_python_test(name) && is_test_file => {
            Position::In(test(Runner::Python, name, file))
        }
        _ => above,
    }
}

/// Whether a profile can have any stack in a test.
pub fn has_runner(profile: &Profile) -> bool {
    let is_sign = |function: &Function| {
        let name = &*function.name;
        runner_of(name).is_some() || name.starts_with(labels::TEST) || is_go_test(go_owner(name), function)
    };
    profile.functions.iter().any(is_sign)
}

/// Whether a runner calls fixtures from this function.
pub fn runs_fixtures(function: &Function) -> bool {
    let name = function.name.rsplit('.').next().unwrap_or_default();
    [
        "pytest_runtest_setup",
        "pytest_runtest_teardown",
        "call_fixture_func",
        "_callSetUp",
        "_callTearDown",
        "doCleanups",
    ]
    .contains(&name)
}

fn runner_of(name: &str) -> Option<Runner> {
    match name {
        "testing.tRunner" | "testing.fRunner" | "testing.runExample" | "testing.(*B).runN" => {
            Some(Runner::Go)
        }
        "pytest_pyfunc_call" => Some(Runner::Python),
        _ if name.ends_with("_callTestMethod") => Some(Runner::Python),
        _ if name.starts_with("test::__rust_begin_short_backtrace") => Some(Runner::Rust),
        _ => None,
    }
}

/// The test that a frame would be, if libtest had called it.
pub fn rust_test(name: &str) -> Option<&str> {
    // With v0 mangling, a shim is named `<a::b::{closure#0} as FnOnce<()>>::call_once`.
    let shim = name
        .strip_prefix('<')
        .and_then(|rest| rest.split_once("::{closure#0} as core::ops::function::FnOnce"));
    let name = rust_owner(shim.map_or(name, |(test, _)| test));
    let is_runtime =
        ["<", "core::", "std::", "alloc::", "test::"].iter().any(|start| name.starts_with(start));
    (name.starts_with(labels::TEST) || name.contains("::") && !is_runtime).then_some(name)
}

/// Methods count too, as the tests of a testify suite are.
fn is_go_test(name: &str, function: &Function) -> bool {
    let last = name.rsplit('.').next().unwrap_or(name);
    function.file.as_deref().is_some_and(|file| file.ends_with("_test.go"))
        && last != "TestMain"
        && ["Test", "Benchmark", "Fuzz", "Example"].iter().any(|start| last.starts_with(start))
}

fn is_python_test(name: &str) -> bool {
    !name.contains("<locals>") && name.rsplit('.').next().is_some_and(|last| last.starts_with("test"))
}

/// The function that holds a closure: `a::b` for `a::b::{{closure}}`.
fn rust_owner(name: &str) -> &str {
    name.split_once("::{").map_or(name, |(owner, _)| owner)
}

/// The function that holds a closure, as a subtest is: `pkg.TestA` for `pkg.TestA.func1.2`.
fn go_owner(name: &str) -> &str {
    let package_end = name.rfind('/').unwrap_or(0);
    let is_closure = |part: &str| {
        let number = ["func", "gowrap", "deferwrap"].iter().find_map(|word| part.strip_prefix(word));
        number.is_some_and(|number| number.starts_with(|first: char| first.is_ascii_digit()))
    };
    let mut dots = name[package_end..].match_indices('.').map(|(offset, _)| package_end + offset).skip(1);
    let first_dot = dots.clone().next();
    let holds_closure = dots.any(|dot| is_closure(&name[dot + 1..]));
    // A closure from an inlined helper is named `pkg.TestA.helper.func1`.
    match first_dot {
        Some(dot) if holds_closure && !name[..dot].ends_with(')') => &name[..dot],
        _ => name,
    }
}
