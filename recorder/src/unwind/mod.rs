//! Turns a sample's registers and its copy of the stack into a list of frames, from the leaf to the root.
//!
//! **Goal.** To find every caller in programs that have no frame pointers, and cheaply. So each distinct
//! address gets an [`UnwindRule`] once ([`rule_finder`]), and a sample only applies rules ([`walk`]).
//!
//! **Invariant.** A stack may be cut short, but no frame in it is a guess. A rule comes from the program's
//! tables, or else from its machine code, and the caller counts only if a call instruction precedes its return
//! address. The stack is never searched for likely callers. A walk that does not reach the root says so, and a
//! gap that is known or possible gets the unknown frame.
//!
//! **Example.** On x86-64, `main` has called `parse`, where the sample falls with the stack pointer at 0x1000:
//!
//! ```text
//! frame    its rule, from the call frame information (CFI)   step
//! parse    24 bytes, the return address at 16                pc = word at 0x1010, sp = 0x1018
//! main     16 bytes, the return address at 8                 pc = word at 0x1020, sp = 0x1028
//! _start   root                                              none: the stack is whole
//! ```
//!
//! If the copy had ended at 0x1020, the second step would fail. The kernel's own chain of frame pointers
//! would then take over if it passes through `main` or a caller, and otherwise the stack would be marked as truncated.
//!
//! gimli parses the CFI. We apply it ourselves, and not with framehop, which keeps too few registers for
//! some frames, cannot read the CFI of code with pointer authentication, and follows the frame pointer in
//! silence where it fails.

mod cfi;
mod code_reader;
mod rule;
mod rule_finder;
mod state;
#[cfg(test)]
mod tests;
mod walk;

pub(crate) use rule::{CfiSource, FrameInfo, UnwindRule};
pub(crate) use rule_finder::RuleFinder;
pub(crate) use state::{Piece, Registers, Stack};
pub(crate) use walk::{Visit, Walk};

use crate::event::FrameId;
use forkprof_binary::image::Row;

/// The space that gimli needs to work out a row of CFI.
pub(crate) type CfiContext = gimli::UnwindContext<usize>;

/// The code of one process at one moment. Addresses are those in its memory.
pub(crate) trait Code {
    /// For the instruction at `pc`, or the call that returns there. `None` if that is no code.
    fn frame_info(&mut self, pc: u64, is_return: bool) -> Option<FrameInfo>;
    /// For the call that returns to `word`, if there is one. It makes no frame, so any word may be tried.
    fn call_before(&mut self, word: u64) -> Option<FrameInfo>;
    /// The rule that the machine code gives in place of the CFI behind `info`, which is that of `pc`.
    fn rule_from_code(&mut self, pc: u64, is_return: bool, info: &FrameInfo) -> UnwindRule;
    /// How far above the stack pointer the frame pointer is in the frame at `info`, which is that of `pc`.
    fn frame_pointer_offset(&mut self, _pc: u64, _is_return: bool, _info: &FrameInfo) -> Option<u32> {
        None
    }
    /// The row of CFI behind `info`, which is that of `address`.
    fn cfi_row(&mut self, address: u64, info: &FrameInfo, source: CfiSource) -> Option<Row<'_>>;
    /// Whether `address` is in a PLT stub, so that a call to it may continue anywhere.
    fn is_stub(&self, address: u64) -> bool;
    /// Whether `address` is in the file of a runtime that generates code.
    fn is_in_runtime(&self, address: u64) -> bool;
    /// The frame that stands for code of which nothing is known.
    fn unknown_frame(&mut self) -> FrameId;
}
