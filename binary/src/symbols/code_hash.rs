//! A hash of a function's machine code that does not depend on where anything is.
//!
//! Two builds of one function differ in the addresses of what it calls and reads, and in its padding. Those are left
//! out. A jump within the function counts by the number of the instruction that it leads to.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use object::elf::{EM_AARCH64, EM_X86_64};
use rustc_hash::FxHasher;

/// `fixed` is where the file lies in memory if it cannot be moved. A constant in that range is taken for an address.
pub(super) fn of(machine: u16, code: &[u8], fixed: &Range<u64>) -> Option<u64> {
    let mut hasher = FxHasher::default();
    match machine {
        EM_X86_64 => x86_64(code, fixed, &mut hasher),
        EM_AARCH64 => aarch64(code, &mut hasher),
        _ => return None,
    }
    Some(hasher.finish())
}

fn x86_64(code: &[u8], fixed: &Range<u64>, hasher: &mut FxHasher) {
    let is_padding =
        |instruction: &Instruction| matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
    let all = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    let instructions: Vec<_> = all.filter(|instruction| !is_padding(instruction)).collect();
    let unless_address = |number: u64| Some(number).filter(|number| !fixed.contains(number));
    for instruction in &instructions {
        // The linker turns a load of an address into either of these, as the kind of file allows.
        let is_address = instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand()
            || instruction.mnemonic() == Mnemonic::Mov
                && instruction.op0_kind() == OpKind::Register
                && instruction.try_immediate(1).is_ok_and(|number| fixed.contains(&number));
        if is_address {
            instruction.op0_register().full_register().hash(hasher);
            continue;
        }
        instruction.mnemonic().hash(hasher);
        for operand in 0..instruction.op_count() {
            match instruction.op_kind(operand) {
                OpKind::Register => instruction.op_register(operand).hash(hasher),
                OpKind::NearBranch64 => {
                    let target =
                        Some(instruction.near_branch64()).filter(|&target| target < code.len() as u64);
                    target
                        .map(|target| instructions.partition_point(|other| other.ip() < target))
                        .hash(hasher);
                }
                OpKind::Memory => {
                    let is_relative = instruction.is_ip_rel_memory_operand();
                    let offset = unless_address(instruction.memory_displacement64()).filter(|_| !is_relative);
                    let (base, index) = (instruction.memory_base(), instruction.memory_index());
                    (base, index, instruction.memory_index_scale(), instruction.memory_size(), offset)
                        .hash(hasher);
                }
                _ => instruction.try_immediate(operand).ok().and_then(unless_address).hash(hasher),
            }
        }
    }
}

fn aarch64(code: &[u8], hasher: &mut FxHasher) {
    const PADDING: [u32; 2] = [0xd503_201f, 0];
    const LOW_12_BITS: u32 = 0xfff << 10;
    let words: Vec<_> = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let kept: Vec<_> = (0..words.len()).filter(|&index| !PADDING.contains(&words[index])).collect();
    // A bit for each register that has held the address of a page, to which other instructions add the rest.
    let pages = words.iter().filter(|&word| word & 0x9f00_0000 == 0x9000_0000);
    let pages = pages.fold(0u32, |registers, word| registers | 1 << (word & 31));
    for &index in &kept {
        let word = words[index];
        // Where in the instruction a distance is, as its lowest bit and its width.
        let distance = match word >> 24 {
            0x14..=0x17 | 0x94..=0x97 => Some((0, 26)),
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 | 0x18 | 0x58 | 0x98 | 0x1c | 0x5c | 0x9c => Some((5, 19)),
            0x36 | 0x37 | 0xb6 | 0xb7 => Some((5, 14)),
            _ => None,
        };
        let has_offset = word & 0xffc0_0000 == 0x9100_0000 || word & 0x3b00_0000 == 0x3900_0000;
        if let Some((shift, width)) = distance {
            let target =
                index.checked_add_signed(((word << (32 - shift - width)) as i32 >> (32 - width)) as isize);
            let target = target.filter(|&target| target < words.len());
            let number = target.map(|target| kept.partition_point(|&other| other < target));
            (word & !(((1 << width) - 1) << shift), number).hash(hasher);
        } else if word & 0x1f00_0000 == 0x1000_0000 {
            (word & 0x9f00_001f).hash(hasher);
        } else if has_offset && pages >> (word >> 5 & 31) & 1 == 1 {
            (word & !LOW_12_BITS).hash(hasher);
        } else {
            word.hash(hasher);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn x86_64_code_differs_by_its_constants_and_jumps_but_not_by_addresses_or_padding() {
        // mov $COUNT, %ecx; PADDING; call FAR; mov FAR(%rip), %eax; dec %ecx; jne BACK; ret
        let hash = |count: u8, padding: &[u8], far: u8, back: u8| {
            let rest = [0xe8, 0, far, 0, 0, 0x8b, 0x05, 0, far, 0, 0, 0xff, 0xc9, 0x75, back, 0xc3];
            of(EM_X86_64, &[&[0xb9, count, 0, 0, 0], padding, &rest].concat(), &(0..0))
        };
        let first = hash(9, &[], 1, 0xf1);
        assert_eq!(first, hash(9, &[0x66, 0x90], 7, 0xf1));
        assert!(first != hash(10, &[], 1, 0xf1) && first != hash(9, &[], 1, 0xfc));
    }

    #[test]
    fn aarch64_code_differs_by_its_constants_but_not_by_addresses() {
        // adrp x0, FAR; ldr x1, [x0, FAR]; add x2, x1, COUNT; bl FAR; ret
        let hash = |count: u32, far: u32| {
            let words = [
                0x9000_0000 | far << 5,
                0xf940_0001 | far << 10,
                0x9100_0022 | count << 10,
                0x9400_0000 | far << 8,
            ];
            of(EM_AARCH64, words.map(u32::to_le_bytes).as_flattened(), &(0..0))
        };
        assert!(hash(9, 1) == hash(9, 7) && hash(9, 1) != hash(10, 1));
    }
}
