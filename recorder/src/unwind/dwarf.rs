//! Applies a row of call frame information to every register.
//!
//! framehop follows only the stack and frame pointers. That leaves out frames that hang on another
//! register, such as those of `vfork` and of the dynamic linker's resolver.

use gimli::{
    CfaRule, EndianSlice, EvaluationResult, Expression, LittleEndian, Location, Register, RegisterRule,
    UnwindExpression, Value,
};

use super::state::{Registers, Stack};
use crate::arch;
use forkprof_binary::image::Row;

const MAX_EXPRESSION_STEPS: u32 = 200;

/// Whether the row says that the function has no caller.
pub(super) fn is_root(row: &Row<'_>) -> bool {
    match row.rules.register(Register(arch::RETURN_ADDRESS)) {
        Some(RegisterRule::Undefined) => true,
        None => arch::LINK.is_none(),
        Some(_) => false,
    }
}

/// Whether the caller's frame pointer and the return address lie side by side, as in a frame record.
pub(super) fn keeps_frame_pointer(row: &Row<'_>) -> bool {
    let saved = |register| match row.rules.register(Register(register)) {
        Some(RegisterRule::Offset(offset)) => Some(offset),
        _ => None,
    };
    let hangs_on_fp =
        matches!(row.rules.cfa(), CfaRule::RegisterAndOffset { register, .. } if register.0 == arch::FP);
    // With a link register, compilers describe a frame from the stack pointer even where they keep a record.
    (hangs_on_fp || arch::LINK.is_some())
        && saved(arch::FP).is_some_and(|fp| saved(arch::RETURN_ADDRESS) == fp.checked_add(8))
}

pub(super) fn step(
    row: &Row<'_>,
    registers: &Registers,
    read: &impl Fn(u64) -> Option<u64>,
) -> Option<Registers> {
    let evaluate =
        |expression: &UnwindExpression<usize>, cfa| evaluate(row, expression, cfa, registers, read);
    let cfa = match row.rules.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            registers.get(register.0)?.checked_add_signed(*offset)?
        }
        CfaRule::Expression(expression) => evaluate(expression, None)?,
    };
    let sp = registers.pointers().sp;
    let mut caller = *registers;
    caller.set(arch::SP, Some(cfa));
    for (register, rule) in row.rules.registers() {
        // An epilogue has already restored what lies below the stack pointer.
        let saved_at = |address: u64| if address < sp { registers.get(register.0) } else { read(address) };
        let value = match rule {
            RegisterRule::SameValue => continue,
            RegisterRule::Offset(offset) => cfa.checked_add_signed(*offset).and_then(saved_at),
            RegisterRule::ValOffset(offset) => cfa.checked_add_signed(*offset),
            RegisterRule::Register(other) => registers.get(other.0),
            RegisterRule::Expression(expression) => evaluate(expression, Some(cfa)).and_then(saved_at),
            RegisterRule::ValExpression(expression) => evaluate(expression, Some(cfa)),
            _ => None,
        };
        caller.set(register.0, value);
    }
    caller.set(arch::PC, Some(caller.get(arch::RETURN_ADDRESS)? & arch::ADDRESS_MASK));
    Some(caller)
}

pub(super) fn step_on_stack(row: &Row<'_>, registers: &Registers, stack: &Stack<'_>) -> Option<Registers> {
    step(row, registers, &|address| stack.read(address))
}

fn evaluate(
    row: &Row<'_>,
    expression: &UnwindExpression<usize>,
    cfa: Option<u64>,
    registers: &Registers,
    read: &impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    let bytes = row.section.get(expression.offset..)?.get(..expression.length)?;
    let mut evaluation = Expression(EndianSlice::new(bytes, LittleEndian)).evaluation(row.encoding);
    evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate().ok()?;
    loop {
        state = match state {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(registers.get(register.0)?)).ok()?
            }
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                evaluation.resume_with_memory(Value::Generic(read(address)?)).ok()?
            }
            _ => return None,
        };
    }
    match evaluation.as_result().last()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}
