//! Walks a sampled stack from its leaf to its root, choosing the method frame by frame.

mod dwarf;
mod rule;
mod rule_finder;
mod state;
mod tables;

pub(crate) use rule::{CfiSource, FrameInfo, UnwindRule};
pub(crate) use rule_finder::{RuleFinder, Workspace};
pub(crate) use state::{Registers, Stack};

use crate::arch::{self, CallSite, Doubt, Pointers};
use crate::cursor::words;
use crate::event::FrameId;
use forkprof_binary::image::CallFrameInfo;

/// More than the largest window can hold, so only a loop reaches it.
const MAX_FRAMES: usize = 8192;

/// The code of one process at one moment.
pub(crate) trait Code {
    /// The instruction at `pc`, or the call that returns there. `None` if that is no code.
    fn frame_info(&mut self, pc: u64, is_return: bool) -> Option<FrameInfo>;
    /// The tables behind the frame that was asked for last.
    fn tables(&mut self) -> Option<(Tables<'_>, &mut Workspace)>;
    /// Whether `word` looks like a return address, and if so whether into a function with no caller.
    fn returns_to_root(&mut self, word: u64) -> Option<bool>;
    /// Whether `word` is the return address of an interpreter's call through a pointer.
    fn returns_to_runtime(&mut self, word: u64) -> bool;
    /// The frame that stands for code of which nothing is known.
    fn unknown_frame(&mut self) -> FrameId;
}

pub(crate) enum Tables<'a> {
    Native(&'a RuleFinder),
    Jit(&'a CallFrameInfo),
}

pub(crate) struct Walk<'a, C> {
    pub code: &'a mut C,
    /// The user part of the kernel's chain of frame pointers, leaf first.
    pub chain: &'a [u8],
    /// Receives the frames, leaf first.
    pub frames: &'a mut Vec<FrameId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Root,
    Truncated,
    /// A frame hangs on a register that the quick steps did not keep.
    NeedsAllRegisters,
}

/// What a frame must show, where its callee had no certain rule.
#[derive(Clone, Copy)]
enum CallCheck {
    None,
    AnyCall,
    CallTo(u64),
}

impl<C: Code> Walk<'_, C> {
    /// Unwinds from a copy of the stack, and tells whether the root was reached.
    pub fn unwind(&mut self, registers: &Registers, stack: &Stack<'_>) -> bool {
        let kept = self.frames.len();
        let mut end = self.walk(registers, stack, false);
        if end == End::NeedsAllRegisters {
            self.frames.truncate(kept);
            end = self.walk(registers, stack, true);
        }
        end == End::Root
    }

    /// Takes the kernel's chain alone, and tells whether the root was reached.
    pub fn follow_chain(&mut self) -> bool {
        let Some(leaf) = words(self.chain).next() else { return false };
        let info = self.code.frame_info(leaf, false);
        let frame = info.map_or_else(|| self.code.unknown_frame(), |info| info.frame);
        self.frames.push(frame);
        info.is_some_and(|info| info.rule == UnwindRule::Root || self.continue_chain(info, 1) == End::Root)
    }

    fn walk(&mut self, sampled: &Registers, stack: &Stack<'_>, keep_all: bool) -> End {
        let (mut registers, mut is_return, mut check) = (*sampled, false, CallCheck::None);
        // The stack pointer of the last frame that was accepted.
        let mut last_sp = None;
        while self.frames.len() < MAX_FRAMES {
            let here = registers.pointers();
            let info =
                self.code.frame_info(here.pc, is_return).filter(|info| self.passes(info, here.pc, check));
            let Some(info) = info else {
                let Some(sp) = last_sp else {
                    self.frames.push(self.code.unknown_frame());
                    return End::Truncated;
                };
                // A zero return address is how a thread or a coroutine marks its start.
                let is_marked = here.pc == 0 && matches!(check, CallCheck::None) && is_return;
                return if is_marked { End::Root } else { self.end_at(sp, stack) };
            };
            self.frames.push(info.frame);
            last_sp = Some(here.sp);
            let was_return = std::mem::replace(&mut is_return, true);
            check = CallCheck::None;
            let caller = match info.rule {
                UnwindRule::Root => return End::Root,
                UnwindRule::Clone if registers.get(arch::SYSCALL_RESULT) == Some(0) => return End::Root,
                UnwindRule::OtherStack if here.fp == 0 => return End::Root,
                UnwindRule::Unknown => None,
                // Its frame pointer is its caller's, and only the chain can mark the gap.
                UnwindRule::OtherStack if !info.keeps_frame_pointer => None,
                UnwindRule::Signal => {
                    let Some(interrupted) = Registers::from_signal_context(here.sp, stack) else { break };
                    (registers, is_return) = (interrupted, false);
                    continue;
                }
                UnwindRule::Cfi(source) | UnwindRule::CfiAllRegisters(source) => {
                    let is_quick = !keep_all && info.rule == UnwindRule::Cfi(source);
                    let quick = is_quick
                        .then(|| self.step_with_framehop(&info, source, was_return, here, stack))
                        .flatten();
                    if quick.is_none() {
                        match self.step_with_all_registers(&info, source, &registers, stack) {
                            Some(caller) if makes_progress(here, caller.pointers(), was_return) => {
                                registers = caller;
                                continue;
                            }
                            None if was_return && !keep_all && !is_quick => return End::NeedsAllRegisters,
                            _ => {}
                        }
                    }
                    quick
                }
                UnwindRule::Fixed { frame, resumes } => {
                    is_return = !resumes;
                    stack.step_by_size(frame, here)
                }
                UnwindRule::Inferred { frame, entry } => {
                    let start = |back: u32| here.pc.wrapping_sub(u64::from(back) + u64::from(was_return));
                    check = entry.map_or(CallCheck::AnyCall, |back| CallCheck::CallTo(start(back)));
                    stack.step_by_size(frame, here)
                }
                UnwindRule::Clone => {
                    check = CallCheck::AnyCall;
                    stack.step_by_size(arch::AT_ENTRY, here)
                }
                UnwindRule::FramePointer | UnwindRule::OtherStack => {
                    check = CallCheck::AnyCall;
                    stack.step_by_frame_pointer(here)
                }
                UnwindRule::MaybeFramePointer(doubt) => {
                    check = CallCheck::AnyCall;
                    self.step_without_frame_pointer(doubt, !was_return, here, stack)
                        .or_else(|| stack.step_by_frame_pointer(here))
                }
            };
            match caller.filter(|&caller| makes_progress(here, caller, was_return)) {
                Some(caller) => registers.move_to(caller),
                None => {
                    let is_on_chain = info.keeps_frame_pointer || info.rule == UnwindRule::OtherStack;
                    return match is_on_chain.then(|| chain_position(sampled, stack, here.fp)).flatten() {
                        Some(position) if self.chain.len() > 8 * position => {
                            self.continue_chain(info, position)
                        }
                        _ if info.rule.has_caller() => End::Truncated,
                        _ => self.end_at(here.sp, stack),
                    };
                }
            }
        }
        End::Truncated
    }

