//! Applies the rules to one sample, frame by frame.
//!
//! Where a frame's rule gives no caller, the walk tries the machine code in place of the CFI, then the frame
//! pointer, and then the kernel's chain. It reports a root only on evidence, never because it found nothing.

use super::{CfiSource, Code, FrameInfo, Registers, Stack, UnwindRule, cfi};
use crate::arch::{self, CallSite, Doubt, FixedFrame, Pointers};
use crate::cursor::words;
use crate::event::FrameId;

/// The smallest frames fill 1 MiB with this many.
const MAX_FRAMES: usize = 65_536;
/// Both ABIs align the stack pointer to this at a call.
const STACK_ALIGNMENT: u64 = 16;

/// The unwinding of one sample.
pub(crate) struct Walk<'a, C> {
    pub code: &'a mut C,
    /// The user part of the kernel's chain of frame pointers, leaf first.
    pub chain: &'a [u8],
    /// Receives the frames, leaf first.
    pub frames: &'a mut Vec<FrameId>,
    /// Receives one for each of those frames but the gaps.
    pub visits: &'a mut Vec<Visit>,
}

/// Where the walk found a frame.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Visit {
    /// Among the frames.
    pub index: usize,
    /// In the instruction that was running, or in the call.
    pub address: u64,
    /// Both are unknown for a frame from the kernel's chain.
    pub sp: Option<u64>,
    pub fp: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Root,
    Truncated,
    /// A frame counts from a register that the quick steps did not keep.
    NeedsAllRegisters,
}

/// What must precede a return address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CallCheck {
    None,
    AnyCall,
    CallTo(u64),
}

