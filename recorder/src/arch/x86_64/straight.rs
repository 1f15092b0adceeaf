//! Reads machine code straight on, taking no jump: a function's prologue, or the code that ends a fiber.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{frame_of, sets_frame_pointer};
use crate::arch::FrameShape;

/// Room for `endbr64; push %rbp; mov %rsp, %rbp` and an instruction or two among them.
const EARLY_PROLOGUE_SIZE: usize = 16;

/// What an instruction does to the frame.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Moves(i64),
    PushesFp,
    /// It pops the frame pointer, or restores the stack pointer from it.
    UsesFp,
    Unknown,
}

fn effect(instruction: &Instruction) -> Effect {
    let (target, source) = (instruction.op0_register(), instruction.op1_register());
    let is_constant = matches!(instruction.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
    let base = Some(instruction.memory_base()).filter(|_| instruction.memory_index() == Register::None);
    let displacement = instruction.memory_displacement64() as i64;
    match (instruction.mnemonic(), target) {
        (Mnemonic::Push, Register::RBP) => Effect::PushesFp,
        (Mnemonic::Leave, _) | (Mnemonic::Pop, Register::RBP) => Effect::UsesFp,
        (Mnemonic::Mov, Register::RSP) if source == Register::RBP => Effect::UsesFp,
        (Mnemonic::Lea, Register::RSP) if base == Some(Register::RBP) => Effect::UsesFp,
        (Mnemonic::Lea, Register::RSP) if base == Some(Register::RSP) => Effect::Moves(displacement),
        (Mnemonic::Add, Register::RSP) if is_constant => Effect::Moves(instruction.immediate(1) as i64),
        (Mnemonic::Sub, Register::RSP) if is_constant => Effect::Moves(-(instruction.immediate(1) as i64)),
        (Mnemonic::Call | Mnemonic::Ret | Mnemonic::Cmp | Mnemonic::Test, _) => Effect::Moves(0),
        (mnemonic, Register::RSP) if mnemonic != Mnemonic::Push => Effect::Unknown,
        _ => Effect::Moves(instruction.stack_pointer_increment().into()),
    }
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

/// How far above the stack pointer the frame pointer is after `executed`, a function's code up to some point.
/// `None` unless the function has set one, and has moved the stack pointer only by constants.
pub fn frame_pointer_offset(executed: &[u8]) -> Option<u32> {
    let mut instructions = Decoder::new(64, executed, DecoderOptions::NONE).into_iter();
    instructions.find(|instruction| {
        (instruction.mnemonic(), instruction.op0_register(), instruction.op1_register())
            == (Mnemonic::Mov, Register::RBP, Register::RSP)
    })?;
    // Code that follows an epilogue is reached by a jump, and at jumps a frame has its usual size.
    let (mut used, mut usual) = (Some(0), None);
    for instruction in instructions {
        match (instruction.flow_control(), effect(&instruction)) {
            (_, Effect::Unknown) => return None,
            (FlowControl::ConditionalBranch, _) => usual = used.or(usual),
            (FlowControl::UnconditionalBranch, _) if usual.is_none() => usual = used,
            _ if ends_block(&instruction) => used = usual,
            (_, Effect::Moves(distance)) => used = used.map(|used| used - distance),
            (_, Effect::PushesFp) => used = used.map(|used| used + 8),
            (_, Effect::UsesFp) => used = None,
        }
    }
    u32::try_from(used?).ok()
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

/// Whether `code` runs straight into a call that is not expected to return: a trap follows it, or nothing does.
pub fn ends_fiber(code: &[u8], is_whole_function: bool) -> bool {
    let mut follows_call = false;
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        if matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Ud2 | Mnemonic::Int3) {
            return follows_call;
        }
        let leaves = instruction.near_branch_target() >= code.len() as u64
            && instruction.flow_control() == FlowControl::ConditionalBranch;
        if leaves || ends_block(&instruction) {
            return false;
        }
        follows_call = instruction.mnemonic() == Mnemonic::Call;
    }
    follows_call && is_whole_function
}

fn ends_block(instruction: &Instruction) -> bool {
    use FlowControl::{Call, ConditionalBranch, IndirectCall, Next};
    !matches!(instruction.flow_control(), Next | Call | IndirectCall | ConditionalBranch)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::arch::fetch_from;

    fn read_epilogue(code: &[u8], position: usize, is_return: bool) -> Option<FrameShape> {
        super::super::read_epilogue(fetch_from(code), position as u64, is_return)
    }

    fn fixed(used: u32, frame_pointer: Option<u32>) -> FrameShape {
        FrameShape::Fixed(frame_of(used, frame_pointer))
    }

    /// push %r12; mov %rdi,%r12; push %rbp; sub $0x18,%rsp; call *%rax
    const PROLOGUE: [u8; 12] = [0x41, 0x54, 0x49, 0x89, 0xfc, 0x55, 0x48, 0x83, 0xec, 0x18, 0xff, 0xd0];
    /// add $0x18,%rsp; pop %rbp; pop %r12; ret
    const EPILOGUE: [u8; 8] = [0x48, 0x83, 0xc4, 0x18, 0x5d, 0x41, 0x5c, 0xc3];

    #[test]
    fn the_frame_pointer_is_found_past_an_early_return_and_pushed_arguments_but_not_past_alloca() {
        // push %rbp; mov %rsp,%rbp; push %rbx; sub $0x18,%rsp
        let start: &[u8] = &[0x55, 0x48, 0x89, 0xe5, 0x53, 0x48, 0x83, 0xec, 0x18];
        // je +7; add $0x18,%rsp; pop %rbx; pop %rbp; ret
        let early_return: &[u8] = &[0x74, 7, 0x48, 0x83, 0xc4, 0x18, 0x5b, 0x5d, 0xc3];
        let (two_pushes, alloca, call): (&[u8], &[u8], &[u8]) =
            (&[0x50, 0x50], &[0x48, 0x29, 0xc4], &[0xff, 0xd0]);
        assert_eq!(frame_pointer_offset(&[start, call].concat()), Some(32));
        assert_eq!(frame_pointer_offset(&[start, early_return, two_pushes, call].concat()), Some(48));
        assert_eq!(frame_pointer_offset(&[start, alloca, call].concat()), None);
        assert_eq!(frame_pointer_offset(&PROLOGUE), None);
    }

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

    #[test]
    fn the_code_that_ends_a_fiber_never_returns() {
        // xor %edi,%edi; call *%rax
        let exit = [0x31, 0xff, 0xff, 0xd0];
        assert!(ends_fiber(&[&exit[..], &[0xf4], &EPILOGUE].concat(), false));
        assert!(ends_fiber(&exit, true) && !ends_fiber(&exit, false));
        assert!(!ends_fiber(&[&PROLOGUE[..], &EPILOGUE].concat(), true) && !ends_fiber(&[0xcc], true));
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
