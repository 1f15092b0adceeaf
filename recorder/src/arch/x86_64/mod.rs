//! x86-64. Registers go by their DWARF numbers.

mod epilogue;
mod straight;

use super::{Base, CallSite, Doubt, FixedFrame, Pointers};
pub use epilogue::read_epilogue;
pub use straight::{ends_fiber, frame_pointer_offset, read_prologue, straight_start};

pub const REGISTER_COUNT: usize = 17;
pub const FP: u16 = 6;
pub const SP: u16 = 7;
pub const PC: u16 = 16;
pub const LINK: Option<u16> = None;
pub const SYSCALL_RESULT: u16 = 0;
pub const FIRST_ARGUMENT: u16 = 5;
pub const ADDRESS_MASK: u64 = u64::MAX;
/// A call pushes the return address first, so the caller's stack pointer is just above a frame record.
pub const RECORD_ENDS_FRAME: bool = true;
/// The kernel follows frame pointers wherever they lead.
pub const CHAIN_CROSSES_STACKS: bool = true;

/// The general registers and the instruction pointer, as perf numbers them.
pub const PERF_REGISTER_MASK: u64 = 0xff_01ff;

pub fn register_from_perf(number: u32) -> Option<u16> {
    match number {
        0..=8 => Some([0, 3, 2, 1, 4, 5, FP, SP, PC][number as usize]),
        16..=23 => Some(number as u16 - 8),
        _ => None,
    }
}

/// `mov $15, %rax; syscall`: the return from a signal handler.
pub const SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// Where in that code a thread can be.
pub const SIGNAL_RETURN_STOPS: [usize; 3] = [0, 7, 9];
/// Where the interrupted registers are, above that code's stack pointer.
pub const SIGNAL_CONTEXT_OFFSET: u64 = 40;

pub fn signal_context_registers() -> impl Iterator<Item = u16> {
    (8..=15).chain([5, 4, FP, 3, 1, 0, 2, SP, PC])
}

/// `mov $231, %eax; xor %edi, %edi; syscall`: ends the process with status 0.
pub const EXIT: &[u8] = &[0xb8, 231, 0, 0, 0, 0x31, 0xff, 0x0f, 0x05];

pub const SYSCALL: &[u8] = &[0x0f, 0x05];

/// Whether the frame pointer is cleared just after a system call, as in the child of musl's `clone`.
pub fn starts_thread(before: &[u8]) -> bool {
    memchr::memmem::find(before, SYSCALL)
        .is_some_and(|at| memchr::memmem::find(&before[at..], &[0x31, 0xed]).is_some())
}

/// glibc ends the CFI of `clone` before its system call here, so no entry needs to be overruled.
pub fn follows_clone(_before: &[u8], _after: &[u8]) -> bool {
    false
}

/// A function that has not yet touched the stack.
pub const AT_ENTRY: FixedFrame = frame_of(0, None);
/// CPython's trampoline takes one word of stack, with or without frame pointers.
pub const PYTHON_TRAMPOLINE: Option<FixedFrame> = Some(frame_of(8, None));

const fn frame_of(used: u32, frame_pointer: Option<u32>) -> FixedFrame {
    FixedFrame { base: Base::Sp, size: used.saturating_add(8), return_address: Some(used), frame_pointer }
}

/// The frames that code may have in place of one with a frame pointer. `top` is the word at its stack pointer.
pub fn doubted_frames(doubt: Doubt, is_leaf: bool, at: Pointers, top: u64) -> [Option<FixedFrame>; 2] {
    let at_entry = is_leaf.then_some(AT_ENTRY);
    match doubt {
        Doubt::Unframed => [at_entry, (is_leaf && top == at.fp).then_some(frame_of(8, Some(0)))],
        Doubt::UnframedIfUnaligned => [at_entry.filter(|_| at.sp % 16 == 8), None],
        Doubt::Trampoline if at.sp % 16 == 8 => [at_entry, None],
        Doubt::Trampoline => [PYTHON_TRAMPOLINE, None],
    }
}

