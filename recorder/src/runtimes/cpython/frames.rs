//! Walks a thread's chain of frames, and tells where native code has called in.

use super::code::CodeObjects;
use super::layout::Layout;
use crate::runtimes::interpreter::{ScriptFrame, ScriptFunction, ScriptStack};
use crate::runtimes::memory::Memory;

/// A longer chain is taken for a loop. Python's own limit is 1,000, unless a program raises it.
pub(super) const MAX_FRAMES: usize = 16_384;
/// From 3.12 on, this `owner` and any higher one mark an entry frame.
pub(super) const OWNED_BY_INTERPRETER: u8 = 3;
/// From 3.14 on, the low bits of a reference are flags.
pub(super) const FLAG_BITS: u64 = 3;

/// 0 if there is none.
pub(super) fn innermost_frame(memory: &mut dyn Memory, layout: &Layout, state: u64) -> Option<u64> {
    let current = memory.u64(state, layout.current_frame)?;
    layout.c_frame().map_or(Some(current), |(frame, _)| memory.u64(current, frame))
}

/// `between` may give a frame to stand between a caller, whose frame's address it gets, and its callee.
pub(super) fn walk(
    memory: &mut dyn Memory,
    layout: &Layout,
    state: u64,
    code: &mut CodeObjects,
    between: impl Fn(&mut dyn Memory, u64, &ScriptFunction, &ScriptFunction) -> Option<ScriptFrame>,
) -> Option<ScriptStack> {
    let (mut stack, mut first_unplaced) = (ScriptStack::default(), 0);
    let mut frame = innermost_frame(memory, layout, state)?;
    let mut c_frame = memory.u64(state, layout.current_frame)?;
    for _ in 0..MAX_FRAMES {
        if frame == 0 {
            return (first_unplaced == stack.frames.len()).then_some(stack);
        }
        let previous = memory.u64(frame, layout.previous_frame)?;
        if layout.minor >= 12 && memory.u8(frame, layout.entry_mark)? >= OWNED_BY_INTERPRETER {
            stack.end_activation(&mut first_unplaced, Some(frame));
        } else {
            let object = memory.u64(frame, layout.frame_code)? & !FLAG_BITS;
            let offset = instruction_offset(memory, layout, frame, object)?;
            if let Some(caller) = code.frame_at(memory, object, offset)? {
                let label = stack
                    .frames
                    .last()
                    .and_then(|callee| between(memory, frame, &caller.function, &callee.function));
                stack.frames.extend(label.into_iter().chain([caller]));
            }
        }
        if layout.minor <= 10 {
            stack.end_activation(&mut first_unplaced, None);
        } else if layout.minor == 11 && memory.u8(frame, layout.entry_mark)? != 0 {
            // A generator that is being thrown into joins the chain with no call, and keeps its old mark.
            let (current_frame, outer) = layout.c_frame()?;
            let outer = memory.u64(c_frame, outer)?;
            if memory.u64(outer, current_frame)? == previous {
                stack.end_activation(&mut first_unplaced, Some(std::mem::replace(&mut c_frame, outer)));
            }
        }
        frame = previous;
    }
    None
}

/// In bytes. It is negative before the frame has started.
fn instruction_offset(memory: &mut dyn Memory, layout: &Layout, frame: u64, code: u64) -> Option<i64> {
    if layout.minor <= 10 {
        let last = i64::from(memory.u32(frame, layout.instruction)? as i32);
        return Some(if layout.minor == 10 { 2 * last } else { last });
    }
    let start = match layout.copies {
        Some(copies) => {
            let index = memory.u32(frame, copies.index_in_frame)?;
            let array = memory.u64(code, copies.array_in_code)?;
            memory.u64(array, 8 + 8 * u64::from(index))?
        }
        None => code.checked_add(layout.bytecode)?,
    };
    Some(memory.u64(frame, layout.instruction)?.wrapping_sub(start) as i64)
}
