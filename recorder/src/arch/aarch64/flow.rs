//! Works out a frame from the machine code, where there is no CFI: in the vDSO, for one.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::instruction::{FP, Instruction, LINK, StackAccess, decode, words};
use crate::arch::{Base, Fetched, FixedFrame, FrameShape};

const MAX_INSTRUCTIONS: usize = 4000;

/// What the frame pointer or the link register holds, in terms of the state at the start of a path.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Value {
    #[default]
    Unchanged,
    /// The word that lay at this offset.
    Slot(i64),
    /// The address at this offset.
    Address(i64),
    Lost,
}

#[derive(Clone, Copy, Default)]
struct Tracked {
    value: Value,
    /// The offset at which the path has first stored the register, and what it held then.
    stored: Option<(i64, Value)>,
}

/// One way through the code. Offsets count from the `base` register's value at its start.
#[derive(Clone, Copy)]
struct Path {
    position: u64,
    base: Base,
    sp: Option<i64>,
    fp: Tracked,
    link: Tracked,
}

impl Path {
    fn new(position: u64) -> Self {
        Self { position, base: Base::Sp, sp: Some(0), fp: Tracked::default(), link: Tracked::default() }
    }

    fn apply(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::MoveSp(distance) => self.sp = self.sp.map(|sp| sp + distance),
            Instruction::LoseSp => self.sp = None,
            Instruction::SetFp(distance) => {
                self.fp.value = self.sp.map_or(Value::Lost, |sp| Value::Address(sp + distance));
            }
            Instruction::RestoreSp(distance) => match self.fp.value {
                Value::Address(record) => self.sp = Some(record + distance),
                Value::Unchanged => (self.base, self.sp) = (Base::Fp, Some(distance)),
                Value::Slot(_) | Value::Lost => self.sp = None,
            },
            Instruction::Access(access) => self.access(access),
            Instruction::Call(_) | Instruction::IndirectCall => self.link.value = Value::Lost,
            _ => {}
        }
    }

    fn access(&mut self, StackAccess { is_load, registers, offset, moves_sp }: StackAccess) {
        for (register, offset) in registers.into_iter().zip([offset, offset + 8]) {
            let tracked = match register {
                Some(FP) => &mut self.fp,
                Some(LINK) => &mut self.link,
                _ => continue,
            };
            match (is_load, self.sp.map(|sp| sp + offset), tracked.stored) {
                (true, Some(slot), Some((stored_at, value))) if slot == stored_at => tracked.value = value,
                (true, slot, _) => tracked.value = slot.map_or(Value::Lost, Value::Slot),
                (false, Some(slot), None) => tracked.stored = Some((slot, tracked.value)),
                (false, ..) => {}
            }
        }
        self.sp = self.sp.map(|sp| sp + moves_sp);
    }

    /// The frame at the path's start, given that it now returns. `None` for a path that ran on into the next
    /// function, after a call that never returns.
    fn frame(&self) -> Option<FixedFrame> {
        let size = u32::try_from(self.sp?).ok()?;
        let slot = |register: Tracked| match register.value {
            Value::Unchanged => Some(None),
            Value::Slot(offset) => u32::try_from(offset).ok().filter(|&offset| offset < size).map(Some),
            Value::Address(_) | Value::Lost => None,
        };
        Some(FixedFrame {
            base: self.base,
            size,
            return_address: slot(self.link)?,
            frame_pointer: slot(self.fp)?,
        })
    }
}

/// Follows the code from `position` to a return, by the way with the fewest calls.
pub fn read_epilogue(
    mut fetch: impl FnMut(u64) -> Fetched,
    position: u64,
    is_return: bool,
) -> Option<FrameShape> {
    let mut start = Path::new(position);
    if is_return {
        start.link.value = Value::Lost;
    }
    let mut paths = VecDeque::from([start]);
    let (mut seen, mut by_tail_call) = (FxHashSet::default(), None);
    while let Some(mut path) = paths.pop_front().filter(|_| seen.len() < MAX_INSTRUCTIONS) {
        let Some([a, b, c, d, ..]) = fetch(path.position).filter(|_| seen.insert(path.position)) else {
            continue;
        };
        let instruction = decode(u32::from_le_bytes([a, b, c, d]));
        path.apply(instruction);
        let after = |distance: i64| Path { position: path.position.wrapping_add_signed(distance), ..path };
        match instruction {
            Instruction::Return if path.frame().is_some() => return path.frame().map(FrameShape::Fixed),
            Instruction::Return | Instruction::DeadEnd => {}
            Instruction::Call(_) | Instruction::IndirectCall => paths.push_back(after(4)),
            Instruction::Jump(distance) if fetch(after(distance).position).is_none() => {
                by_tail_call = by_tail_call.or(path.frame());
            }
            Instruction::Jump(distance) => paths.push_front(after(distance)),
            Instruction::ConditionalJump(distance) => {
                paths.push_front(after(4));
                paths.push_front(after(distance));
            }
            _ => paths.push_front(after(4)),
        }
    }
    by_tail_call.map(FrameShape::Fixed)
}

