//! Works out a frame by following the machine code from an instruction to its function's return.
//!
//! **Invariant.** Along a path, each register's value is known in terms of the state at the path's start, or is
//! marked as lost. So the stack pointer at the `ret` tells where the return address lay at the start.
//!
//! **Example.** A numeric kernel has aligned its stack, and keeps the old stack pointer in `rbx`:
//!
//! ```text
//! mov %rbx, %rsp    rsp = rbx
//! pop %rbx          rsp = rbx + 8
//! ret               the return address is the word at rbx + 8
//! ```

use std::collections::VecDeque;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, InstructionInfoOptions,
    Mnemonic, OpAccess, OpKind, Register,
};
use rustc_hash::FxHashSet;

use super::{FP, SP, frame_of};
use crate::arch::{Anchor, Fetched, FrameShape, Location, RealignedFrame};

/// Numeric kernels are unrolled to thousands of instructions.
const MAX_INSTRUCTIONS: usize = 16_000;
/// The DWARF numbers of the general registers, in the order of their encoding.
const DWARF_NUMBERS: [u16; 16] = [0, 2, 1, 3, SP, FP, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
/// `rax`, the arguments, `r10` and `r11`
const CLOBBERED_BY_CALL: [u16; 9] = [0, 1, 2, 4, 5, 8, 9, 10, 11];
/// A stack pointer that comes from an argument is that of another context, as in `longjmp` or a switch of fibers.
const ARGUMENTS: [u16; 6] = [1, 2, 4, 5, 8, 9];
/// Numbers from here on stand for no register, but for a stack pointer that was computed on the way.
const COMPUTED: u16 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Address(Location),
    /// The word that lay there at the start.
    Word(Location),
    Lost,
}

impl Value {
    fn of_register(register: u16) -> Self {
        Self::Address(Location { anchor: Anchor { register, slot: None }, offset: 0 })
    }

    fn location(self) -> Option<Location> {
        match self {
            Self::Address(location) => Some(location),
            Self::Word(Location { anchor: Anchor { register, slot: None }, offset }) => {
                Some(Location { anchor: Anchor { register, slot: Some(offset) }, offset: 0 })
            }
            Self::Word(_) | Self::Lost => None,
        }
    }

    fn plus(self, distance: i64) -> Self {
        let moved = |from: Location| {
            Some(Location { offset: from.offset.checked_add(distance.try_into().ok()?)?, ..from })
        };
        self.location().and_then(moved).map_or(Self::Lost, Self::Address)
    }
}

/// A write to the stack. Paths share those from before they parted.
struct Store {
    location: Location,
    value: Value,
    previous: Option<usize>,
}

/// One way through the code.
#[derive(Clone, Copy)]
struct Path {
    position: u64,
    /// By DWARF number.
    registers: [Value; 16],
    last_store: Option<usize>,
    /// The return address lies no lower than this above the first stack pointer: at or above what has been
    /// popped, and above the stack pointer of any call.
    lowest_return: i32,
}

impl Path {
    fn get(&self, register: u16) -> Value {
        self.registers[usize::from(register)]
    }

    fn set(&mut self, register: u16, value: Value) {
        self.registers[usize::from(register)] = value;
    }

    /// How far the stack pointer is above the first one.
    fn height(&self) -> Option<i32> {
        let sp = self.get(SP).location()?;
        (sp.anchor == Anchor { register: SP, slot: None }).then_some(sp.offset)
    }

    fn call(&mut self) {
        self.lowest_return = self.lowest_return.max(self.height().map_or(0, |at| at.saturating_add(1)));
        for register in CLOBBERED_BY_CALL {
            self.set(register, Value::Lost);
        }
    }

    /// Whether it has just popped the frame record that the first frame pointer points to.
    fn has_popped_record(&self) -> bool {
        let record = Value::of_register(FP);
        record.location().map(Value::Word) == Some(self.get(FP)) && self.get(SP) == record.plus(8)
    }

