//! Decodes the few instructions that shape a frame or direct the flow. The encodings are those of Arm's A64.

/// In an address, and as the operand of an addition, register 31 is the stack pointer. Elsewhere it is zero.
const SP: u8 = 31;
pub const FP: u8 = 29;
pub const LINK: u8 = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Instruction {
    MoveSp(i64),
    /// Sets the frame pointer to this far from the stack pointer.
    SetFp(i64),
    /// Sets the stack pointer to this far from the frame pointer.
    RestoreSp(i64),
    /// Sets the stack pointer to a value that the code alone does not tell.
    LoseSp,
    Access(StackAccess),
    /// The target's distance is in bytes.
    Jump(i64),
    ConditionalJump(i64),
    Call(i64),
    IndirectCall,
    Return,
    /// A trap, or a jump through a register.
    DeadEnd,
    Other,
}

/// A load or store at the stack pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StackAccess {
    pub is_load: bool,
    /// The whole general registers in the first and the second word.
    pub registers: [Option<u8>; 2],
    /// Counts from the stack pointer before the instruction.
    pub offset: i64,
    pub moves_sp: i64,
}

/// The whole instructions that end where `code` does.
pub fn words(code: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    code.as_rchunks().1.iter().map(|&word| u32::from_le_bytes(word))
}

pub fn decode(word: u32) -> Instruction {
    let is = |mask: u32, value: u32| word & mask == value;
    let (target, source) = (register(word, 0), register(word, 5));
    if is(0xbf80_0000, 0x9100_0000) {
        // `add` or `sub` of a constant; a `mov` to or from the stack pointer is one.
        let amount = unsigned(word, 10, 12) << (12 * unsigned(word, 22, 1));
        let amount = if unsigned(word, 30, 1) == 1 { -amount } else { amount };
        match (target, source) {
            (SP, SP) => Instruction::MoveSp(amount),
            (SP, FP) => Instruction::RestoreSp(amount),
            (SP, _) => Instruction::LoseSp,
            (FP, SP) => Instruction::SetFp(amount),
            _ => Instruction::Other,
        }
    } else if target == SP && can_write_sp(word) {
        Instruction::LoseSp
    } else if let Some(access) = stack_access(word) {
        Instruction::Access(access)
    } else if is(0xfc00_0000, 0x1400_0000) {
        Instruction::Jump(4 * signed(word, 0, 26))
    } else if is(0xfc00_0000, 0x9400_0000) {
        Instruction::Call(4 * signed(word, 0, 26))
    } else if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) {
        // `b.cond`, `cbz` or `cbnz`
        Instruction::ConditionalJump(4 * signed(word, 5, 19))
    } else if is(0x7e00_0000, 0x3600_0000) {
        // `tbz` or `tbnz`
        Instruction::ConditionalJump(4 * signed(word, 5, 14))
    } else if is(0xfeff_f000, 0xd63f_0000) {
        Instruction::IndirectCall
    } else if word == 0xd65f_03c0 || is(0xffff_fbff, 0xd65f_0bff) {
        // `ret`, `retaa` or `retab`
        Instruction::Return
    } else if is(0xfe00_0000, 0xd600_0000) || is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) {
        // Any other branch to a register, `brk` or `udf`
        Instruction::DeadEnd
    } else {
        Instruction::Other
    }
}

/// Whether it is an `add` or `sub` of a register, a logical operation with a constant other than `tst`, or `addvl`.
fn can_write_sp(word: u32) -> bool {
    word & 0x3fe0_0000 == 0x0b20_0000
        || word & 0x1f80_0000 == 0x1200_0000 && unsigned(word, 29, 2) != 3
        || word & 0xffa0_f800 == 0x0420_5000
}