    fn step_with_framehop(
        &mut self,
        info: &FrameInfo,
        source: CfiSource,
        is_return: bool,
        here: Pointers,
        stack: &Stack<'_>,
    ) -> Option<Pointers> {
        let (Tables::Native(finder), workspace) = self.code.tables()? else { return None };
        let (_, table) = finder.table(source)?;
        table.step(info.address, is_return, here, &mut workspace.caches, |address| stack.read(address))
    }

    fn step_with_all_registers(
        &mut self,
        info: &FrameInfo,
        source: CfiSource,
        registers: &Registers,
        stack: &Stack<'_>,
    ) -> Option<Registers> {
        let (tables, workspace) = self.code.tables()?;
        let cfi = match tables {
            Tables::Native(finder) => finder.table(source)?.0,
            Tables::Jit(cfi) => cfi,
        };
        dwarf::step_on_stack(&cfi.row_at(info.address, &mut workspace.context)?, registers, stack)
    }

    fn step_without_frame_pointer(
        &mut self,
        doubt: Doubt,
        is_leaf: bool,
        here: Pointers,
        stack: &Stack<'_>,
    ) -> Option<Pointers> {
        let frames = arch::doubted_frames(doubt, is_leaf, here, stack.read(here.sp)?).into_iter().flatten();
        frames.filter_map(|frame| stack.step_by_size(frame, here)).find(|caller| {
            match doubt == Doubt::Trampoline && !is_leaf {
                true => self.code.returns_to_runtime(caller.pc),
                false => self.code.returns_to_root(caller.pc).is_some(),
            }
        })
    }

    fn passes(&mut self, info: &FrameInfo, pc: u64, check: CallCheck) -> bool {
        match (check, info.reached_by) {
            (CallCheck::None, _) => true,
            (_, CallSite::NotACall) => false,
            // A program's start may reach its first lasting frame by jumps.
            _ if info.rule == UnwindRule::Root => true,
            (CallCheck::CallTo(callee), CallSite::Direct(distance)) => {
                let target = info.address.wrapping_add_signed(i64::from(distance) + 1);
                pc.wrapping_add_signed(distance.into()) == callee
                    || matches!(self.code.tables(), Some((Tables::Native(finder), _)) if finder.is_stub(target))
            }
            _ => true,
        }
    }

    /// Goes on from the frame at `site` with the chain's entries from `position` on.
    fn continue_chain(&mut self, mut info: FrameInfo, position: usize) -> End {
        for pc in words(self.chain).skip(position) {
            let caller = self.code.frame_info(pc & arch::ADDRESS_MASK, true);
            let Some(caller) = caller.filter(|caller| caller.reached_by != CallSite::NotACall) else { break };
            if !info.keeps_frame_pointer {
                // The chain has passed over at least the caller of this frame.
                self.frames.push(self.code.unknown_frame());
            }
            self.frames.push(caller.frame);
            if caller.rule == UnwindRule::Root {
                return End::Root;
            }
            info = caller;
        }
        End::Truncated
    }

    /// Judges a frame with no rule: it is the root if the next call on the stack is a root's, or there is none.
    fn end_at(&mut self, sp: u64, stack: &Stack<'_>) -> End {
        let Some(rest) = stack.bytes_from(sp).filter(|rest| !rest.is_empty()) else { return End::Truncated };
        let next_call = words(rest).find_map(|word| self.code.returns_to_root(word));
        if next_call.unwrap_or(stack.is_complete) { End::Root } else { End::Truncated }
    }
}

/// Only a leaf may have no stack of its own.
fn makes_progress(from: Pointers, to: Pointers, from_is_return: bool) -> bool {
    to.sp > from.sp || to.sp == from.sp && !from_is_return
}

/// Where the kernel's chain has the return address of the frame record at `fp`, if it passed through it.
fn chain_position(sampled: &Registers, stack: &Stack<'_>, fp: u64) -> Option<usize> {
    let records =
        std::iter::successors(sampled.get(arch::FP), |&at| stack.read(at).filter(|&next| next != at));
    records.take(MAX_FRAMES).position(|record| record == fp).map(|index| index + 1)
}
