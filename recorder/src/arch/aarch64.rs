//! AArch64. Registers go by their DWARF numbers.

use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};
use framehop::{FrameAddress, Unwinder as _};

use super::{CallSite, Doubt, FixedFrame, FrameShape, Pointers};
use forkprof_binary::image::SharedBytes;

pub const REGISTER_COUNT: usize = 33;
pub const FP: u16 = 29;
pub const SP: u16 = 31;
pub const PC: u16 = 32;
pub const LINK: Option<u16> = Some(30);
/// The column of call frame information that holds the return address.
pub const RETURN_ADDRESS: u16 = 30;
pub const SYSCALL_RESULT: u16 = 0;
/// Strips the signature from an authenticated return address.
pub const ADDRESS_MASK: u64 = (1 << 48) - 1;

/// The general registers and the program counter, as perf numbers them.
pub const PERF_REGISTER_MASK: u64 = (1 << REGISTER_COUNT) - 1;

pub fn register_from_perf(number: u32) -> Option<u16> {
    (number < REGISTER_COUNT as u32).then_some(number as u16)
}

/// `mov x8, #139; svc #0`: the return from a signal handler.
pub const SIGNAL_RETURN: &[u8] = &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4];
/// Where in that code a thread can be.
pub const SIGNAL_RETURN_STOPS: [usize; 3] = [0, 4, 8];
/// Where the interrupted registers are, above that code's stack pointer.
pub const SIGNAL_CONTEXT_OFFSET: u64 = 312;

pub fn signal_context_registers() -> impl Iterator<Item = u16> {
    0..=PC
}

pub const SYSCALL: &[u8] = &[0x01, 0, 0, 0xd4];

/// Whether the frame pointer is cleared just after a system call, as in the child of musl's `clone`.
pub fn starts_thread(before: &[u8]) -> bool {
    let mut after_call = instructions(before).skip_while(|instruction| instruction.to_le_bytes() != SYSCALL);
    after_call.any(|instruction| instruction == 0xd280_001d)
}

/// A function that has not yet touched the stack.
pub const AT_ENTRY: FixedFrame = FixedFrame { size: 0, return_address: None, frame_pointer: None };
/// CPython's trampoline keeps a frame pointer here, so it needs no rule of its own.
pub const PYTHON_TRAMPOLINE: Option<FixedFrame> = None;

/// The link register looks like a return address whether or not it is stale, so it can settle no doubt.
pub fn doubted_frames(_: Doubt, _is_leaf: bool, _at: Pointers, _top: u64) -> [Option<FixedFrame>; 2] {
    [None; 2]
}

pub fn go_frame(sp_delta: u32) -> FixedFrame {
    FixedFrame { size: sp_delta, return_address: (sp_delta > 0).then_some(0), frame_pointer: None }
}

/// The frame within a PLT: only the header of lazy binding saves anything.
pub fn plt_frame(offset_in_section: u64, has_header: bool, _before: &[u8]) -> FixedFrame {
    let pushed = has_header && (4..32).contains(&offset_in_section);
    FixedFrame { size: if pushed { 16 } else { 0 }, ..AT_ENTRY }
}

/// Aligned to the end of `code`, which is where an instruction pointer is.
fn instructions(code: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    code.as_rchunks().1.iter().map(|&word| u32::from_le_bytes(word))
}

pub fn is_return(code: &[u8]) -> bool {
    code.starts_with(&0xd65f_03c0_u32.to_le_bytes())
}

/// Whether `code` has `add x29, sp, #n`, of which `mov x29, sp` is a case.
pub fn sets_frame_pointer(code: &[u8]) -> bool {
    instructions(code).any(|instruction| instruction & 0xffc0_03ff == 0x9100_03fd)
}

/// Judges `executed`, which is a function's code up to the program counter.
pub fn read_prologue(executed: &[u8]) -> FrameShape {
    let mentions_sp = |instruction: u32| instruction >> 5 & 31 == 31;
    if sets_frame_pointer(executed) {
        FrameShape::KeepsFramePointer
    } else if instructions(executed).any(mentions_sp) {
        FrameShape::Unclear
    } else {
        FrameShape::Fixed(AT_ENTRY)
    }
}

/// Nearly all code keeps a frame record here, so it is not followed to its return.
pub fn read_epilogue(_code: &[u8], _position: usize, _is_return: bool) -> Option<FrameShape> {
    None
}

pub fn straight_start(_before: &[u8]) -> Option<usize> {
    None
}

/// Reads the instruction that ends where `before` does.
pub fn call_site(before: &[u8]) -> CallSite {
    match instructions(before).next_back() {
        Some(bl) if bl >> 26 == 0b10_0101 => CallSite::Direct(((bl << 6) as i32 >> 4) - 4),
        Some(blr) if blr & 0xfeff_f000 == 0xd63f_0000 => CallSite::Indirect,
        _ => CallSite::NotACall,
    }
}

pub type Unwinder = UnwinderAarch64<SharedBytes>;
pub type RuleCache = CacheAarch64;

pub fn step(
    unwinder: &Unwinder,
    cache: &mut RuleCache,
    address: FrameAddress,
    from: Pointers,
    read: &mut impl FnMut(u64) -> Result<u64, ()>,
) -> Option<Pointers> {
    let mut registers =
        UnwindRegsAarch64::new_with_ptr_auth_mask(PtrAuthMask(ADDRESS_MASK), from.link, from.sp, from.fp);
    let pc = unwinder.unwind_frame(address, &mut registers, cache, read).ok()??;
    Some(Pointers { pc, sp: registers.sp(), fp: registers.fp(), link: pc })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_from_other_instructions() {
        assert_eq!(call_site(&0x97ff_fffe_u32.to_le_bytes()), CallSite::Direct(-12));
        assert_eq!(call_site(&0xd63f_0060_u32.to_le_bytes()), CallSite::Indirect);
        assert_eq!(call_site(&0xd61f_0060_u32.to_le_bytes()), CallSite::NotACall);
    }

    #[test]
    fn a_frame_record_is_seen_once_it_is_linked() {
        // stp x29, x30, [sp, #-16]!; mov x29, sp
        let code = [0xa9bf_7bfd_u32.to_le_bytes(), 0x9100_03fd_u32.to_le_bytes()].concat();
        assert_eq!(read_prologue(&[]), FrameShape::Fixed(AT_ENTRY));
        assert_eq!(read_prologue(&code[..4]), FrameShape::Unclear);
        assert_eq!(read_prologue(&code), FrameShape::KeepsFramePointer);
    }
}
