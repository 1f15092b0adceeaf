//! Finds the programs whose stacks go on beyond the copy in their samples, and which part of the rest is needed.
//!
//! Reading a stack costs a wake-up at every sample, so one stray deep sample must not start it. Each program has a
//! credit, which a deep sample raises by far more than any other lowers it. Its stacks are read from the third deep
//! sample on, and for as long as about one in fifty is deep.

use rustc_hash::FxHashMap;

use crate::ids::Task;
use crate::record::{DepthNews, ProgramId, StackHint};
use crate::unwind::Visit;

const CREDIT_PER_DEEP_SAMPLE: u32 = 50;
const CREDIT_TO_BEGIN: u32 = 125;
/// Reading ends after this many samples in a row that did not need it.
const MOST_CREDIT: u32 = 5000;
/// The inside of a frame this large is left out, but for a margin at each end, where the saved registers are.
const LARGE_FRAME: u64 = 64 << 10;
const MARGIN: u64 = 4 << 10;
/// Above a program's first frame, its arguments and environment may have to prove that it is the first.
const ABOVE_ROOT: u64 = 16 << 10;
/// A hint is given once this many samples in a row have agreed on it.
const STEADY: u32 = 8;

#[derive(Default)]
pub(super) struct Depths {
    credits: FxHashMap<ProgramId, (u32, bool)>,
    pub news: Vec<DepthNews>,
}

/// One thread's.
#[derive(Default)]
pub(super) struct HintState {
    given: Option<StackHint>,
    candidate: Option<(StackHint, u32)>,
    /// A gap has cost a stack its callers, so the thread gets no other.
    has_missed: bool,
}

impl Depths {
    pub fn count(&mut self, program: ProgramId, is_deep_sample: bool) {
        if is_deep_sample {
            self.credits.entry(program).or_default().0 += CREDIT_PER_DEEP_SAMPLE + 1;
        }
        let Some((credit, is_deep)) = self.credits.get_mut(&program) else { return };
        *credit = (*credit - 1).min(MOST_CREDIT);
        let was_deep = std::mem::replace(is_deep, *credit >= if *is_deep { 1 } else { CREDIT_TO_BEGIN });
        if *is_deep != was_deep {
            self.news.push(DepthNews::Program { program, is_deep: *is_deep });
        }
        if *credit == 0 {
            self.credits.remove(&program);
        }
    }

    /// Learns from a walk that had pieces of the stack, and reached the root.
    pub fn note_whole(&mut self, task: Task, state: &mut HintState, visits: &[Visit]) {
        let Some(root) = visits.last().and_then(|root| root.sp) else { return };
        let frames = visits.windows(2).filter_map(|pair| Some(pair[0].sp?..pair[1].sp?));
        let large = frames.rev().find(|frame| frame.end.saturating_sub(frame.start) >= LARGE_FRAME);
        let gap = large
            .filter(|_| !state.has_missed)
            .map_or(0..0, |frame| frame.start + MARGIN..frame.end - MARGIN);
        let hint = StackHint { top: root.saturating_add(ABOVE_ROOT), gap: gap.start & !7..gap.end & !7 };
        let agreeing =
            state.candidate.take().filter(|(last, _)| *last == hint).map_or(1, |(_, count)| count + 1);
        state.candidate = Some((hint.clone(), agreeing));
        if agreeing >= STEADY && state.given.as_ref() != Some(&hint) {
            self.give(task, state, hint);
        }
    }

    /// Learns from a walk that had pieces of the stack, but lacked a word.
    pub fn note_miss(&mut self, task: Task, state: &mut HintState) {
        if state.given.as_ref().is_none_or(|given| given.top != 0) {
            (state.has_missed, state.candidate) = (true, None);
            self.give(task, state, StackHint { top: 0, gap: 0..0 });
        }
    }

    fn give(&mut self, task: Task, state: &mut HintState, hint: StackHint) {
        state.given = Some(hint.clone());
        self.news.push(DepthNews::Thread { task, hint });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{Pid, Tid};

    #[test]
    fn stray_deep_samples_start_no_reading_and_it_ends_when_they_do() {
        let (mut depths, program) = (Depths::default(), ProgramId { path_hash: 1, is_huge: false });
        let mut run = |samples: u32, one_in: u32| {
            (1..=samples).for_each(|index| depths.count(program, index % one_in == 0));
            std::mem::take(&mut depths.news)
        };
        assert_eq!(run(10_000, 100), []);
        assert_eq!(run(3, 1), [DepthNews::Program { program, is_deep: true }]);
        assert_eq!(run(10_000, 40), []);
        assert_eq!(run(MOST_CREDIT, u32::MAX), [DepthNews::Program { program, is_deep: false }]);
    }

    #[test]
    fn a_steady_large_frame_is_left_out_until_that_fails() {
        let (mut depths, mut state, task) =
            (Depths::default(), HintState::default(), Task { pid: Pid(1), tid: Tid(1) });
        let visits =
            [0x1000, 0x2000, 0x82000].map(|sp| Visit { index: 0, address: 0, sp: Some(sp), fp: None });
        for _ in 0..2 {
            (0..3 * STEADY).for_each(|_| depths.note_whole(task, &mut state, &visits));
            depths.note_miss(task, &mut state);
        }
        let told = |top, gap| DepthNews::Thread { task, hint: StackHint { top, gap } };
        assert_eq!(
            depths.news,
            [told(0x86000, 0x3000..0x81000), told(0, 0..0), told(0x86000, 0..0), told(0, 0..0)]
        );
    }
}
