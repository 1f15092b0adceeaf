//! CPython's own frames, which stand between and below those of a Python program.

use forkprof_profile::model::{Category, Function, Profile, Runtime, Stack};

use crate::pruning::{drop_frames, stacks_under};

/// Even a stripped CPython exports these, and no extension module has them inlined.
const EVALUATORS: [&str; 3] = ["_PyEval_EvalFrameDefault", "PyEval_EvalCode", "_PyFunction_Vectorcall"];

/// Counts the interpreter's time as that of the Python function that it was running. Otherwise no
/// Python function has any self time. Extension modules and other libraries keep their frames.
pub fn hide_interpreter(profile: &mut Profile) {
    let is_evaluator = |function: &&Function| EVALUATORS.contains(&&*function.name);
    let mut has_interpreter: Vec<_> =
        profile.libraries.iter().map(|library| is_named_python(&library.name)).collect();
    for library in profile.functions.iter().filter(is_evaluator).filter_map(|function| function.library) {
        has_interpreter[library as usize] = true;
    }
    if !has_interpreter.contains(&true) {
        return;
    }
    // A program that has the interpreter linked in keeps its own functions.
    let is_interpreters = |function: &Function| {
        function.library.map(|index| index as usize).is_some_and(|library| {
            has_interpreter[library]
                && (is_named_python(&profile.libraries[library].name) || Runtime::Python.owns(&function.name))
        })
    };
    let is_interpreters: Vec<_> = profile.functions.iter().map(is_interpreters).collect();
    let mut is_python = vec![false; profile.functions.len()];
    for frame in profile.frames.iter().filter(|frame| frame.category == Category::Python) {
        is_python[frame.function as usize] = true;
    }
    let is_hidden = |(stack, is_under_python): (&Stack, bool)| {
        let frame = &profile.frames[stack.frame as usize];
        is_under_python && frame.category == Category::User && is_interpreters[frame.function as usize]
    };
    let is_hidden: Vec<_> =
        profile.stacks.iter().zip(stacks_under(profile, &is_python)).map(is_hidden).collect();
    drop_frames(profile, &is_hidden);
}

pub fn is_named_python(library: &str) -> bool {
    let rest = library.strip_prefix("lib").unwrap_or(library).strip_prefix("python");
    rest.is_some_and(|version| version.is_empty() || version.starts_with('3'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::write_folded;
    use crate::fixture::Fixture;
    use crate::{Filter, Selection};

    #[test]
    fn only_the_frames_below_a_python_function_are_hidden() {
        let mut fixture = Fixture::new();
        fixture.spend("python", "main;init", 1.0).spend(
            "python",
            "main;run@a.py;eval;call;parse@a.py;eval;alloc",
            2.0,
        );
        fixture.spend("python", "main;run@a.py;eval;parse@a.py;_PyEval_EvalFrameDefault", 2.0);
        hide_interpreter(&mut fixture.profile);
        let mut folded = Vec::new();
        write_folded(&Selection::new(&fixture.profile, Filter::default()).unwrap(), &mut folded).unwrap();
        assert_eq!(String::from_utf8(folded).unwrap(), "python;main;run;parse 4000\npython;main;init 1000\n");
    }

    #[test]
    fn a_program_that_embeds_the_interpreter_keeps_its_own_functions() {
        let mut fixture = Fixture::new();
        fixture.spend("editor", "main;PyEval_EvalCode;run@a.py;PyObject_Call;redraw", 1.0);
        hide_interpreter(&mut fixture.profile);
        let mut folded = Vec::new();
        write_folded(&Selection::new(&fixture.profile, Filter::default()).unwrap(), &mut folded).unwrap();
        assert_eq!(String::from_utf8(folded).unwrap(), "editor;main;PyEval_EvalCode;run;redraw 1000\n");
    }
}
