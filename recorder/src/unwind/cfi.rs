//! Applies a row of call frame information (CFI).
//!
//! Nearly every row comes down to a [`FixedFrame`], which is quick to apply. The others need an expression or
//! another register, as in `vfork` and the dynamic linker's resolver, and are evaluated at each step.

use gimli::{
    CfaRule, EndianSlice, EvaluationResult, Expression, LittleEndian, Location, Register, RegisterRule,
    UnwindExpression, Value,
};

use super::state::{Registers, Stack};
use crate::arch::{self, Base, FixedFrame};
use forkprof_binary::image::Row;

const MAX_EXPRESSION_STEPS: u32 = 200;

/// Whether the row says that the function has no caller.
pub(super) fn is_root(row: &Row<'_>) -> bool {
    match row.rules.register(row.return_address) {
        Some(RegisterRule::Undefined) => true,
        None => arch::LINK.is_none(),
        Some(_) => false,
    }
}

/// The row as offsets, if they say all that it does about the stack pointer, frame pointer and return address.
pub(super) fn fixed_frame(row: &Row<'_>) -> Option<FixedFrame> {
    let &CfaRule::RegisterAndOffset { register, offset: size } = row.rules.cfa() else { return None };
    let base = match register.0 {
        arch::SP => Base::Sp,
        arch::FP => Base::Fp,
        _ => return None,
    };
    let slot = |register| match row.rules.register(register) {
        None | Some(RegisterRule::SameValue) => Some(None),
        Some(RegisterRule::Offset(offset)) => match size.checked_add(offset)? {
            // An epilogue has already restored what lies below the stack pointer.
            ..0 if base == Base::Sp => Some(None),
            offset => u32::try_from(offset).ok().map(Some),
        },
        Some(_) => None,
    };
    let (return_address, frame_pointer) = (slot(row.return_address)?, slot(Register(arch::FP))?);
    let has_return_address = return_address.is_some() || arch::LINK == Some(row.return_address.0);
    let size = u32::try_from(size.checked_add(omitted_size(row))?).ok()?;
    let frame = FixedFrame { base, size, return_address, frame_pointer };
    (has_return_address && row.rules.register(Register(arch::SP)).is_none()).then_some(frame)
}

/// How much of the frame lies above the row's frame address. glibc's lazy binding on AArch64 leaves out the
/// pair of registers that the PLT has pushed, so its return address seems to lie in the caller's frame.
fn omitted_size(row: &Row<'_>) -> i64 {
    let counts_from_sp =
        matches!(row.rules.cfa(), CfaRule::RegisterAndOffset { register, .. } if register.0 == arch::SP);
    let is_above = row.rules.register(row.return_address) == Some(RegisterRule::Offset(8));
    if arch::LINK.is_some() && counts_from_sp && is_above { 16 } else { 0 }
}

/// Whether the caller's frame pointer and the return address lie side by side, as in a frame record.
pub(super) fn saves_record(row: &Row<'_>) -> bool {
    let saved = |register| match row.rules.register(register) {
        Some(RegisterRule::Offset(offset)) => Some(offset),
        _ => None,
    };
    saved(Register(arch::FP)).is_some_and(|fp| saved(row.return_address) == fp.checked_add(8))
}

pub(super) fn counts_from_frame_pointer(row: &Row<'_>) -> bool {
    matches!(row.rules.cfa(), CfaRule::RegisterAndOffset { register, .. } if register.0 == arch::FP)
}

/// All of the caller's registers that the row can recover.
pub(super) fn step(row: &Row<'_>, registers: &Registers, stack: &Stack<'_>) -> Option<Registers> {
    let read = &|address| stack.read(address);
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
    caller.set(arch::SP, cfa.checked_add_signed(omitted_size(row)));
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
    caller.set(arch::PC, Some(caller.get(row.return_address.0)? & arch::ADDRESS_MASK));
    if let Some(link) = arch::LINK {
        caller.set(link, None);
    }
    Some(caller)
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
