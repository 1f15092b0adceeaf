//! Applies the rules to one sample, frame by frame.

use super::{CfiSource, Code, FrameInfo, Registers, Stack, UnwindRule, cfi};
use crate::arch::{self, CallSite, Doubt, FixedFrame, Pointers};
use crate::cursor::words;
use crate::event::FrameId;

/// More than the largest window can hold, so only a loop reaches it.
const MAX_FRAMES: usize = 8192;

/// The unwinding of one sample.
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
    /// A frame counts from a register that the quick steps did not keep.
    NeedsAllRegisters,
}

/// What must precede a return address that was not found by tables.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CallCheck {
    None,
    AnyCall,
    CallTo(u64),
}

/// The frame that the walk has reached.
struct Cursor {
    registers: Registers,
    /// Whether the program counter is a return address. If not, the thread was interrupted there.
    is_return: bool,
    check: CallCheck,
    /// If not, the stack pointer is only a lower bound.
    has_exact_sp: bool,
    /// Whether each step recovers all registers, which is slow.
    keeps_all_registers: bool,
    /// Where the first frame record points, if it lies below the copy of the stack.
    second_record: Option<u64>,
}

impl Cursor {
    /// Moves to `caller`, and tells whether that is progress. Only a leaf may have no stack of its own.
    fn advance(&mut self, caller: Option<Pointers>, check: CallCheck, has_exact_sp: bool) -> bool {
        let Some(caller) = caller.filter(|caller| self.is_below(caller.sp)) else { return false };
        self.registers.move_to(caller);
        (self.is_return, self.check, self.has_exact_sp) = (true, check, has_exact_sp);
        true
    }

    fn is_below(&self, sp: u64) -> bool {
        let own = self.registers.pointers().sp;
        own < sp || own == sp && !self.is_return
    }

    /// The rule that can be applied here. After a step by frame pointer on AArch64, a rule that counts from
    /// the stack pointer must first get that back from the place of this frame's own record.
    fn usable_rule(&mut self, info: &FrameInfo) -> Option<UnwindRule> {
        if self.has_exact_sp || !info.rule.needs_sp() {
            return Some(info.rule);
        }
        if !info.keeps_frame_pointer {
            return None;
        }
        let Some(offset) = info.rule.record_offset() else { return Some(UnwindRule::FramePointer) };
        let here = self.registers.pointers();
        let sp = here.fp.checked_add_signed(-offset).filter(|&sp| sp >= here.sp)?;
        self.registers.set(arch::SP, Some(sp));
        Some(info.rule)
    }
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

    fn walk(&mut self, sampled: &Registers, stack: &Stack<'_>, keeps_all_registers: bool) -> End {
        let mut cursor = Cursor {
            registers: *sampled,
            is_return: false,
            check: CallCheck::None,
            has_exact_sp: true,
            keeps_all_registers,
            second_record: None,
        };
        // The stack pointer of the last frame that was accepted.
        let mut last_sp = None;
        while self.frames.len() < MAX_FRAMES {
            let here = cursor.registers.pointers();
            let info = self.code.frame_info(here.pc, cursor.is_return);
            let Some(info) = info.filter(|info| self.passes(info, here.pc, cursor.check)) else {
                let Some(sp) = last_sp else {
                    self.frames.push(self.code.unknown_frame());
                    return End::Truncated;
                };
                // A zero return address is how a thread or a coroutine marks its start.
                let is_marked = here.pc == 0 && cursor.check == CallCheck::None && cursor.is_return;
                return if is_marked { End::Root } else { self.end_at(sp, stack) };
            };
            self.frames.push(info.frame);
            last_sp = Some(here.sp);
            let has_stepped = match cursor.usable_rule(&info) {
                Some(rule) => self.step(rule, &info, &mut cursor, stack),
                None => Ok(false),
            };
            match has_stepped {
                Ok(true) => {}
                Ok(false) => return self.finish(info, &cursor, sampled, stack),
                Err(end) => return end,
            }
        }
        End::Truncated
    }

