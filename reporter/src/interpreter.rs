//! CPython's own frames, which stand between and below those of a Python program.

use forkprof_profile::model::{Category, Frame, Profile, Stack, StackIndex};

use crate::names::Numbering;

/// Even a stripped CPython exports this.
const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

/// Counts the interpreter's time as that of the Python function that it was running. Otherwise no
/// Python function has any self time. Extension modules and other libraries keep their frames.
pub fn hide_interpreter(profile: &mut Profile) {
    let library_of = |frame: &Frame| profile.function(frame).library.map(|index| index as usize);
    let mut is_interpreter = vec![false; profile.libraries.len()];
    let evaluators = profile.functions.iter().filter(|function| &*function.name == EVALUATOR);
    evaluators
        .filter_map(|function| function.library)
        .for_each(|library| is_interpreter[library as usize] = true);
    if !is_interpreter.contains(&true) {
        return;
    }
    let mut kept = Numbering::default();
    // For each old stack: its new index, and whether it holds a Python function.
    let mut renumbered: Vec<(StackIndex, bool)> = Vec::with_capacity(profile.stacks.len());
    for stack in &profile.stacks {
        let frame = &profile.frames[stack.frame as usize];
        let is_hidden = frame.category == Category::User
            && library_of(frame).is_some_and(|library| is_interpreter[library]);
        renumbered.push(match stack.parent.map(|parent| renumbered[parent as usize]) {
            Some((parent, true)) if is_hidden => (parent, true),
            parent => {
                let index = kept.number(Stack { parent: parent.map(|(index, _)| index), frame: stack.frame });
                let is_python = frame.category == Category::Python;
                (index as StackIndex, is_python || parent.is_some_and(|(_, is_python)| is_python))
            }
        });
    }
    profile.stacks = kept.keys;
    let threads = profile.processes.iter_mut().flat_map(|process| &mut process.threads);
    for sample in threads.flat_map(|thread| &mut thread.samples) {
        sample.stack = renumbered[sample.stack as usize].0;
    }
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
        fixture.spend("py", "main;init", 1.0).spend(
            "py",
            "main;run@a.py;eval;call;parse@a.py;eval;alloc",
            2.0,
        );
        fixture.spend("py", "main;run@a.py;eval;parse@a.py;_PyEval_EvalFrameDefault", 2.0);
        hide_interpreter(&mut fixture.profile);
        let mut folded = Vec::new();
        write_folded(&Selection::new(&fixture.profile, Filter::default()).unwrap(), &mut folded).unwrap();
        assert_eq!(String::from_utf8(folded).unwrap(), "py;main;run;parse 4000\npy;main;init 1000\n");
    }
}