    /// The address of the instruction's operand in memory.
    fn operand(&self, instruction: &Instruction) -> Value {
        match number(instruction.memory_base()) {
            Some(base) if instruction.memory_index() == Register::None => {
                self.get(base).plus(instruction.memory_displacement64() as i64)
            }
            _ => Value::Lost,
        }
    }
}

fn number(register: Register) -> Option<u16> {
    register.is_gpr64().then(|| DWARF_NUMBERS[register.number()])
}

/// What all paths share.
struct Machine {
    stores: Vec<Store>,
    last_computed: u16,
    infos: InstructionInfoFactory,
}

impl Machine {
    fn load(&self, path: &Path, address: Value) -> Value {
        let Some(location) = address.location() else { return Value::Lost };
        let store = |index: Option<usize>| index.map(|index| &self.stores[index]);
        let mut stores = std::iter::successors(store(path.last_store), |later| store(later.previous));
        stores.find(|store| store.location == location).map_or(Value::Word(location), |store| store.value)
    }

    fn store(&mut self, path: &mut Path, address: Value, value: Value) {
        if let Some(location) = address.location() {
            self.stores.push(Store { location, value, previous: path.last_store });
            path.last_store = Some(self.stores.len() - 1);
        }
    }

    fn pop(&self, path: &mut Path, target: u16) {
        let value = self.load(path, path.get(SP));
        path.set(SP, path.get(SP).plus(8));
        path.set(target, value);
    }

    fn apply(&mut self, path: &mut Path, instruction: &Instruction) {
        let (target, source) = (number(instruction.op0_register()), number(instruction.op1_register()));
        let is_constant = matches!(instruction.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
        let constant = || instruction.immediate(1) as i64;
        match (instruction.mnemonic(), target, source) {
            (Mnemonic::Call | Mnemonic::Ret, ..) => {}
            (Mnemonic::Leave, ..) => {
                path.set(SP, path.get(FP));
                self.pop(path, FP);
            }
            (Mnemonic::Push, Some(register), _) => {
                let (sp, value) = (path.get(SP).plus(-8), path.get(register));
                path.set(SP, sp);
                self.store(path, sp, value);
            }
            (Mnemonic::Pop, Some(target), _) => self.pop(path, target),
            (Mnemonic::Mov, Some(target), Some(source)) => path.set(target, path.get(source)),
            (Mnemonic::Mov, Some(target), None) if instruction.op1_kind() == OpKind::Memory => {
                path.set(target, self.load(path, path.operand(instruction)));
            }
            (Mnemonic::Mov, None, Some(source)) if instruction.op0_kind() == OpKind::Memory => {
                let (address, value) = (path.operand(instruction), path.get(source));
                self.store(path, address, value);
            }
            (Mnemonic::Lea, Some(target), _) => path.set(target, path.operand(instruction)),
            (Mnemonic::Add, Some(target), _) if is_constant => {
                path.set(target, path.get(target).plus(constant()))
            }
            (Mnemonic::Sub, Some(target), _) if is_constant => {
                path.set(target, path.get(target).plus(-constant()))
            }
            _ => self.forget_written(path, instruction),
        }
        if path.get(SP).location().is_none() {
            // What is stored there can still be followed.
            self.last_computed += 1;
            path.set(SP, Value::of_register(self.last_computed));
        }
        path.lowest_return = path.lowest_return.max(path.height().unwrap_or(0));
    }

    fn forget_written(&mut self, path: &mut Path, instruction: &Instruction) {
        let sp = path.get(SP);
        let info = self.infos.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE);
        for used in info.used_registers() {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                && let Some(register) = number(used.register().full_register())
            {
                path.set(register, Value::Lost);
            }
        }
        let distance = instruction.stack_pointer_increment();
        if distance != 0 {
            path.set(SP, sp.plus(distance.into()));
        }
    }