fn stack_access(word: u32) -> Option<StackAccess> {
    if register(word, 5) != SP {
        return None;
    }
    let (size, is_vector) = (unsigned(word, 30, 2), unsigned(word, 26, 1) == 1);
    let (registers, amount, indexing) = if word & 0x3a00_0000 == 0x2800_0000 {
        // `ldp` or `stp`
        let scale = if is_vector { 4 << size } else { 4 << (size >> 1) };
        let registers = [0, 10].map(|at| (!is_vector && size == 2).then_some(register(word, at)));
        (registers, scale * signed(word, 15, 7), unsigned(word, 23, 2))
    } else {
        // `ldr` or `str`
        let is_whole = !is_vector && size == 3 && unsigned(word, 23, 1) == 0;
        let registers = [is_whole.then_some(register(word, 0)), None];
        match word & 0x3b20_0000 {
            0x3800_0000 => (registers, signed(word, 12, 9), unsigned(word, 10, 2)),
            0x3900_0000 | 0x3920_0000 if is_whole => (registers, 8 * unsigned(word, 10, 12), 0),
            _ => return None,
        }
    };
    let (offset, moves_sp) = match indexing {
        1 => (0, amount),
        3 => (amount, amount),
        _ => (amount, 0),
    };
    Some(StackAccess { is_load: unsigned(word, 22, 1) == 1, registers, offset, moves_sp })
}

fn register(word: u32, at: u32) -> u8 {
    unsigned(word, at, 5) as u8
}

fn unsigned(word: u32, at: u32, width: u32) -> i64 {
    (word >> at & ((1 << width) - 1)).into()
}

fn signed(word: u32, at: u32, width: u32) -> i64 {
    ((word << (32 - at - width)) as i32 >> (32 - width)).into()
}

#[cfg(test)]
mod tests {
    use super::Instruction::*;
    use super::*;

    #[test]
    fn register_31_is_the_stack_pointer_only_where_the_instruction_says_so() {
        for (word, text, wanted) in [
            (0xaa01_03e0, "mov x0, x1", Other),
            (0xf100_001f, "cmp x0, #0", Other),
            (0xeb01_001f, "cmp x0, x1", Other),
            (0xf240_001f, "tst x0, #1", Other),
            (0xf900_001f, "str xzr, [x0]", Other),
            (0x9100_03e0, "mov x0, sp", Other),
            (0xd503_233f, "paciasp", Other),
            (0xd140_07ff, "sub sp, sp, #4096", MoveSp(-4096)),
            (0x9100_43fd, "add x29, sp, #16", SetFp(16)),
            (0xd100_83bf, "sub sp, x29, #32", RestoreSp(-32)),
            (0xcb20_63ff, "sub sp, sp, x0", LoseSp),
            (0x927a_e53f, "and sp, x9, #-64", LoseSp),
            (0x9100_029f, "mov sp, x20", LoseSp),
        ] {
            assert_eq!(decode(word), wanted, "{text}");
        }
    }

    #[test]
    fn accesses_tell_their_slots_and_how_they_move_the_stack_pointer() {
        for (word, text, is_load, registers, offset, moves_sp) in [
            (0xa9be_7bfd, "stp x29, x30, [sp, #-32]!", false, [Some(FP), Some(LINK)], -32, -32),
            (0xa8c2_7bfd, "ldp x29, x30, [sp], #32", true, [Some(FP), Some(LINK)], 0, 32),
            (0xa941_7bf3, "ldp x19, x30, [sp, #16]", true, [Some(19), Some(LINK)], 16, 0),
            (0xf81f_0ffe, "str x30, [sp, #-16]!", false, [Some(LINK), None], -16, -16),
            (0xf940_0ffe, "ldr x30, [sp, #24]", true, [Some(LINK), None], 24, 0),
            (0x6dbf_27e8, "stp d8, d9, [sp, #-16]!", false, [None, None], -16, -16),
            (0xfc41_07fe, "ldr d30, [sp], #16", true, [None, None], 0, 16),
        ] {
            assert_eq!(decode(word), Access(StackAccess { is_load, registers, offset, moves_sp }), "{text}");
        }
    }
}