    /// Moves the cursor to the caller, and tells whether it could. An error ends the walk.
    fn step(
        &mut self,
        rule: UnwindRule,
        info: &FrameInfo,
        cursor: &mut Cursor,
        stack: &Stack<'_>,
    ) -> Result<bool, End> {
        let here = cursor.registers.pointers();
        let read = |address| stack.read(address);
        Ok(match rule {
            UnwindRule::Cfi(frame, _) if !cursor.keeps_all_registers => {
                cursor.advance(frame.step(here, read), CallCheck::None, true)
            }
            UnwindRule::Cfi(_, source) | UnwindRule::CfiAllRegisters(source) => {
                self.step_with_all_registers(info, source, cursor, stack)?
            }
            UnwindRule::Root => return Err(End::Root),
            UnwindRule::Signal => {
                cursor.registers = Registers::from_signal_context(here.sp, stack).ok_or(End::Truncated)?;
                (cursor.is_return, cursor.check) = (false, CallCheck::None);
                true
            }
            UnwindRule::Go { frame_size, is_injected } => {
                let caller = arch::go_step(frame_size, is_injected, here, read);
                if here.fp.wrapping_add(8) == stack.address {
                    cursor.second_record = caller.map(|caller| caller.fp);
                }
                let has_stepped = cursor.advance(caller, CallCheck::None, true);
                cursor.is_return &= !is_injected;
                has_stepped
            }
            UnwindRule::Inferred { frame, entry } => {
                let start = |back: u32| here.pc.wrapping_sub(u64::from(back) + u64::from(cursor.is_return));
                let check = entry.map_or(CallCheck::AnyCall, |back| CallCheck::CallTo(start(back)));
                cursor.advance(frame.step(here, read), check, true)
            }
            UnwindRule::Clone if cursor.registers.get(arch::SYSCALL_RESULT) == Some(0) => {
                return Err(End::Root);
            }
            UnwindRule::Clone => cursor.advance(arch::AT_ENTRY.step(here, read), CallCheck::AnyCall, true),
            UnwindRule::FramePointer => self.step_by_frame_pointer(cursor, stack),
            UnwindRule::MaybeFramePointer(doubt) => {
                let caller = self.caller_without_record(doubt, !cursor.is_return, here, stack);
                cursor.advance(caller, CallCheck::AnyCall, true) || self.step_by_frame_pointer(cursor, stack)
            }
            UnwindRule::OtherStack { .. } if info.keeps_frame_pointer => {
                self.step_by_frame_pointer(cursor, stack)
            }
            UnwindRule::OtherStack { .. } if here.fp == 0 => return Err(End::Root),
            // Its frame pointer is its caller's, and only the chain can mark the gap.
            UnwindRule::OtherStack { .. } | UnwindRule::Unknown => false,
        })
    }

    fn step_with_all_registers(
        &mut self,
        info: &FrameInfo,
        source: CfiSource,
        cursor: &mut Cursor,
        stack: &Stack<'_>,
    ) -> Result<bool, End> {
        let address = cursor.registers.pointers().pc.wrapping_sub(cursor.is_return.into());
        let row = self.code.cfi_row(address, info, source);
        match row.and_then(|row| cfi::step(&row, &cursor.registers, stack)) {
            Some(caller) if cursor.is_below(caller.pointers().sp) => {
                cursor.registers = caller;
                (cursor.is_return, cursor.check, cursor.has_exact_sp) = (true, CallCheck::None, true);
                Ok(true)
            }
            None if cursor.is_return && !cursor.keeps_all_registers => Err(End::NeedsAllRegisters),
            _ => Ok(false),
        }
    }

