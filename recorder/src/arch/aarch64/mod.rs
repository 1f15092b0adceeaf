//! AArch64. Registers go by their DWARF numbers.

mod flow;
mod instruction;

use super::{Base, CallSite, Doubt, FixedFrame, Pointers};
pub use flow::{ends_fiber, read_epilogue, read_prologue, sets_frame_pointer, straight_start};
use instruction::{Instruction, decode, words};

pub const REGISTER_COUNT: usize = 33;
pub const FP: u16 = 29;
pub const SP: u16 = 31;
pub const PC: u16 = 32;
pub const LINK: Option<u16> = Some(30);
pub const SYSCALL_RESULT: u16 = 0;
pub const FIRST_ARGUMENT: u16 = 0;
/// Strips the signature from an authenticated return address.
pub const ADDRESS_MASK: u64 = (1 << 48) - 1;
/// A frame record may lie anywhere in its frame. GCC puts it at the bottom.
pub const RECORD_ENDS_FRAME: bool = false;
/// The kernel follows frame pointers only towards higher addresses.
pub const CHAIN_CROSSES_STACKS: bool = false;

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

/// `mov x8, #94; mov x0, #0; svc #0`: ends the process with status 0.
pub const EXIT: &[u8] = &[0xc8, 0x0b, 0x80, 0xd2, 0, 0, 0x80, 0xd2, 0x01, 0, 0, 0xd4];

pub const SYSCALL: &[u8] = &[0x01, 0, 0, 0xd4];

/// Whether `before` ends as the child of musl's `clone` does: `ldp x1, x0, [sp], #16; blr x1`.
pub fn starts_thread(before: &[u8]) -> bool {
    words(before).rev().take(2).eq([0xd63f_0020, 0xa8c1_03e1])
}

/// Whether this is just after the system call in glibc's `clone`, whose CFI holds only for the parent there.
pub fn follows_clone(before: &[u8], after: &[u8]) -> bool {
    const CLONE_CALLS: [u32; 2] = [0xd280_1b88, 0xd280_3668]; // mov x8, #220; mov x8, #435
    const TEST_FOR_CHILD: u32 = 0xf100_001f; // cmp x0, #0
    before.ends_with(SYSCALL)
        && words(before).any(|word| CLONE_CALLS.contains(&word))
        && after.starts_with(&TEST_FOR_CHILD.to_le_bytes())
}

/// A function that has not yet touched the stack.
pub const AT_ENTRY: FixedFrame =
    FixedFrame { base: Base::Sp, size: 0, return_address: None, frame_pointer: None };
/// CPython's trampoline keeps a frame pointer here, so it needs no rule of its own.
pub const PYTHON_TRAMPOLINE: Option<FixedFrame> = None;

/// A function with no frame has its return address in the link register, so the stack can settle no doubt.
pub fn doubted_frames(_: Doubt, _is_leaf: bool, _at: Pointers, _top: u64) -> [Option<FixedFrame>; 2] {
    [None; 2]
}

/// The wrappers of system calls count from the stack pointer here, and save the frame pointer for their callers.
pub fn frame_pointer_offset(_executed: &[u8]) -> Option<u32> {
    None
}

/// Go keeps the return address at the stack pointer, and so its frame record starts one word below.
pub fn go_record_offset(_frame_size: u32) -> i64 {
    -8
}

/// Steps from a Go function. `is_injected` says that a signal handler faked the call to it.
pub fn go_step(
    frame_size: u32,
    is_injected: bool,
    from: Pointers,
    read: impl Fn(u64) -> Option<u64>,
) -> Option<Pointers> {
    let frame = FixedFrame { size: frame_size, return_address: (frame_size > 0).then_some(0), ..AT_ENTRY };
    let mut caller = frame.step(from, &read)?;
    if is_injected {
        // The handler has pushed the link register, which the interrupted function may still need.
        caller.link = read(caller.sp);
        caller.sp = caller.sp.checked_add(16)?;
    }
    if frame_size > 0 {
        // The copy of the stack lacks the innermost record. It points to the caller's, unless stacks were switched.
        caller.fp = read(from.sp.wrapping_sub(8)).unwrap_or(caller.sp.wrapping_sub(8));
    }
    Some(caller)
}

/// The frame within a PLT, given the code before the program counter: only lazy binding pushes anything.
pub fn plt_frame(offset_in_section: u64, has_header: bool, before: &[u8]) -> FixedFrame {
    const PUSH: u32 = 0xa9bf_7bf0; // stp x16, x30, [sp, #-16]!
    let has_pushed = has_header && offset_in_section < 32 && words(before).any(|word| word == PUSH);
    FixedFrame { size: if has_pushed { 16 } else { 0 }, ..AT_ENTRY }
}

/// The length of the `bti c` that `code` starts with, or of the `nop` that stands in for it.
pub fn landing_pad_size(code: &[u8]) -> u64 {
    if matches!(words(code).next(), Some(0xd503_245f | 0xd503_201f)) { 4 } else { 0 }
}

pub fn is_return(code: &[u8]) -> bool {
    code.first_chunk().is_some_and(|&word| decode(u32::from_le_bytes(word)) == Instruction::Return)
}

/// Whether `before` ends in a return or a jump through a register.
pub fn follows_jump(before: &[u8]) -> bool {
    matches!(words(before).next_back().map(decode), Some(Instruction::Return | Instruction::DeadEnd))
}

/// Reads the instruction that ends where `before` does.
pub fn call_site(before: &[u8]) -> CallSite {
    match words(before).next_back().map(decode) {
        Some(Instruction::Call(distance)) => CallSite::Direct(distance as i32 - 4),
        Some(Instruction::IndirectCall) => CallSite::Indirect,
        _ => CallSite::NotACall,
    }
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

    /// Reads from a copy of a stack that starts at 0x1000.
    fn reader(stack: &[u64]) -> impl Fn(u64) -> Option<u64> {
        |address| stack.get(address.checked_sub(0x1000)? as usize / 8).copied()
    }

    #[test]
    fn go_saves_the_frame_pointer_below_the_stack_pointer() {
        let stack = [0xa0, 0x7008, 0xb0, 0];
        let leaf = Pointers { pc: 0x90, sp: 0x1000, fp: 0xff8, link: Some(0x94) };
        let caller = go_step(16, false, leaf, reader(&stack)).unwrap();
        assert_eq!(caller, Pointers { pc: 0xa0, sp: 0x1010, fp: 0x1008, link: None });
        let next = go_step(16, false, caller, reader(&stack));
        assert_eq!(next, Some(Pointers { pc: 0xb0, sp: 0x1020, fp: 0x7008, link: None }));
    }

    #[test]
    fn a_preempted_go_function_gets_its_link_register_back() {
        let stack = [0xa0, 0, 0xb0, 0];
        let preempting = Pointers { pc: 0x90, sp: 0x1000, fp: 0xff8, link: None };
        let preempted = go_step(16, true, preempting, reader(&stack)).unwrap();
        assert_eq!(preempted, Pointers { pc: 0xa0, sp: 0x1020, fp: 0x1018, link: Some(0xb0) });
        assert_eq!(go_step(0, false, preempted, reader(&stack)).unwrap().pc, 0xb0);
    }
}