/// Adds up what `executed` takes of the stack. It is a function's code up to the program counter.
pub fn read_prologue(executed: &[u8]) -> FrameShape {
    let mut path = Path::new(0);
    let mut has_branched = false;
    for instruction in words(executed).map(decode) {
        match instruction {
            // An epilogue, or the end of a block: what follows is reached from elsewhere.
            Instruction::Access(StackAccess { moves_sp: 1.., .. })
            | Instruction::MoveSp(1..)
            | Instruction::Jump(_)
            | Instruction::Return
            | Instruction::DeadEnd => break,
            Instruction::ConditionalJump(_) => has_branched = true,
            Instruction::SetFp(_) if has_branched => return FrameShape::MayKeepFramePointer,
            _ => path.apply(instruction),
        }
    }
    let frame = || {
        let sp = path.sp?;
        let slot = |register: Tracked| match register.stored {
            Some((slot, Value::Unchanged)) => u32::try_from(slot - sp).ok().map(Some),
            _ => (register.value == Value::Unchanged).then_some(None),
        };
        let (size, return_address) = (u32::try_from(-sp).ok()?, slot(path.link)?);
        Some(FixedFrame { base: Base::Sp, size, return_address, frame_pointer: slot(path.fp)? })
    };
    match (path.fp.value, frame()) {
        (Value::Address(_), _) => FrameShape::KeepsFramePointer,
        _ if sets_frame_pointer(executed) => FrameShape::MayKeepFramePointer,
        (_, frame) => frame.map_or(FrameShape::Unclear, FrameShape::Fixed),
    }
}

/// Whether `code` sets up a frame pointer anywhere.
pub fn sets_frame_pointer(code: &[u8]) -> bool {
    words(code).any(|word| matches!(decode(word), Instruction::SetFp(_)))
}

/// Where in `before` a function starts that runs straight on to its end, as one that never returns may.
pub fn straight_start(before: &[u8]) -> Option<usize> {
    let block = words(before).rev().take_while(|&word| {
        !matches!(decode(word), Instruction::Jump(_) | Instruction::Return | Instruction::DeadEnd)
    });
    let mut block = block.enumerate().map(|(index, word)| (before.len() - 4 * (index + 1), decode(word)));
    block.find_map(|(start, instruction)| match instruction {
        Instruction::Access(StackAccess { moves_sp: ..0, .. }) => Some(start),
        _ => None,
    })
}

