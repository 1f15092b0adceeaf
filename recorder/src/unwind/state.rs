//! A thread's registers and stack, as far as a sample holds them.

use std::cell::Cell;
use std::sync::Arc;

use crate::arch::{self, Pointers};
use crate::cursor::words;

#[derive(Clone, Copy)]
pub(crate) struct Registers {
    values: [u64; arch::REGISTER_COUNT],
    /// A bit for each register whose value is known in this frame.
    known: u64,
}

impl Registers {
    pub const NONE: Self = Self { values: [0; arch::REGISTER_COUNT], known: 0 };

    /// From the registers of a sample, which come in the order of the bits of `mask`.
    pub fn from_sample(mask: u64, bytes: &[u8]) -> Option<Self> {
        let mut registers = Self::NONE;
        for (number, value) in (0..64).filter(|bit| mask >> bit & 1 == 1).zip(words(bytes)) {
            if let Some(register) = arch::register_from_perf(number) {
                registers.set(register, Some(value));
            }
        }
        registers.get(arch::PC).and(registers.get(arch::SP)).map(|_| registers)
    }

    /// From the context that the kernel saved when it delivered a signal.
    pub fn from_signal_context(sp: u64, stack: &Stack<'_>) -> Option<Self> {
        let mut registers = Self::NONE;
        for (index, register) in (0..).zip(arch::signal_context_registers()) {
            registers
                .set(register, Some(stack.read(sp.checked_add(arch::SIGNAL_CONTEXT_OFFSET + 8 * index)?)?));
        }
        Some(registers)
    }

    pub fn get(&self, register: u16) -> Option<u64> {
        self.values.get(usize::from(register)).filter(|_| self.known >> register & 1 == 1).copied()
    }

    pub fn set(&mut self, register: u16, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(register)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
        }
    }

    pub fn pointers(&self) -> Pointers {
        let value = |register: u16| self.values[usize::from(register)];
        Pointers {
            pc: value(arch::PC),
            sp: value(arch::SP),
            fp: value(arch::FP),
            link: arch::LINK.and_then(|link| self.get(link)),
        }
    }

    /// Moves to a caller of which only these registers are known.
    pub fn move_to(&mut self, caller: Pointers) {
        self.known = 0;
        self.set(arch::PC, Some(caller.pc & arch::ADDRESS_MASK));
        self.set(arch::SP, Some(caller.sp));
        self.set(arch::FP, Some(caller.fp));
        if let Some(link) = arch::LINK {
            self.set(link, caller.link);
        }
    }
}

/// A part of a stack that was read apart from its sample. It starts and ends at whole words.
#[derive(Clone)]
pub(crate) struct Piece {
    pub address: u64,
    pub bytes: Arc<[u8]>,
}

/// The copy of the top of a stack, and any pieces from beyond it.
pub(crate) struct Stack<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
    /// Whether the copy ends because no page follows, or none that has been touched.
    pub is_complete: bool,
    /// Sorted.
    pub pieces: &'a [Piece],
    /// Whether the unwinder has asked for a word just beyond the copy, and whether it has had to do without one.
    was_left: Cell<bool>,
    was_overrun: Cell<bool>,
}

impl<'a> Stack<'a> {
    /// An address further than this beyond the copy is taken to be on another stack. It is the usual `ulimit -s`.
    pub const REACH: u64 = 8 << 20;

    pub fn new(address: u64, bytes: &'a [u8], is_complete: bool) -> Self {
        Self {
            address,
            bytes,
            is_complete,
            pieces: &[],
            was_left: Cell::new(false),
            was_overrun: Cell::new(false),
        }
    }

    /// A word that the unwinder needs.
    pub fn read(&self, address: u64) -> Option<u64> {
        let (word, copied) = (self.word(address), self.bytes.len() as u64);
        if (copied.saturating_sub(7)..copied + Self::REACH).contains(&address.wrapping_sub(self.address)) {
            self.was_left.set(true);
            self.was_overrun.set(self.was_overrun.get() || word.is_none());
        }
        word
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.bytes_from(address)?.first_chunk().map(|&word| u64::from_le_bytes(word))
    }

    pub fn was_left(&self) -> bool {
        self.was_left.get()
    }

    pub fn was_overrun(&self) -> bool {
        self.was_overrun.get()
    }

    /// To the end of the part that holds `address`.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let from =
            |start: u64, bytes: &'a [u8]| bytes.get(usize::try_from(address.checked_sub(start)?).ok()?..);
        from(self.address, self.bytes).filter(|rest| rest.len() >= 8).or_else(|| {
            let piece =
                self.pieces[..self.pieces.partition_point(|piece| piece.address <= address)].last()?;
            from(piece.address, &piece.bytes)
        })
    }

    /// Each with its address. They may overlap.
    pub fn parts(&self) -> impl Iterator<Item = (u64, &[u8])> {
        [(self.address, self.bytes)]
            .into_iter()
            .chain(self.pieces.iter().map(|piece| (piece.address, &*piece.bytes)))
    }
}
