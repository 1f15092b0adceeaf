//! One section of call frame information, ready for framehop.

use std::sync::atomic::{AtomicU64, Ordering};

use framehop::{FrameAddress, Unwinder as _};

use super::dwarf;
use super::state::Registers;
use crate::arch::{self, Pointers};
use forkprof_binary::image::{CallFrameInfo, Row};

/// framehop takes addresses of up to 32 bits within a module.
const SPAN: u64 = 1 << 32;
/// One cache holds about 500 rules, far fewer than a large program has call sites.
const CACHE_COUNT: usize = 31;

/// Lies at a made-up base address of its own, so that every process shares its cached rules.
pub(super) struct Table {
    unwinder: arch::Unwinder,
    base: u64,
}

#[derive(Default)]
pub(super) struct RuleCaches([Option<arch::RuleCache>; CACHE_COUNT]);

impl Table {
    pub fn new(info: &CallFrameInfo) -> Self {
        static NEXT_BASE: AtomicU64 = AtomicU64::new(SPAN);
        let base = NEXT_BASE.fetch_add(SPAN, Ordering::Relaxed);
        let mut unwinder = arch::Unwinder::new();
        unwinder.add_module(framehop::Module::new(
            String::new(),
            base..base + SPAN,
            base,
            info.for_framehop(),
        ));
        Self { unwinder, base }
    }

    /// Steps to the caller of the frame at `address`, which is as the file states it.
    pub fn step(
        &self,
        address: u64,
        is_return: bool,
        from: Pointers,
        caches: &mut RuleCaches,
        read: impl Fn(u64) -> Option<u64>,
    ) -> Option<Pointers> {
        let rebased = Some(address).filter(|&address| address < SPAN)? + self.base;
        let address = match is_return {
            true => FrameAddress::from_return_address(rebased + 1)?,
            false => FrameAddress::from_instruction_pointer(rebased),
        };
        let cache = caches.0[rebased as usize % CACHE_COUNT].get_or_insert_with(arch::RuleCache::new);
        arch::step(&self.unwinder, cache, address, from, &mut |address| read(address).ok_or(()))
    }

    /// Whether framehop does what `row` says. Where it cannot, it silently follows the frame pointer.
    pub fn agrees_with(&self, row: &Row<'_>, address: u64, is_return: bool, caches: &mut RuleCaches) -> bool {
        let from = Pointers { pc: address, sp: 1 << 32, fp: 2 << 32, link: 3 << 32 };
        let read = |address: u64| address.checked_add(4 << 32).filter(|_| address >= from.sp);
        let mut registers = Registers::NONE;
        registers.move_to(from);
        let wanted = dwarf::step(row, &registers, &read).map(|caller| caller.pointers());
        wanted.is_some() && self.step(address, is_return, from, caches, read) == wanted
    }
}