/// Go keeps its frame record at the top of the frame.
pub fn go_record_offset(frame_size: u32) -> i64 {
    i64::from(frame_size) - 8
}

/// Steps from a Go function. A call that a signal handler has faked looks like any other.
pub fn go_step(
    frame_size: u32,
    _is_injected: bool,
    from: Pointers,
    read: impl Fn(u64) -> Option<u64>,
) -> Option<Pointers> {
    frame_of(frame_size, frame_size.checked_sub(8)).step(from, read)
}

/// The frame within a PLT, given the code before the instruction pointer: lazy binding pushes twice.
pub fn plt_frame(offset_in_section: u64, has_header: bool, before: &[u8]) -> FixedFrame {
    let follows_push = matches!(before, [.., 0x68, _, _, _, _] | [.., 0xff, 0x35, _, _, _, _]);
    let in_header = has_header && offset_in_section < 16;
    frame_of(
        8 * (u32::from(in_header) + u32::from(follows_push && !offset_in_section.is_multiple_of(16))),
        None,
    )
}

/// The length of the `endbr64` that `code` starts with.
pub fn landing_pad_size(code: &[u8]) -> u64 {
    if code.starts_with(&[0xf3, 0x0f, 0x1e, 0xfa]) { 4 } else { 0 }
}

pub fn is_return(code: &[u8]) -> bool {
    matches!(code, [0xc3, ..] | [0xf3, 0xc3, ..])
}

/// Whether `before` ends in a return or a jump through a register.
pub fn follows_jump(before: &[u8]) -> bool {
    matches!(before, [.., 0xc3] | [.., 0xff, 0xe0..=0xe7])
}

/// Whether `code` sets up a frame pointer anywhere.
pub fn sets_frame_pointer(code: &[u8]) -> bool {
    [[0x48, 0x89, 0xe5], [0x48, 0x8b, 0xec]].iter().any(|mov| memchr::memmem::find(code, mov).is_some())
}

/// Reads the instruction that ends where `before` does.
pub fn call_site(before: &[u8]) -> CallSite {
    if let [.., 0xe8, a, b, c, d] = *before {
        return CallSite::Direct(i32::from_le_bytes([a, b, c, d]));
    }
    let is_indirect_call_of_length = |length: usize| {
        let Some([0xff, mode, operand @ ..]) = before.len().checked_sub(length).map(|start| &before[start..])
        else {
            return false;
        };
        let has_index = mode >> 6 != 3 && mode & 7 == 4;
        let base = if has_index { operand.first().map_or(0, |index| index & 7) } else { mode & 7 };
        let displacement = match (mode >> 6, base) {
            (0, 5) | (2, _) => 4,
            (1, _) => 1,
            _ => 0,
        };
        mode >> 3 & 7 == 2 && operand.len() == usize::from(has_index) + displacement
    };
    if (2..=7).any(is_indirect_call_of_length) { CallSite::Indirect } else { CallSite::NotACall }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_from_other_instructions() {
        assert_eq!(call_site(&[0x90, 0xe8, 0xfb, 0xff, 0xff, 0xff]), CallSite::Direct(-5));
        let indirect: [&[u8]; 5] = [
            &[0xff, 0xd0],
            &[0x41, 0xff, 0x55, 0x08],
            &[0xff, 0x15, 1, 2, 3, 4],
            &[0xff, 0x14, 0xc5, 1, 2, 3, 4],
            &[0xff, 0x54, 0x24, 0x10],
        ];
        for code in indirect {
            assert_eq!(call_site(code), CallSite::Indirect, "{code:x?}");
        }
        for code in [&[0xff, 0xe0][..], &[0xff, 0x25, 1, 2, 3, 4], &[0xff, 0xd0, 0x90], &[]] {
            assert_eq!(call_site(code), CallSite::NotACall, "{code:x?}");
        }
    }
}