    fn step_by_frame_pointer(&mut self, cursor: &mut Cursor, stack: &Stack<'_>) -> bool {
        let here = cursor.registers.pointers();
        let by_record = arch::FRAME_RECORD.step(here, |address| stack.read(address));
        // Once a function has made a call, the link register points into that function. So while it points
        // into code that has CFI, it holds our return address, and a record that differs is not yet ours.
        let link = here.link.map(|link| link & arch::ADDRESS_MASK).filter(|&link| {
            by_record.is_some_and(|caller| caller.pc & arch::ADDRESS_MASK != link)
                && self.code.call_before(link).is_some_and(|info| matches!(info.rule, UnwindRule::Cfi(..)))
        });
        match link {
            Some(pc) => cursor.advance(Some(Pointers { pc, link: None, ..here }), CallCheck::AnyCall, false),
            None => cursor.advance(by_record, CallCheck::AnyCall, arch::RECORD_ENDS_FRAME),
        }
    }

    /// The caller, if its return address lies where it would in a frame that has set up no frame pointer.
    fn caller_without_record(
        &mut self,
        doubt: Doubt,
        is_leaf: bool,
        here: Pointers,
        stack: &Stack<'_>,
    ) -> Option<Pointers> {
        let frames = arch::doubted_frames(doubt, is_leaf, here, stack.read(here.sp)?).into_iter().flatten();
        let step = |frame: FixedFrame| frame.step(here, |address| stack.read(address));
        frames.filter_map(step).find(|caller| match self.code.call_before(caller.pc) {
            // Only the interpreter calls a trampoline, and it does so through a pointer.
            Some(call) if doubt == Doubt::Trampoline && !is_leaf => {
                call.reached_by == CallSite::Indirect && self.code.is_in_runtime(caller.pc)
            }
            call => call.is_some(),
        })
    }

    fn passes(&self, info: &FrameInfo, pc: u64, check: CallCheck) -> bool {
        match (check, info.reached_by) {
            (CallCheck::None, _) => true,
            (_, CallSite::NotACall) => false,
            // A program's start may reach its first lasting frame by jumps.
            _ if info.rule == UnwindRule::Root => true,
            (CallCheck::CallTo(callee), CallSite::Direct(distance)) => {
                let target = pc.wrapping_add_signed(distance.into());
                target == callee || self.code.is_stub(target)
            }
            _ => true,
        }
    }

    /// Ends a walk that could not step from the frame at `info`, with the kernel's chain if that goes on from there.
    fn finish(&mut self, info: FrameInfo, cursor: &Cursor, sampled: &Registers, stack: &Stack<'_>) -> End {
        let here = cursor.registers.pointers();
        if info.keeps_frame_pointer || matches!(info.rule, UnwindRule::OtherStack { .. }) {
            let next = |&record: &u64| match stack.read(record) {
                None if record.wrapping_add(8) == stack.address => cursor.second_record,
                next => next.filter(|&next| next != record),
            };
            let mut records = std::iter::successors(sampled.get(arch::FP), next).take(MAX_FRAMES);
            // The chain starts with the leaf, and then has the return address of each record.
            if let Some(index) = records.position(|record| record == here.fp)
                && self.chain.len() > 8 * (index + 1)
            {
                return self.continue_chain(info, index + 1);
            }
        }
        match info.rule {
            UnwindRule::OtherStack { may_be_root: true } => End::Root,
            UnwindRule::OtherStack { .. } if info.keeps_frame_pointer => End::Truncated,
            rule if rule.has_caller() || rule == UnwindRule::Signal => End::Truncated,
            _ => self.end_at(here.sp, stack),
        }
    }

    /// Goes on from the frame at `info` with the chain's entries from `position` on.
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
        if info.rule == (UnwindRule::OtherStack { may_be_root: true }) { End::Root } else { End::Truncated }
    }

    /// Judges a frame with no rule: it is the root if the next call on the stack is a root's, or there is none.
    fn end_at(&mut self, sp: u64, stack: &Stack<'_>) -> End {
        let Some(rest) = stack.bytes_from(sp).filter(|rest| !rest.is_empty()) else { return End::Truncated };
        let next_call = words(rest).find_map(|word| self.code.call_before(word & arch::ADDRESS_MASK));
        let is_root = next_call.map_or(stack.is_complete, |call| call.rule == UnwindRule::Root);
        if is_root { End::Root } else { End::Truncated }
    }
}
