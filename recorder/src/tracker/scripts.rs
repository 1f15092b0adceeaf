//! Puts an interpreter's frames among the native ones.
//!
//! **Goal.** One stack in the true order, so that both calls into native code and callbacks from it read right. Each
//! call of the interpreter's evaluating function is replaced by the frames that it was running.
//!
//! **Invariant.** Interpreted frames come only from a proven peek that fits the native stack. Otherwise each such call
//! is replaced by an unknown frame.
//!
//! **Example.** `main` has called `sorted`, which has called `key`:
//!
//! ```text
//! native    _start  evaluator         sorted  evaluator
//! read              <module>  main            key
//! result    _start  <module>  main    sorted  key
//! ```

use std::sync::Arc;

use forkprof_profile::model::labels;
use rustc_hash::FxHashMap;

use super::frames::Output;
use crate::event::{Event, FrameId, Place, SourceLine};
use crate::runtimes::cpython::QualifiedNames;
use crate::runtimes::interpreter::{Interpreter, ScriptFrame, ScriptStack};
use crate::unwind::Visit;

#[derive(Default)]
pub(super) struct Scripts {
    frames: FxHashMap<ScriptFrame, FrameId>,
    names: QualifiedNames,
    merged: Vec<FrameId>,
}

/// A sample's native frames, leaf first.
pub(super) struct Native<'a> {
    pub frames: &'a mut Vec<FrameId>,
    pub visits: &'a [Visit],
    pub is_rooted: bool,
    /// Stands for native frames that were not found.
    pub gap: FrameId,
}

impl Scripts {
    /// `is_generated` tells the trampolines by which an interpreter may have been asked to name its frames itself.
    pub fn merge(
        &mut self,
        interpreter: &dyn Interpreter,
        script: Option<&ScriptStack>,
        native: Native<'_>,
        is_generated: impl Fn(u64) -> bool,
        output: &mut Output,
    ) {
        let Native { frames, visits, is_rooted, gap } = native;
        let evaluators: Vec<_> = visits.iter().map(|visit| interpreter.evaluates(visit.address)).collect();
        let is_trampoline = |at: usize| at > 0 && evaluators[at - 1] && is_generated(visits[at].address);
        let fitted = script.and_then(|script| Some((script, hosts(script, visits, &evaluators, is_rooted)?)));
        if fitted.is_none() && (0..visits.len()).any(is_trampoline) {
            return;
        }
        let (mut rest, mut hosted) = match &fitted {
            Some((script, hosts)) => (&script.frames[..], hosts.iter().zip(&script.activations).peekable()),
            None => (&[][..], [].iter().zip(&[]).peekable()),
        };
        let (mut merged, mut copied) = (std::mem::take(&mut self.merged), 0);
        merged.clear();
        // The innermost call may have been caught before it had a frame to run, or after.
        let idle = evaluators.iter().position(|&is_evaluator| is_evaluator).filter(|_| fitted.is_some());
        // Outer calls that are left over belong to another chain, as those below a greenlet do.
        let is_read = fitted.as_ref().is_some_and(|(_, hosts)| !hosts.is_empty());
        for (at, visit) in visits.iter().enumerate() {
            merged.extend(&frames[copied..visit.index]);
            copied = visit.index + 1;
            if let Some((_, activation)) = hosted.next_if(|&(&host, _)| host == at) {
                let (own, outer) = rest.split_at(activation.frame_count);
                merged.extend(own.iter().map(|frame| self.frame(interpreter, frame, output)));
                rest = outer;
            } else if evaluators[at] && !is_read && Some(at) != idle {
                merged.push(output.shared_frame(&format!("{}{}", interpreter.tag(), labels::UNKNOWN).into()));
            } else if !is_trampoline(at) {
                merged.push(frames[visit.index]);
            }
        }
        merged.extend(&frames[copied..]);
        // The native stack has broken off, but the interpreter's own chain goes on.
        if !rest.is_empty() {
            merged.push(gap);
            merged.extend(rest.iter().map(|frame| self.frame(interpreter, frame, output)));
        }
        self.merged = std::mem::replace(frames, merged);
    }

