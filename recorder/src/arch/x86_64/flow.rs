//! Works out a frame from the machine code, where there are no unwind tables: in musl, for one.

use std::collections::VecDeque;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

use super::{frame_of, sets_frame_pointer};
use crate::arch::FrameShape;

const MAX_INSTRUCTIONS: usize = 4000;
/// Room for `endbr64; push %rbp; mov %rsp, %rbp` and an instruction or two among them.
const EARLY_PROLOGUE_SIZE: usize = 16;

/// What an instruction does to the frame.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Moves(i64),
    PushesFp,
    PopsFp,
    SetsFp,
    /// Sets the stack pointer to this far from the frame pointer.
    Restores(i64),
    Leaves,
    Unknown,
}

fn effect(instruction: &Instruction) -> Effect {
    let (target, source) = (instruction.op0_register(), instruction.op1_register());
    let is_constant = matches!(instruction.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
    let base = Some(instruction.memory_base()).filter(|_| instruction.memory_index() == Register::None);
    let displacement = instruction.memory_displacement64() as i64;
    match (instruction.mnemonic(), target) {
        (Mnemonic::Leave, _) => Effect::Leaves,
        (Mnemonic::Push, Register::RBP) => Effect::PushesFp,
        (Mnemonic::Pop, Register::RBP) => Effect::PopsFp,
        (Mnemonic::Mov, Register::RBP) if source == Register::RSP => Effect::SetsFp,
        (Mnemonic::Mov, Register::RSP) if source == Register::RBP => Effect::Restores(0),
        (Mnemonic::Lea, Register::RSP) if base == Some(Register::RBP) => Effect::Restores(displacement),
        (Mnemonic::Lea, Register::RSP) if base == Some(Register::RSP) => Effect::Moves(displacement),
        (Mnemonic::Add, Register::RSP) if is_constant => Effect::Moves(instruction.immediate(1) as i64),
        (Mnemonic::Sub, Register::RSP) if is_constant => Effect::Moves(-(instruction.immediate(1) as i64)),
        (Mnemonic::Call | Mnemonic::Ret | Mnemonic::Cmp | Mnemonic::Test, _) => Effect::Moves(0),
        (mnemonic, Register::RSP) if mnemonic != Mnemonic::Push => Effect::Unknown,
        _ => Effect::Moves(instruction.stack_pointer_increment().into()),
    }
}

/// One way through the code. Offsets count from the stack pointer at its start.
#[derive(Clone, Copy, Default)]
struct Path {
    position: usize,
    sp: i64,
    is_sp_lost: bool,
    /// What lies below this has been popped, so what is read there was pushed on the way.
    highest_sp: i64,
    /// The return address lies above the stack pointer of any call.
    highest_call: Option<i64>,
    /// Where the frame pointer points, if it was set on the way.
    record: Option<i64>,
    saved_fp: Option<i64>,
}

impl Path {
    /// Tells whether the path can go on: it cannot once it hangs on a frame pointer that was set before it.
    fn apply(&mut self, effect: Effect) -> bool {
        match effect {
            Effect::Moves(distance) => self.sp += distance,
            Effect::PushesFp => self.sp -= 8,
            Effect::PopsFp => {
                self.saved_fp = Some(self.sp).filter(|&sp| sp >= self.highest_sp).or(self.saved_fp);
                self.sp += 8;
            }
            Effect::SetsFp => self.record = Some(self.sp).filter(|_| !self.is_sp_lost),
            Effect::Restores(distance) => match self.record {
                Some(record) => (self.sp, self.is_sp_lost) = (record + distance, false),
                None => return false,
            },
            Effect::Leaves => return self.apply(Effect::Restores(0)) && self.apply(Effect::PopsFp),
            Effect::Unknown => self.is_sp_lost = true,
        }
        if !self.is_sp_lost {
            self.highest_sp = self.highest_sp.max(self.sp);
        }
        true
    }

    /// `None` for a path that ran on into the next function, after a call that never returns.
    fn frame(&self) -> Option<FrameShape> {
        let is_sound = !self.is_sp_lost && self.sp == self.highest_sp && Some(self.sp) > self.highest_call;
        let offset = |offset: i64| u32::try_from(offset).ok();
        is_sound.then_some(FrameShape::Fixed(frame_of(offset(self.sp)?, self.saved_fp.and_then(offset))))
    }
}

/// Follows `code` from `position` to a return, by the way with the fewest calls.
pub fn read_epilogue(code: &[u8], position: usize, is_return: bool) -> Option<FrameShape> {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let mut paths =
        VecDeque::from([Path { position, highest_call: is_return.then_some(0), ..Path::default() }]);
    let (mut seen, mut by_tail_call) = (FxHashSet::default(), None);
    while let Some(mut path) = paths.pop_front().filter(|_| seen.len() < MAX_INSTRUCTIONS) {
        if !seen.insert(path.position) || decoder.set_position(path.position).is_err() {
            continue;
        }
        decoder.set_ip(path.position as u64);
        let instruction = decoder.decode();
        if !path.apply(effect(&instruction)) {
            if path.saved_fp.is_none() {
                return Some(FrameShape::KeepsFramePointer);
            }
            continue;
        }
        let next = Path { position: decoder.position(), ..path };
        let target = Path { position: instruction.near_branch_target() as usize, ..path };
        match instruction.flow_control() {
            FlowControl::Return if path.frame().is_some() => return path.frame(),
            FlowControl::Next if instruction.mnemonic() != Mnemonic::Hlt => paths.push_front(next),
            FlowControl::Call if instruction.mnemonic() == Mnemonic::Syscall => paths.push_front(next),
            FlowControl::Call | FlowControl::IndirectCall => {
                let call = Some(path.sp).filter(|_| !path.is_sp_lost);
                paths.push_back(Path { highest_call: path.highest_call.max(call), ..next });
            }
            FlowControl::UnconditionalBranch if target.position >= code.len() => {
                by_tail_call = by_tail_call.or(path.frame());
            }
            FlowControl::UnconditionalBranch => paths.push_front(target),
            FlowControl::ConditionalBranch => {
                paths.push_front(next);
                paths.push_front(target);
            }
            _ => {}
        }
    }
    by_tail_call
}

/// Adds up what `executed` takes of the stack. It is a function's code up to the instruction pointer.
pub fn read_prologue(executed: &[u8]) -> FrameShape {
    if sets_frame_pointer(executed) {
        let at_once = sets_frame_pointer(&executed[..executed.len().min(EARLY_PROLOGUE_SIZE)]);
        return if at_once { FrameShape::KeepsFramePointer } else { FrameShape::MayKeepFramePointer };
    }
    let (mut used, mut used_at_fp) = (0, None);
    for instruction in Decoder::new(64, executed, DecoderOptions::NONE) {
        match effect(&instruction) {
            _ if ends_block(&instruction) => break,
            Effect::Moves(distance @ ..=0) => used -= distance,
            Effect::PushesFp => {
                used += 8;
                used_at_fp.get_or_insert(used);
            }
            Effect::Unknown => return FrameShape::Unclear,
            _ => break,
        }
    }
    let frame = |size: u32| frame_of(size, used_at_fp.map(|then| (used - then) as u32));
    u32::try_from(used).map_or(FrameShape::Unclear, |size| FrameShape::Fixed(frame(size)))
}

/// Where in `before` a function starts that runs straight on to its end, as one that never returns may.
pub fn straight_start(before: &[u8]) -> Option<usize> {
    (0..before.len()).find(|&start| {
        let code = &before[start..];
        matches!(code, [0x41, 0x54..=0x57, ..] | [0x53 | 0x55, ..] | [0x48, 0x83, 0xec, ..])
            && !Decoder::new(64, code, DecoderOptions::NONE)
                .into_iter()
                .any(|instruction| ends_block(&instruction))
    })
}

fn ends_block(instruction: &Instruction) -> bool {
    use FlowControl::{Call, ConditionalBranch, IndirectCall, Next};
    !matches!(instruction.flow_control(), Next | Call | IndirectCall | ConditionalBranch)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fixed(used: u32, frame_pointer: Option<u32>) -> FrameShape {
        FrameShape::Fixed(frame_of(used, frame_pointer))
    }

    /// push %r12; mov %rdi,%r12; push %rbp; sub $0x18,%rsp; call *%rax
    const PROLOGUE: [u8; 12] = [0x41, 0x54, 0x49, 0x89, 0xfc, 0x55, 0x48, 0x83, 0xec, 0x18, 0xff, 0xd0];
    /// add $0x18,%rsp; pop %rbp; pop %r12; ret
    const EPILOGUE: [u8; 8] = [0x48, 0x83, 0xc4, 0x18, 0x5d, 0x41, 0x5c, 0xc3];

    #[test]
    fn prologue_and_epilogue_agree() {
        let code = [&PROLOGUE[..], &EPILOGUE].concat();
        for (position, frame) in [(0, fixed(0, None)), (6, fixed(16, Some(0))), (12, fixed(40, Some(24)))] {
            assert_eq!(read_prologue(&code[..position]), frame);
            assert_eq!(read_epilogue(&code, position, position == 12), Some(frame));
        }
        assert_eq!(read_epilogue(&code, 17, false), Some(fixed(8, None)));
    }

    #[test]
    fn a_frame_pointer_counts_only_once_it_is_set() {
        // push %rbp; mov %rsp,%rbp; sub %rdi,%rsp; leave; ret
        let code = [0x55, 0x48, 0x89, 0xe5, 0x48, 0x29, 0xfc, 0xc9, 0xc3];
        let frames = [0, 1, 4, 8].map(|position| read_epilogue(&code, position, false).unwrap());
        assert_eq!(
            frames,
            [fixed(0, None), fixed(8, Some(0)), FrameShape::KeepsFramePointer, fixed(0, None)]
        );
        assert_eq!(read_prologue(&code[..4]), FrameShape::KeepsFramePointer);
        assert_eq!(read_prologue(&[&[0x90; 16], &code[..4]].concat()), FrameShape::MayKeepFramePointer);
    }

    #[test]
    fn a_call_that_never_returns_does_not_borrow_the_next_functions_frame() {
        let code = [&[0xc3][..], &PROLOGUE, &PROLOGUE, &EPILOGUE].concat();
        assert_eq!(read_epilogue(&code, 13, true), None);
        assert_eq!(straight_start(&code[..13]), Some(1));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_bytes_give_a_frame_that_holds_its_return_address(code in prop::collection::vec(any::<u8>(), 1..200)) {
            for frame in [read_epilogue(&code, 0, false), Some(read_prologue(&code))] {
                if let Some(FrameShape::Fixed(frame)) = frame {
                    prop_assert!(frame.frame_pointer < frame.return_address && frame.return_address < Some(frame.size));
                }
            }
        }
    }
}