/// Whether `code` runs straight into a call that is not expected to return: a trap follows it, or nothing does.
pub fn ends_fiber(code: &[u8], is_whole_function: bool) -> bool {
    // glibc's `__startcontext` makes no call: it jumps to `setcontext` or `exit`, by the context in x19.
    const CONTEXT_TO_ARGUMENT: u32 = 0xaa13_03e0; // mov x0, x19
    if is_whole_function && words(code).take(2).any(|word| word == CONTEXT_TO_ARGUMENT) && code.len() <= 24 {
        return matches!(words(code).next_back().map(decode), Some(Instruction::Jump(_)));
    }
    let mut follows_call = false;
    for word in words(code) {
        follows_call = match decode(word) {
            // A branch to a register is no trap.
            Instruction::DeadEnd => return follows_call && word >> 24 & 0xfe != 0xd6,
            Instruction::Return | Instruction::Jump(_) | Instruction::ConditionalJump(_) => return false,
            instruction => matches!(instruction, Instruction::Call(_) | Instruction::IndirectCall),
        };
    }
    follows_call && is_whole_function
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::arch::fetch_from;

    fn read_epilogue(code: &[u8], position: usize, is_return: bool) -> Option<FrameShape> {
        super::read_epilogue(fetch_from(code), position as u64, is_return)
    }

    const PUSH_RECORD: u32 = 0xa9be_7bfd; // stp x29, x30, [sp, #-32]!
    const LINK_RECORD: u32 = 0x9100_03fd; // mov x29, sp
    const COPY: u32 = 0xaa01_03e0; // mov x0, x1
    const CALL: u32 = 0xd63f_0060; // blr x3
    const POP_RECORD: u32 = 0xa8c2_7bfd; // ldp x29, x30, [sp], #32
    const RETURN: u32 = 0xd65f_03c0; // ret

    const NO_FRAME: FixedFrame = super::super::AT_ENTRY;
    const RECORD: FixedFrame =
        FixedFrame { base: Base::Sp, size: 32, return_address: Some(8), frame_pointer: Some(0) };

    fn bytes(code: &[u32]) -> Vec<u8> {
        code.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    /// The frame at each instruction.
    fn frames(code: &[u32]) -> Vec<FixedFrame> {
        let frame = |index: usize| match read_epilogue(&bytes(code), 4 * index, false) {
            Some(FrameShape::Fixed(frame)) => frame,
            other => panic!("{other:?} at instruction {index}"),
        };
        (0..code.len()).map(frame).collect()
    }

    #[test]
    fn a_frame_record_at_the_bottom_does_not_end_the_frame() {
        let code = [PUSH_RECORD, LINK_RECORD, CALL, POP_RECORD, RETURN];
        assert_eq!(frames(&code), [NO_FRAME, RECORD, RECORD, RECORD, NO_FRAME]);
        assert_eq!(read_prologue(&bytes(&code[..1])), FrameShape::Fixed(RECORD));
        assert_eq!(read_prologue(&bytes(&code[..2])), FrameShape::KeepsFramePointer);
    }

    #[test]
    fn a_copy_between_registers_makes_no_frame() {
        assert_eq!(read_prologue(&bytes(&[COPY])), FrameShape::Fixed(NO_FRAME));
    }

    #[test]
    fn a_path_that_skips_the_prologue_has_no_frame() {
        let skip = 0xb400_00c0; // cbz x0, to the last two instructions
        let code = [skip, PUSH_RECORD, LINK_RECORD, CALL, POP_RECORD, RETURN, COPY, RETURN];
        assert_eq!(frames(&code)[6], NO_FRAME);
        assert_eq!(read_prologue(&bytes(&code[..7])), FrameShape::MayKeepFramePointer);
    }

    #[test]
    fn a_slot_counts_only_once_it_is_written() {
        // sub sp, sp, #32; str x30, [sp, #16]; blr x3; ldr x30, [sp, #16]; add sp, sp, #32; ret
        let code = [0xd100_83ff, 0xf900_0bfe, CALL, 0xf940_0bfe, 0x9100_83ff, RETURN];
        let empty = FixedFrame { size: 32, ..NO_FRAME };
        let saved = FixedFrame { return_address: Some(16), ..empty };
        assert_eq!(frames(&code), [NO_FRAME, empty, saved, saved, empty, NO_FRAME]);
    }

    #[test]
    fn a_frame_of_varying_size_counts_from_the_frame_pointer() {
        let (grow, restore) = (0xcb20_63ff, 0x9100_03bf); // sub sp, sp, x0; mov sp, x29
        let code = [PUSH_RECORD, LINK_RECORD, grow, CALL, restore, POP_RECORD, RETURN];
        let varying = FixedFrame { base: Base::Fp, ..RECORD };
        assert_eq!(frames(&code), [NO_FRAME, RECORD, varying, varying, varying, RECORD, NO_FRAME]);
    }

    #[test]
    fn a_call_that_never_returns_does_not_borrow_the_next_functions_frame() {
        let code = bytes(&[RETURN, PUSH_RECORD, CALL, PUSH_RECORD, CALL, POP_RECORD, RETURN]);
        assert_eq!(read_epilogue(&code, 12, true), None);
        assert_eq!(straight_start(&code[..12]), Some(4));
    }

    #[test]
    fn the_code_that_ends_a_fiber_never_returns() {
        assert!(ends_fiber(&bytes(&[COPY, CALL]), true) && !ends_fiber(&bytes(&[COPY, CALL]), false));
        assert!(!ends_fiber(&bytes(&[PUSH_RECORD, CALL, POP_RECORD, RETURN]), true));
        // mov x0, x19; cbnz x0, setcontext; b exit
        assert!(ends_fiber(&bytes(&[0xaa13_03e0, 0xb5ff_fb00, 0x17ff_0000]), true));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_code_gives_a_caller_its_return_address_from_within_its_frame(
            code in prop::collection::vec(
                prop_oneof![any::<u32>(), prop::sample::select(&[PUSH_RECORD, CALL, POP_RECORD, RETURN][..])],
                1..50,
            )
        ) {
            read_prologue(&bytes(&code));
            if let Some(FrameShape::Fixed(frame)) = read_epilogue(&bytes(&code), 0, true) {
                prop_assert!(frame.return_address.is_some_and(|offset| offset < frame.size));
            }
        }
    }
}