    fn frame(&mut self, interpreter: &dyn Interpreter, frame: &ScriptFrame, output: &mut Output) -> FrameId {
        if let Some(&known) = self.frames.get(frame) {
            return known;
        }
        let (id, file) = (output.new_frame(Place::Generated), &frame.function.file);
        let name: Arc<str> = format!("{}{}:{file}", interpreter.tag(), self.names.of(&frame.function)).into();
        let source = frame.line.map(|line| SourceLine { file: file.clone(), line });
        output.push(Event::JitName { frame: id, since: 0, name, source });
        self.frames.insert(frame.clone(), id);
        id
    }
}

/// The visit that holds each activation, as far as the native stack goes. `None` if the two stacks do not fit.
fn hosts(script: &ScriptStack, visits: &[Visit], evaluators: &[bool], is_rooted: bool) -> Option<Vec<usize>> {
    let count = evaluators.iter().filter(|&&is_evaluator| is_evaluator).count();
    let mut skips_innermost = is_rooted && count == script.activations.len() + 1;
    let mut hosts = Vec::new();
    for (at, visit) in visits.iter().enumerate() {
        let Some(activation) = script.activations.get(hosts.len()) else { break };
        let end =
            visits.get(at + 1).filter(|caller| caller.index == visit.index + 1).and_then(|caller| caller.sp);
        let is_host = match (activation.anchor, visit.sp.zip(end)) {
            (Some(anchor), Some((start, end))) => (start..end).contains(&anchor),
            (Some(anchor), None) => evaluators[at] && visit.sp.is_none_or(|sp| sp <= anchor),
            (None, _) => evaluators[at] && !std::mem::take(&mut skips_innermost),
        };
        hosts.extend(is_host.then_some(at));
    }
    let may_go_on = !is_rooted && (script.is_own || !hosts.is_empty());
    (hosts.len() == script.activations.len() || may_go_on).then_some(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::interpreter::Activation;

    /// `native` has an `E` for each evaluator, leaf first. Each frame takes 100 bytes.
    fn find(native: &str, anchors: &[Option<u64>], is_rooted: bool, is_own: bool) -> Option<Vec<usize>> {
        let visit = |index: usize| Visit { index, address: 0, sp: Some(100 * index as u64), fp: None };
        let activations = anchors.iter().map(|&anchor| Activation { frame_count: 1, anchor }).collect();
        let visits: Vec<_> = (0..native.len()).map(visit).collect();
        let evaluators: Vec<_> = native.chars().map(|frame| frame == 'E').collect();
        hosts(&ScriptStack { frames: Vec::new(), activations, is_own }, &visits, &evaluators, is_rooted)
    }

    #[test]
    fn an_anchor_picks_its_frame_and_one_from_another_stack_spoils_all() {
        assert_eq!(find("E.E.E.", &[Some(250), Some(410)], true, true), Some(vec![2, 4]));
        assert_eq!(find("E.E.E.", &[Some(250), Some(9000)], true, true), None);
    }

    #[test]
    fn without_anchors_the_innermost_call_may_be_idle() {
        assert_eq!(find("E.E.E.", &[None; 3], true, true), Some(vec![0, 2, 4]));
        assert_eq!(find("E.E.E.", &[None; 2], true, true), Some(vec![2, 4]));
        assert_eq!(find("E.E.E.", &[None; 4], true, true), None);
    }

    #[test]
    fn a_broken_native_stack_keeps_only_frames_that_are_surely_its_threads() {
        assert_eq!(find("..", &[None; 2], false, true), Some(vec![]));
        assert_eq!(find(".E", &[None; 2], false, false), Some(vec![1]));
        assert_eq!(find("..", &[None; 2], false, false), None);
    }
}
