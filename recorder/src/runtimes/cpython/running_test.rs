//! Asks a test runner which test it is busy with. No frame tells that while a fixture runs.
//!
//! The answer becomes a frame below the runner's, such as `[test] Parser.test_large`.

use std::sync::Arc;

use forkprof_profile::model::labels;

use super::code::{check_type, read_string};
use super::frames::FLAG_BITS;
use super::layout::Layout;
use crate::runtimes::interpreter::{ScriptFrame, ScriptFunction};
use crate::runtimes::memory::Memory;

const PYTEST_VARIABLE: &[u8; 20] = b"PYTEST_CURRENT_TEST=";
const MOST_VARIABLES: u64 = 4096;
/// pytest adds its variable anew for each test, so only those that a fixture or the test has set come after it.
const MOST_LATER_VARIABLES: usize = 32;
const LONGEST_TEST_ID: u64 = 1024;
/// `TestCase.run` keeps the test's bound method in one of its first local variables.
const UNITTEST_LOCALS: u64 = 8;

/// pytest keeps the test's id in the environment: `tests/test_a.py::Parser::test_large[case] (setup)`.
pub(super) fn of_pytest(
    memory: &mut dyn Memory,
    caller: &ScriptFunction,
    environment: impl Fn(&mut dyn Memory) -> Option<u64>,
) -> Option<ScriptFrame> {
    let phase =
        caller.name.strip_prefix("pytest_runtest_").filter(|_| caller.file.ends_with("_pytest/runner.py"))?;
    ["setup", "call", "teardown"].contains(&phase).then_some(())?;
    let array = environment(memory)?;
    let variables: Vec<_> = (0..MOST_VARIABLES)
        .map_while(|index| memory.u64(array, 8 * index).filter(|&text| text != 0))
        .collect();
    let mut latest = variables.into_iter().rev().take(MOST_LATER_VARIABLES);
    let variable = latest.find(|&text| memory.field(text, 0).as_ref() == Some(PYTEST_VARIABLE))?;
    let offsets = PYTEST_VARIABLE.len() as u64..LONGEST_TEST_ID;
    let id: Vec<_> =
        offsets.map_while(|offset| memory.u8(variable, offset).filter(|&byte| byte != 0)).collect();
    let id = String::from_utf8_lossy(&id);
    let (file, name) = id.split_once("::")?;
    // The cases of a parametrised test share its name.
    let (name, _) = name.split_once('[').or_else(|| name.rsplit_once(" ("))?;
    Some(frame(&name.replace("::", "."), file))
}

/// `frame_address` is that of `caller`.
pub(super) fn of_unittest(
    memory: &mut dyn Memory,
    layout: &Layout,
    frame_address: u64,
    caller: &ScriptFunction,
    callee: &ScriptFunction,
) -> Option<ScriptFrame> {
    let is_fixture =
        || ["_callSetUp", "_callTearDown", "doCleanups"].iter().any(|name| callee.name.ends_with(name));
    (caller.name.ends_with("run") && caller.file.ends_with("unittest/case.py") && is_fixture())
        .then_some(())?;
    (0..UNITTEST_LOCALS).find_map(|index| {
        let method = memory.u64(frame_address, layout.locals + 8 * index)? & !FLAG_BITS;
        check_type(memory, layout, method, b"method\0")?;
        let function = memory.u64(method, layout.method_function())?;
        check_type(memory, layout, function, b"function\0")?;
        let name = read_string(memory, layout, function, layout.function_name())?;
        let code = memory.u64(function, layout.function_code())?;
        let file = read_string(memory, layout, code, layout.file)?;
        // Before the test, it may have looked up the result's `startTestRun` and `stopTestRun`.
        (!name.ends_with("TestRun")).then(|| frame(&name, &file))
    })
}

fn frame(test: &str, file: &str) -> ScriptFrame {
    let function =
        ScriptFunction { name: [labels::TEST, test].concat(), file: file.into(), unqualified_at: None };
    ScriptFrame { function: Arc::new(function), line: None }
}