    /// The frame at the path's start, given that it now returns. `None` for a path that ran on into the next
    /// function, after a call that never returns.
    fn frame(&self, path: &Path) -> Option<FrameShape> {
        let Value::Word(return_address) = self.load(path, path.get(SP)) else { return None };
        let frame_pointer = match path.get(FP) {
            Value::Word(location) => Some(location),
            _ => None,
        };
        if let Some(height) = path.height() {
            let saved = frame_pointer.filter(|at| at.anchor == return_address.anchor && at.offset < height);
            let frame = frame_of(height.try_into().ok()?, saved.and_then(|at| at.offset.try_into().ok()));
            return (height >= path.lowest_return).then_some(FrameShape::Fixed(frame));
        }
        if path.has_popped_record() {
            return Some(FrameShape::KeepsFramePointer);
        }
        let Anchor { register, slot } = return_address.anchor;
        let is_own_stack = match slot {
            Some(_) => [SP, FP].contains(&register),
            None => register < COMPUTED && !ARGUMENTS.contains(&register),
        };
        is_own_stack.then_some(FrameShape::Realigned(RealignedFrame { return_address, frame_pointer }))
    }
}

/// Follows the code from `position` to a return, by the way with the fewest calls.
pub fn read_epilogue(
    mut fetch: impl FnMut(u64) -> Fetched,
    position: u64,
    is_return: bool,
) -> Option<FrameShape> {
    let mut machine =
        Machine { stores: Vec::new(), last_computed: COMPUTED, infos: InstructionInfoFactory::new() };
    let registers = std::array::from_fn(|register| Value::of_register(register as u16));
    let mut start = Path { position, registers, last_store: None, lowest_return: 0 };
    if is_return {
        start.call();
    }
    let mut paths = VecDeque::from([start]);
    let (mut seen, mut without_return) = (FxHashSet::default(), None);
    while let Some(mut path) = paths.pop_front() {
        while seen.len() < MAX_INSTRUCTIONS
            && seen.insert(path.position)
            && let Some(bytes) = fetch(path.position)
        {
            let instruction = Decoder::with_ip(64, &bytes, path.position, DecoderOptions::NONE).decode();
            machine.apply(&mut path, &instruction);
            if path.has_popped_record() {
                without_return = Some(FrameShape::KeepsFramePointer);
            }
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            path.position = next;
            match instruction.flow_control() {
                FlowControl::Next if instruction.mnemonic() != Mnemonic::Hlt => continue,
                FlowControl::Call if instruction.mnemonic() == Mnemonic::Syscall => continue,
                FlowControl::Return => match machine.frame(&path) {
                    None => {}
                    frame => return frame,
                },
                FlowControl::Call | FlowControl::IndirectCall => {
                    path.call();
                    paths.push_back(path);
                }
                FlowControl::ConditionalBranch => {
                    // The return is likelier to lie ahead than within a loop.
                    paths.push_front(Path { position: next.min(target), ..path });
                    paths.push_front(Path { position: next.max(target), ..path });
                }
                FlowControl::UnconditionalBranch if fetch(target).is_some() => {
                    paths.push_front(Path { position: target, ..path });
                }
                // A tail call, through a PLT stub or through the pointer that such a stub would use.
                FlowControl::UnconditionalBranch => without_return = without_return.or(machine.frame(&path)),
                FlowControl::IndirectBranch if instruction.is_ip_rel_memory_operand() => {
                    without_return = without_return.or(machine.frame(&path));
                }
                _ => {}
            }
            break;
        }
    }
    without_return
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::fetch_from;

    const RBX: u16 = 3;

    fn at(register: u16, slot: Option<i32>, offset: i32) -> Location {
        Location { anchor: Anchor { register, slot }, offset }
    }

    fn realigned(return_address: Location, frame_pointer: Option<Location>) -> Option<FrameShape> {
        Some(FrameShape::Realigned(RealignedFrame { return_address, frame_pointer }))
    }

    fn fixed(used: u32, frame_pointer: Option<u32>) -> Option<FrameShape> {
        Some(FrameShape::Fixed(frame_of(used, frame_pointer)))
    }

    /// The frame at each instruction.
    fn frames(instructions: &[&[u8]]) -> Vec<Option<FrameShape>> {
        let code = instructions.concat();
        let position = |index| instructions[..index].concat().len() as u64;
        (0..instructions.len())
            .map(|index| read_epilogue(fetch_from(&code), position(index), false))
            .collect()
    }

    const ALIGN: &[u8] = &[0x48, 0x83, 0xe4, 0xc0]; // and $-64, %rsp
    const RETURN: &[u8] = &[0xc3];

    #[test]
    fn the_old_stack_pointer_is_found_in_a_register() {
        let frames = frames(&[
            &[0x48, 0x83, 0xec, 0x10],       // sub $16, %rsp
            &[0x48, 0x89, 0x6c, 0x24, 0x08], // mov %rbp, 8(%rsp)
            &[0x48, 0x89, 0xe3],             // mov %rsp, %rbx
            ALIGN,
            &[0x48, 0x89, 0xdc],             // mov %rbx, %rsp
            &[0x48, 0x8b, 0x6c, 0x24, 0x08], // mov 8(%rsp), %rbp
            &[0x48, 0x83, 0xc4, 0x10],       // add $16, %rsp
            RETURN,
        ]);
        let by_rbx = realigned(at(RBX, None, 16), Some(at(RBX, None, 8)));
        let saved = fixed(16, Some(8));
        assert_eq!(frames[..6], [fixed(0, None), fixed(16, None), saved, by_rbx, by_rbx, saved]);
    }

    #[test]
    fn the_old_stack_pointer_is_found_in_the_aligned_frame() {
        let frames = frames(&[
            &[0x48, 0x89, 0xe0], // mov %rsp, %rax
            ALIGN,
            &[0x48, 0x89, 0x44, 0x24, 0x20], // mov %rax, 32(%rsp)
            &[0x31, 0xc0],                   // xor %eax, %eax
            &[0x48, 0x8b, 0x64, 0x24, 0x20], // mov 32(%rsp), %rsp
            RETURN,
        ]);
        let (by_rax, by_slot) = (realigned(at(0, None, 0), None), realigned(at(SP, Some(32), 0), None));
        assert_eq!(frames, [fixed(0, None), by_rax, by_rax, by_slot, by_slot, fixed(0, None)]);
    }

    #[test]
    fn a_frame_pointer_need_not_point_at_a_record() {
        // mov %rbp, %rsp; pop %rbx; pop %rbp; ret
        let frames = frames(&[&[0x48, 0x89, 0xec], &[0x5b], &[0x5d], RETURN]);
        assert_eq!(frames[0], realigned(at(FP, None, 16), Some(at(FP, None, 8))));
    }

    #[test]
    fn gccs_copy_of_the_return_address_does_not_end_the_frame() {
        // mov -8(%rbp), %r10; leave; lea -8(%r10), %rsp; ret
        let frames = frames(&[&[0x4c, 0x8b, 0x55, 0xf8], &[0xc9], &[0x49, 0x8d, 0x62, 0xf8], RETURN]);
        assert_eq!(frames[0], realigned(at(FP, Some(-8), -8), Some(at(FP, None, 0))));
    }

    #[test]
    fn a_register_that_is_overwritten_or_is_an_argument_gives_no_frame() {
        // inc %ebx; mov %rbx, %rsp; ret
        assert_eq!(frames(&[&[0xff, 0xc3], &[0x48, 0x89, 0xdc], RETURN])[0], None);
        // call *%rax; mov %r11, %rsp; ret
        assert_eq!(frames(&[&[0xff, 0xd0], &[0x4c, 0x89, 0xdc], RETURN])[0], None);
        // mov %rdi, %rsp; ret
        assert_eq!(frames(&[&[0x48, 0x89, 0xfc], RETURN])[0], None);
    }
}
