//! Recognises the few instructions of which PLT stubs and the vDSO's entry points are made, and calls.
//!
//! Both architectures are always built in, since the choice depends on the file.

use object::elf::{EM_AARCH64, EM_X86_64};

const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
const BTI_C: &[u8] = b"\x5f\x24\x03\xd5";

/// How a PLT stub says where it leads.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum StubTarget {
    /// It jumps through the pointer at this address.
    Slot(u64),
    /// It has the loader apply the PLT relocation with this index.
    Relocation(u32),
}

/// Stubs start at multiples of this.
pub(super) fn stub_alignment(machine: u16) -> usize {
    if machine == EM_AARCH64 { 4 } else { 8 }
}

/// The stub that `code`, at `address`, starts with, and how many of its bytes say so.
pub(super) fn stub(machine: u16, address: u64, code: &[u8]) -> Option<(StubTarget, usize)> {
    let (target, rest) = match machine {
        EM_X86_64 => x86_64_stub(address, code)?,
        EM_AARCH64 => aarch64_stub(address, code)?,
        _ => return None,
    };
    Some((target, code.len() - rest.len()))
}

/// Where `code`, at `address`, goes if it starts with a plain jump.
pub(super) fn jump_target(machine: u16, address: u64, code: &[u8]) -> Option<u64> {
    let position = |rest: &[u8]| address.wrapping_add((code.len() - rest.len()) as u64);
    let (from, distance) = match (machine, skip(code, ENDBR64)) {
        (EM_X86_64, [0xeb, distance, rest @ ..]) => (position(rest), i32::from(*distance as i8)),
        (EM_X86_64, [0xe9, rest @ ..]) => {
            word(rest).map(|(distance, rest)| (position(rest), distance as i32))?
        }
        (EM_AARCH64, _) => {
            let rest = skip(code, BTI_C);
            let (branch, _) = word(rest).filter(|(instruction, _)| instruction >> 26 == 0b101)?;
            (position(rest), (branch << 6) as i32 >> 4)
        }
        _ => return None,
    };
    Some(from.wrapping_add_signed(distance.into()))
}

/// Where the direct calls in `code`, at `address`, lead. Other bytes may pass for calls, but hardly to a symbol.
pub(super) fn call_targets(machine: u16, address: u64, code: &[u8]) -> Vec<u64> {
    let call = |offset: usize| {
        let distance = match (machine, &code[offset..]) {
            (EM_X86_64, [0xe8, rest @ ..]) => i64::from(word(rest)?.0 as i32) + 5,
            (EM_AARCH64, rest @ [_, _, _, 0x94..=0x97, ..]) => ((word(rest)?.0 << 6) as i32 >> 4).into(),
            _ => return None,
        };
        Some(address.wrapping_add(offset as u64).wrapping_add_signed(distance))
    };
    (0..code.len()).filter_map(call).collect()
}

fn x86_64_stub(address: u64, code: &[u8]) -> Option<(StubTarget, &[u8])> {
    let operand = match skip(code, ENDBR64) {
        // `endbr64; push $index`: the lazy half of a stub that is split in two.
        [0x68, rest @ ..] if code.starts_with(ENDBR64) => {
            return word(rest).map(|(index, rest)| (StubTarget::Relocation(index), rest));
        }
        // `jmp *slot(%rip)`, also after `bnd`, or after mold's `mov $index, %r11d`.
        [0xff, 0x25, rest @ ..]
        | [0xf2, 0xff, 0x25, rest @ ..]
        | [0x41, 0xbb, _, _, _, _, 0xff, 0x25, rest @ ..] => rest,
        // `mov slot(%rip), %r11`, before a retpoline.
        [0x4c, 0x8b, 0x1d, rest @ ..] => rest,
        _ => return None,
    };
    let (distance, rest) = word(operand)?;
    let next = address.wrapping_add((code.len() - rest.len()) as u64);
    Some((StubTarget::Slot(next.wrapping_add_signed((distance as i32).into())), rest))
}

/// `adrp x16, page; ldr x17, [x16, #offset]`
fn aarch64_stub(address: u64, code: &[u8]) -> Option<(StubTarget, &[u8])> {
    let start = skip(code, BTI_C);
    let (adrp, rest) = word(start).filter(|(instruction, _)| instruction & 0x9f00_001f == 0x9000_0010)?;
    let (load, rest) = word(rest).filter(|(instruction, _)| instruction & 0xffc0_03ff == 0xf940_0211)?;
    let pages = (((adrp >> 5 & 0x7ffff) << 2 | adrp >> 29 & 3) << 11) as i32 >> 11;
    let own_page = address.wrapping_add((code.len() - start.len()) as u64) & !0xfff;
    let page = own_page.wrapping_add_signed(i64::from(pages) << 12);
    Some((StubTarget::Slot(page.wrapping_add(u64::from(load >> 10 & 0xfff) * 8)), rest))
}

fn skip<'a>(code: &'a [u8], instruction: &[u8]) -> &'a [u8] {
    code.strip_prefix(instruction).unwrap_or(code)
}

fn word(code: &[u8]) -> Option<(u32, &[u8])> {
    code.split_first_chunk().map(|(word, rest)| (u32::from_le_bytes(*word), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jumps_go_both_ways() {
        assert_eq!(jump_target(EM_X86_64, 0x100, b"\xe9\xeb\xff\xff\xff"), Some(0xf0));
        assert_eq!(jump_target(EM_X86_64, 0x100, b"\xf3\x0f\x1e\xfa\xeb\x0a"), Some(0x110));
        assert_eq!(jump_target(EM_AARCH64, 0x100, b"\x5f\x24\x03\xd5\xfb\xff\xff\x17"), Some(0xf0));
        assert_eq!(jump_target(EM_X86_64, 0x100, b"\xe8\xeb\xff\xff\xff"), None, "a call");
        assert_eq!(jump_target(EM_AARCH64, 0x100, b"\xfb\xff\xff\x97"), None, "a call");
    }
}