/// The frame that the walk has reached.
#[derive(Clone, Copy)]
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
            self.visits.clear();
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
        let Some(mut info) = self.code.frame_info(sampled.pointers().pc, false) else {
            self.frames.push(self.code.unknown_frame());
            return End::Truncated;
        };
        while self.frames.len() < MAX_FRAMES {
            if sampled.get(arch::FP).is_none() {
                self.recover_frame_pointer(&info, &mut cursor);
            }
            let Pointers { pc, sp, fp, .. } = cursor.registers.pointers();
            let (address, sp) = (pc.wrapping_sub(cursor.is_return.into()), cursor.has_exact_sp.then_some(sp));
            self.visits.push(Visit { index: self.frames.len(), address, sp, fp: Some(fp) });
            self.frames.push(info.frame);
            info = match self.caller(&info, &mut cursor, sampled, stack) {
                Ok(caller) => caller,
                Err(end) => return end,
            };
        }
        End::Truncated
    }

    /// A look at a blocked thread has no frame pointer. Until a frame has saved it, the first function that keeps
    /// one must tell by its code. The step from there still has to reach a call.
    fn recover_frame_pointer(&mut self, info: &FrameInfo, cursor: &mut Cursor) {
        let Pointers { pc, sp, fp, .. } = cursor.registers.pointers();
        if fp == 0 && info.keeps_frame_pointer && cursor.has_exact_sp {
            let offset = self.code.frame_pointer_offset(pc, cursor.is_return, info);
            cursor.registers.set(arch::FP, offset.and_then(|offset| sp.checked_add(offset.into())));
        }
    }

    /// Moves the cursor from the frame at `info` to the next, by any means. An error ends the walk.
    fn caller(
        &mut self,
        info: &FrameInfo,
        cursor: &mut Cursor,
        sampled: &Registers,
        stack: &Stack<'_>,
    ) -> Result<FrameInfo, End> {
        let from = *cursor;
        let has_stepped = self.try_rule(info, cursor, stack)?;
        // In a deep recursion, frame after frame returns to the same place.
        let is_same = from.is_return && cursor.registers.get(arch::PC) == from.registers.get(arch::PC);
        if has_stepped && is_same && info.rule.is_cfi() {
            return Ok(*info);
        }
        if has_stepped && let Some(caller) = self.confirm(cursor) {
            return Ok(caller);
        }
        let rejected = std::mem::replace(cursor, from).registers.pointers();
        if has_stepped && rejected.pc == 0 && matches!(info.rule, UnwindRule::Go { .. }) {
            return Err(End::Root);
        }
        if has_stepped && info.rule.is_cfi() {
            // Hand-written CFI is often wrong for a part of the code that it covers.
            let rule = self.code.rule_from_code(from.registers.pointers().pc, from.is_return, info);
            if self.try_rule(&FrameInfo { rule, ..*info }, cursor, stack)? {
                if let Some(caller) = self.confirm(cursor) {
                    return Ok(caller);
                }
                let by_code = cursor.registers.pointers();
                let agrees = by_code.sp == rejected.sp || !cursor.has_exact_sp;
                if agrees && by_code.pc == 0 && self.marks_start(rejected, stack) {
                    return Err(End::Root);
                }
            }
            *cursor = from;
        }
        if let Some(caller) = self.resume_at_record(info, cursor, sampled, stack) {
            return Ok(caller);
        }
        Err(self.finish(*info, &from, sampled, stack, has_stepped))
    }

    fn try_rule(&mut self, info: &FrameInfo, cursor: &mut Cursor, stack: &Stack<'_>) -> Result<bool, End> {
        match cursor.usable_rule(info) {
            Some(rule) => self.step(rule, info, cursor, stack),
            None => Ok(false),
        }
    }

    /// The frame at which a step has arrived, if it can be the caller.
    fn confirm(&mut self, cursor: &Cursor) -> Option<FrameInfo> {
        let Pointers { pc, sp, .. } = cursor.registers.pointers();
        let info = self.code.frame_info(pc, cursor.is_return)?;
        let passes = match (cursor.check, info.reached_by) {
            (CallCheck::None, _) => true,
            (_, CallSite::NotACall) => false,
            (_, CallSite::Planted) => sp.is_multiple_of(STACK_ALIGNMENT),
            // A program's start may reach its first lasting frame by jumps.
            _ if info.rule == UnwindRule::Root => true,
            (CallCheck::CallTo(callee), CallSite::Direct(distance)) => {
                let target = pc.wrapping_add_signed(distance.into());
                target == callee || self.code.is_stub(target)
            }
            _ => true,
        };
        passes.then_some(info)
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
                cursor.advance(frame.step(here, read), CallCheck::AnyCall, true)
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
            UnwindRule::Realigned(frame) => {
                let registers = cursor.registers;
                if registers.get(frame.return_address.anchor.register).is_none()
                    && !cursor.keeps_all_registers
                {
                    return Err(End::NeedsAllRegisters);
                }
                cursor.advance(frame.step(|register| registers.get(register), read), CallCheck::AnyCall, true)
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
                (cursor.is_return, cursor.check, cursor.has_exact_sp) = (true, CallCheck::AnyCall, true);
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

    /// Moves on from a frame whose rule has failed, to the return address of the record at the frame pointer.
    /// That record may belong to a caller, so a gap is marked unless there is no room for one.
    fn resume_at_record(
        &mut self,
        info: &FrameInfo,
        cursor: &mut Cursor,
        sampled: &Registers,
        stack: &Stack<'_>,
    ) -> Option<FrameInfo> {
        if matches!(info.rule, UnwindRule::OtherStack { .. } | UnwindRule::Signal) {
            return None;
        }
        let (here, is_return) = (cursor.registers.pointers(), cursor.is_return);
        let by_record = arch::FRAME_RECORD.step(here, |address| stack.read(address))?;
        let mut next = *cursor;
        if !self.is_record(cursor, sampled, stack)
            || !next.advance(Some(by_record), CallCheck::AnyCall, arch::RECORD_ENDS_FRAME)
        {
            return None;
        }
        let caller = self.confirm(&next)?;
        // The return address of any caller that is passed over lies below the record, or in the link register.
        let below = stack.bytes_from(here.sp).and_then(|rest| rest.get(..(here.fp - here.sp) as usize));
        let may_be_in_link = arch::LINK.is_some() && !is_return;
        if may_be_in_link || below.is_none_or(|below| self.first_call(below).is_some()) {
            self.frames.push(self.code.unknown_frame());
        }
        *cursor = next;
        Some(caller)
    }

    /// Whether the frame pointer, which may be an ordinary register here, leads to two frame records in a row.
    fn is_record(&mut self, cursor: &Cursor, sampled: &Registers, stack: &Stack<'_>) -> bool {
        let here = cursor.registers.pointers();
        let step = |from| arch::FRAME_RECORD.step(from, |address| stack.read(address));
        let in_copy = step(here).and_then(|first| Some([first.pc, step(first)?.pc]));
        let in_chain = || {
            let mut rest = words(self.chain).skip(self.place_in_chain(cursor, sampled, stack)?);
            Some([rest.next()?, rest.next()?]).filter(|_| here.fp >= here.sp)
        };
        let returns = in_copy.or_else(in_chain);
        returns
            .is_some_and(|pcs| pcs.iter().all(|pc| self.code.call_before(pc & arch::ADDRESS_MASK).is_some()))
    }

    /// Which of the chain's entries comes from the record at the cursor's frame pointer.
    fn place_in_chain(&self, cursor: &Cursor, sampled: &Registers, stack: &Stack<'_>) -> Option<usize> {
        let next = |&record: &u64| match stack.read(record) {
            None if record.wrapping_add(8) == stack.address => cursor.second_record,
            next => next.filter(|&next| next != record),
        };
        // The chain starts with the leaf, and then has the return address of each record.
        let mut records = std::iter::successors(sampled.get(arch::FP), next).zip(1..self.chain.len() / 8);
        records.find(|&(record, _)| record == cursor.registers.pointers().fp).map(|(_, place)| place)
    }

    /// Ends a walk at the frame at `info`, with the kernel's chain if that goes on from there. `was_refuted` says
    /// that its rule led somewhere, but not to a caller.
    fn finish(
        &mut self,
        info: FrameInfo,
        cursor: &Cursor,
        sampled: &Registers,
        stack: &Stack<'_>,
        was_refuted: bool,
    ) -> End {
        let trusts_chain = match info.rule {
            UnwindRule::Signal => false,
            UnwindRule::OtherStack { .. } => true,
            _ => info.keeps_frame_pointer && !was_refuted || self.is_record(cursor, sampled, stack),
        };
        if trusts_chain && let Some(place) = self.place_in_chain(cursor, sampled, stack) {
            return self.continue_chain(info, place);
        }
        match info.rule {
            UnwindRule::OtherStack { may_be_root: true } => End::Root,
            UnwindRule::OtherStack { .. } if info.keeps_frame_pointer => End::Truncated,
            UnwindRule::Signal => End::Truncated,
            rule if rule.has_caller() && !was_refuted => End::Truncated,
            _ => self.end_at(cursor.registers.pointers().sp, stack),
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
            let address = (pc & arch::ADDRESS_MASK).wrapping_sub(1);
            self.visits.push(Visit { index: self.frames.len(), address, sp: None, fp: None });
            self.frames.push(caller.frame);
            if caller.rule == UnwindRule::Root {
                return End::Root;
            }
            info = caller;
        }
        if info.rule == (UnwindRule::OtherStack { may_be_root: true }) { End::Root } else { End::Truncated }
    }

    /// Judges a frame whose caller was not found. It is the root if the next call on the stack is a root's, or if
    /// there is none up to the program's arguments. The end of the copy proves nothing, since the kernel also
    /// stops at a page that has not been touched.
    fn end_at(&mut self, sp: u64, stack: &Stack<'_>) -> End {
        let rest = stack.bytes_from(sp).unwrap_or_default();
        let is_root = match self.first_call(rest) {
            Some(call) => call.rule == UnwindRule::Root,
            None => holds_auxiliary_vector(rest),
        };
        if is_root { End::Root } else { End::Truncated }
    }

    /// Whether a step to `caller` has met the zero return address with which a thread or a fiber may start.
    fn marks_start(&mut self, caller: Pointers, stack: &Stack<'_>) -> bool {
        let rest = stack.bytes_from(caller.sp).unwrap_or_default();
        caller.pc == 0
            && caller.sp.is_multiple_of(STACK_ALIGNMENT)
            && self.first_call(rest).is_none_or(|call| call.rule == UnwindRule::Root)
    }

    /// The first of these words that is a return address, whether live or stale.
    fn first_call(&mut self, bytes: &[u8]) -> Option<FrameInfo> {
        words(bytes).find_map(|word| self.code.call_before(word & arch::ADDRESS_MASK))
    }
}

/// Whether these words hold the entries that the kernel puts above a program's first frame.
fn holds_auxiliary_vector(bytes: &[u8]) -> bool {
    let from = |index| words(bytes).skip(index);
    from(0).zip(from(1)).zip(from(2)).any(|((key, size), next_key)| {
        key == libc::AT_PAGESZ && size >= 4096 && size.is_power_of_two() && next_key == libc::AT_CLKTCK
    })
}
