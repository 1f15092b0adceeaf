//! Machine code as text, for either processor on any machine.

use std::ops::Range;

use iced_x86::{DecoderOptions, Formatter, IntelFormatter, OpKind};
use object::elf::{EM_AARCH64, EM_X86_64};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use crate::image::Image;

const MOST_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq)]
pub struct Instruction {
    pub addresses: Range<u64>,
    pub text: String,
    /// Where it calls or jumps to, if it says so itself.
    pub target: Option<u64>,
}

/// `None` if the addresses are not in the file, or it is for another processor.
pub fn disassemble(image: &Image, addresses: Range<u64>) -> Option<Vec<Instruction>> {
    let code = image
        .read_at_address(addresses.start, addresses.end.checked_sub(addresses.start)?.min(MOST_BYTES))?;
    match image.elf()?.machine {
        EM_X86_64 => Some(x86_64(&code, addresses.start)),
        EM_AARCH64 => Some(aarch64(&code, addresses.start)),
        _ => None,
    }
}

fn x86_64(code: &[u8], start: u64) -> Vec<Instruction> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    let decoder = iced_x86::Decoder::with_ip(64, code, start, DecoderOptions::NONE);
    let describe = |instruction: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        let target = (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch64());
        Instruction { addresses: instruction.ip()..instruction.next_ip(), text, target }
    };
    decoder.into_iter().map(describe).collect()
}

fn aarch64(code: &[u8], start: u64) -> Vec<Instruction> {
    let describe = |(word, index): (&[u8; 4], u64)| {
        let address = start.wrapping_add(4 * index);
        let addresses = address..address.wrapping_add(4);
        let Ok(instruction) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
            return Instruction {
                addresses,
                text: format!(".inst {:#010x}", u32::from_le_bytes(*word)),
                target: None,
            };
        };
        let (mut text, mut target) = (instruction.to_string(), None);
        for operand in instruction.operands {
            let Operand::PCOffset(offset) = operand else { continue };
            let is_page = instruction.opcode == Opcode::ADRP;
            let place = (if is_page { address & !0xfff } else { address }).wrapping_add_signed(offset);
            text = text.replace(&operand.to_string(), &format!("{place:#x}"));
            target = (!is_page).then_some(place);
        }
        Instruction { addresses, text, target }
    };
    code.as_chunks().0.iter().zip(0..).map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(instructions: Vec<Instruction>) -> Vec<String> {
        instructions.into_iter().map(|instruction| instruction.text).collect()
    }

    #[test]
    fn x86_64_jumps_show_where_they_lead() {
        let instructions = x86_64(&[0x48, 0x0f, 0xaf, 0xc1, 0x75, 0xfa, 0xc3], 0x1000);
        assert_eq!((&instructions[1].addresses, instructions[1].target), (&(0x1004..0x1006), Some(0x1000)));
        assert_eq!(texts(instructions), ["imul rax, rcx", "jne 0x1000", "ret"]);
    }

    #[test]
    fn aarch64_distances_become_addresses() {
        let words = [0x9b01_7c00_u32, 0x54ff_ffe1, 0xb000_0000, 0x9400_0010, 0xffff_ffff];
        let expected = ["mul x0, x0, x1", "b.ne 0x1234", "adrp x0, 0x2000", "bl 0x1280", ".inst 0xffffffff"];
        assert_eq!(texts(aarch64(words.map(u32::to_le_bytes).as_flattened(), 0x1234)), expected);
    }
}
