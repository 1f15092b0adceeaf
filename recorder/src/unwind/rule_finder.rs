//! Decides, once for each address of an image, which rule steps from a frame there to its caller.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use object::{LittleEndian as LE, elf};

use super::code_reader::CodeReader;
use super::rule::{CfiSource, FrameInfo, UnwindRule};
use super::{CfiContext, cfi};
use crate::arch::{self, Base, CallSite, Doubt, FrameShape};
use crate::event::FrameId;
use forkprof_binary::debug_files::local_debug_file;
use forkprof_binary::image::{CallFrameInfo, Elf, GoFrame, GoRole, Image, Row};

/// How much code is read on each side of an address.
const NEAR: u64 = 16;
/// How far a function's start is sought, or its prologue read.
const FAR: u64 = 4096;
/// A function is read up to a call in it only if that is no further in.
const LONGEST_READ: u64 = 64 << 10;
/// The C runtime's functions, which have no unwind entries, are shorter than this.
const CRT_FUNCTION_SIZE: u64 = 64;
/// The code at a program's entry point is shorter than this.
const ENTRY_CODE_SIZE: u64 = 96;
/// The code that a fiber returns to is shorter than this.
const FIBER_END_SIZE: u64 = 128;

/// Finds the rules for one image. Its addresses are as the file states them.
pub(crate) struct RuleFinder {
    image: Arc<Image>,
    symbol_dirs: Arc<[PathBuf]>,
    debug_frame: OnceCell<Option<CallFrameInfo>>,
    /// Sorted; read only for code that has no unwind tables.
    functions: OnceCell<Vec<Range<u64>>>,
}

impl RuleFinder {
    pub fn new(image: Arc<Image>, symbol_dirs: Arc<[PathBuf]>) -> Self {
        Self { image, symbol_dirs, debug_frame: OnceCell::new(), functions: OnceCell::new() }
    }

    pub fn row_at(&self, address: u64, source: CfiSource, context: &mut CfiContext) -> Option<Row<'_>> {
        self.cfi(source)?.row_at(address, context)
    }

    fn cfi(&self, source: CfiSource) -> Option<&CallFrameInfo> {
        if source == CfiSource::EhFrame {
            return Some(self.image.cfi());
        }
        let load = || {
            let in_debug_file =
                || local_debug_file(&self.image, &self.symbol_dirs)?.section_data(".debug_frame");
            let data = self.image.section_data(".debug_frame").or_else(in_debug_file)?;
            log::debug!(
                "{}: unwinding with .debug_frame where .eh_frame has no entry",
                self.image.path().display()
            );
            Some(CallFrameInfo::indexed(data, 0, true))
        };
        self.debug_frame.get_or_init(load).as_ref()
    }

    /// Finds the rule for the instruction at `pc`, or for the call that returns there.
    pub fn find(&self, pc: u64, is_return: bool, frame: FrameId, context: &mut CfiContext) -> FrameInfo {
        let address = pc.wrapping_sub(is_return.into());
        let mut info = FrameInfo {
            frame,
            address,
            rule: UnwindRule::Unknown,
            reached_by: CallSite::NotACall,
            keeps_frame_pointer: false,
        };
        let Some(elf) = self.image.elf() else { return info };
        let (before, after) = self.code_around(elf, pc);
        info.reached_by = arch::call_site(&before);
        let stops = &arch::SIGNAL_RETURN_STOPS[..if is_return { 1 } else { 3 }];
        let in_signal_return = |&&stop: &&usize| {
            let (done, to_come) = arch::SIGNAL_RETURN.split_at(stop);
            before.ends_with(done) && after.starts_with(to_come)
        };
        if let Some(&stop) = stops.iter().find(in_signal_return) {
            // The kernel, not a call, put this address on the stack.
            return FrameInfo {
                address: pc - stop as u64,
                rule: UnwindRule::Signal,
                reached_by: CallSite::Indirect,
                ..info
            };
        }
        if let Some(table) = self.image.go_table() {
            let placeholder = table.frame_at(pc).filter(|go| go.role == GoRole::Placeholder);
            info.address = placeholder.map_or(address, |_| pc);
            if let Some(go) = placeholder.or_else(|| table.frame_at(address)) {
                return go_frame_info(go, is_return, info);
            }
        }
        if !is_return && arch::follows_clone(&before, &after) {
            return FrameInfo { rule: UnwindRule::Clone, ..info };
        }
        let is_planted = is_return && info.reached_by == CallSite::NotACall;
        if is_planted && self.is_end_of_fiber(elf, pc, &before, context) {
            // What lies before it is another function, if anything.
            return FrameInfo { address: pc, rule: UnwindRule::Root, reached_by: CallSite::Planted, ..info };
        }
        // Hand-written CFI may begin only after a landing pad, which changes no register.
        let described = if is_return { address } else { pc.wrapping_add(arch::landing_pad_size(&after)) };
        for source in [CfiSource::EhFrame, CfiSource::DebugFrame] {
            let Some(row) = self.row_at(described, source, context) else { continue };
            // On AArch64, the CFI counts from the stack pointer whether or not a frame pointer is set.
            let sets_frame_pointer =
                || arch::LINK.is_some() && self.sets_frame_pointer(elf, row.function_start, pc);
            info.keeps_frame_pointer =
                cfi::saves_record(&row) && (cfi::counts_from_frame_pointer(&row) || sets_frame_pointer());
            info.rule = if row.is_signal_frame {
                UnwindRule::Signal
            } else if cfi::is_root(&row) || self.is_entry_code(elf, address) {
                UnwindRule::Root
            } else if let Some(frame) = cfi::fixed_frame(&row) {
                UnwindRule::Cfi(frame, source)
            } else {
                UnwindRule::CfiAllRegisters(source)
            };
            info.reached_by = match info.rule {
                UnwindRule::Signal if is_planted => CallSite::Indirect,
                UnwindRule::Root if is_planted => CallSite::Planted,
                _ => info.reached_by,
            };
            return info;
        }
        if is_planted {
            return info;
        }
        info.rule = self.rule_without_cfi(elf, pc, is_return, (&before, &after));
        info.keeps_frame_pointer = match info.rule {
            UnwindRule::Inferred { frame, .. } => {
                frame.has_record() && (frame.base == Base::Fp || self.follows_frame_pointers(elf, pc))
            }
            rule => matches!(rule, UnwindRule::FramePointer | UnwindRule::MaybeFramePointer(_)),
        };
        info
    }

    /// The rule that the machine code gives for a frame whose CFI is in doubt.
    pub fn rule_from_code(&self, info: &FrameInfo, is_return: bool) -> UnwindRule {
        let Some(elf) = self.image.elf() else { return UnwindRule::Unknown };
        let pc = info.address.wrapping_add(is_return.into());
        // An unwind entry may cover several functions, so the code at its start can only confirm it.
        let by_prologue = || {
            let UnwindRule::Cfi(frame, _) = info.rule else { return None };
            let start = self.image.cfi().function_at(info.address)?.start;
            let agrees = match self.shape_from_prologue(elf, start, pc) {
                FrameShape::Fixed(read) => (read.base, read.size) == (frame.base, frame.size),
                FrameShape::KeepsFramePointer => info.keeps_frame_pointer,
                _ => false,
            };
            agrees.then_some(UnwindRule::Inferred { frame, entry: None })
        };
        self.rule_from_epilogue(elf, pc, is_return).or_else(by_prologue).unwrap_or(UnwindRule::Unknown)
    }

    /// How far above the stack pointer the frame pointer is, by the function's machine code.
    pub fn frame_pointer_offset(&self, info: &FrameInfo, is_return: bool) -> Option<u32> {
        let function =
            self.image.cfi().function_at(info.address).or_else(|| self.function_at(info.address))?;
        let pc = Some(info.address.wrapping_add(is_return.into()))
            .filter(|pc| pc.wrapping_sub(function.start) <= LONGEST_READ)?;
        arch::frame_pointer_offset(&self.code_between(self.image.elf()?, function.start, pc))
    }

    /// Whether the code at this offset in the file is a PLT stub.
    pub fn is_stub(&self, offset: u64) -> bool {
        let section = self.image.elf().and_then(|elf| elf.code_section_at(elf.address_of(offset)?));
        section.is_some_and(|section| section.is_plt())
    }

    fn rule_without_cfi(
        &self,
        elf: &Elf,
        pc: u64,
        is_return: bool,
        (before, after): (&[u8], &[u8]),
    ) -> UnwindRule {
        let address = pc.wrapping_sub(is_return.into());
        let at_entry = UnwindRule::Inferred { frame: arch::AT_ENTRY, entry: None };
        if let Some(section) = elf.code_section_at(address).filter(|section| section.is_plt()) {
            let frame = arch::plt_frame(address - section.address, section.name == b".plt", before);
            return UnwindRule::Inferred { frame, entry: None };
        }
        if self.is_entry_code(elf, address) || is_return && arch::starts_thread(before) {
            return UnwindRule::Root;
        }
        if !is_return && arch::is_return(after) {
            return at_entry;
        }
        // glibc ends the unwind entry of `clone` at its system call, since the child's stack is another.
        let is_covered = |address| self.image.cfi().function_at(address).is_some();
        let in_short_gap =
            || is_covered(address.wrapping_sub(NEAR)) && (1..NEAR).any(|n| is_covered(pc.wrapping_add(n)));
        if !is_return && memchr::memmem::find(before, arch::SYSCALL).is_some() && in_short_gap() {
            return UnwindRule::Clone;
        }
        if let Some(rule) = self.rule_from_epilogue(elf, pc, is_return) {
            return rule;
        }
        let straight_start = || {
            let code = self.code_between(elf, pc.saturating_sub(2 * CRT_FUNCTION_SIZE), pc);
            Some(pc - (code.len() - arch::straight_start(&code)?) as u64).filter(|_| is_return)
        };
        let Some(start) = self.function_start(address).or_else(straight_start) else {
            return if self.follows_frame_pointers(elf, pc) {
                UnwindRule::FramePointer
            } else {
                UnwindRule::Unknown
            };
        };
        match self.shape_from_prologue(elf, start, pc) {
            FrameShape::MayKeepFramePointer if !is_return => {
                UnwindRule::MaybeFramePointer(Doubt::UnframedIfUnaligned)
            }
            FrameShape::KeepsFramePointer | FrameShape::MayKeepFramePointer => UnwindRule::FramePointer,
            FrameShape::Fixed(frame) if is_return && frame.return_address.is_none() => UnwindRule::Unknown,
            FrameShape::Fixed(frame) => {
                UnwindRule::Inferred { frame, entry: u32::try_from(address - start).ok() }
            }
            FrameShape::Realigned(_) | FrameShape::Unclear => UnwindRule::Unknown,
        }
    }

    fn rule_from_epilogue(&self, elf: &Elf, pc: u64, is_return: bool) -> Option<UnwindRule> {
        let mut code = CodeReader::new(&self.image, elf, pc)?;
        Some(match arch::read_epilogue(|address| code.fetch(address), pc, is_return)? {
            FrameShape::Fixed(frame) => UnwindRule::Inferred { frame, entry: None },
            FrameShape::Realigned(frame) => UnwindRule::Realigned(frame),
            _ => UnwindRule::FramePointer,
        })
    }

    fn shape_from_prologue(&self, elf: &Elf, start: u64, pc: u64) -> FrameShape {
        arch::read_prologue(&self.code_between(elf, start, pc.min(start.saturating_add(FAR))))
    }

    /// Whether `pc` is fit to be the return address that `makecontext` and its like give a fiber: no code runs
    /// into it, and the code there has no caller to return to. A pointer to an ordinary function is not.
    fn is_end_of_fiber(&self, elf: &Elf, pc: u64, before: &[u8], context: &mut CfiContext) -> bool {
        let function = self.image.cfi().function_at(pc).or_else(|| self.function_at(pc));
        let starts_function = function.as_ref().is_some_and(|function| function.start == pc);
        if !starts_function && !arch::follows_jump(before) {
            return false;
        }
        if self.row_at(pc, CfiSource::EhFrame, context).is_some_and(|row| cfi::is_root(&row)) {
            return true;
        }
        let Some(section) = elf.code_section_at(pc) else { return false };
        let limit = pc.saturating_add(FIBER_END_SIZE).min(section.addresses().end);
        let end = function.map(|function| function.end).filter(|&end| end <= limit);
        arch::ends_fiber(&self.code_between(elf, pc, end.unwrap_or(limit)), end.is_some())
    }

    /// Whether the function sets a frame pointer before `pc`. With no symbols, only the code before it can tell.
    fn follows_frame_pointers(&self, elf: &Elf, pc: u64) -> bool {
        let start = self.function_start(pc.wrapping_sub(1)).unwrap_or_else(|| self.gap_start(pc));
        self.sets_frame_pointer(elf, start, pc)
    }

    fn sets_frame_pointer(&self, elf: &Elf, start: u64, pc: u64) -> bool {
        arch::sets_frame_pointer(&self.code_between(elf, start, pc.min(start.saturating_add(FAR))))
    }

    /// Whether this is where the kernel starts a program or its dynamic linker.
    fn is_entry_code(&self, elf: &Elf, address: u64) -> bool {
        let function = |address| self.image.cfi().function_at(address);
        let start = || self.function_start(address);
        // A library's entry point is often just the start of its code.
        let is_program = || {
            elf.segments.iter().any(|segment| segment.kind == elf::PT_INTERP)
                || elf.section(".gnu.version_r").is_none()
        };
        elf.entry != 0
            && address.wrapping_sub(elf.entry) < ENTRY_CODE_SIZE
            && function(address).is_none()
            && function(elf.entry).is_none()
            && start().is_none_or(|start| start <= elf.entry)
            && is_program()
    }

    /// A point shortly before `pc` after which no function has an unwind entry.
    fn gap_start(&self, pc: u64) -> u64 {
        let earliest = pc.saturating_sub(FAR);
        let covered =
            (earliest..pc).rev().step_by(NEAR as usize).find_map(|at| self.image.cfi().function_at(at));
        covered.map_or(earliest, |function| function.end)
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        self.function_at(address).map(|function| function.start)
    }

    fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let functions = self.functions.get_or_init(|| {
            let table = self.image.section_data(".symtab").or_else(|| self.image.section_data(".dynsym"));
            let table = table.unwrap_or_default();
            let symbols: &[elf::Sym64<LE>] = object::pod::slice_from_all_bytes(&table).unwrap_or_default();
            let mut functions: Vec<_> = symbols
                .iter()
                .filter(|symbol| symbol.st_type() == elf::STT_FUNC && symbol.st_value.get(LE) != 0)
                .map(|symbol| (symbol.st_value.get(LE), symbol.st_size.get(LE)))
                .map(|(start, size)| {
                    start..start.saturating_add(if size == 0 { CRT_FUNCTION_SIZE } else { size })
                })
                .collect();
            functions.sort_unstable_by_key(|function| (function.start, function.end));
            functions
        });
        let function =
            &functions[functions.partition_point(|function| function.start <= address).checked_sub(1)?];
        function.contains(&address).then(|| function.clone())
    }

    fn code_around(&self, elf: &Elf, pc: u64) -> (Vec<u8>, Vec<u8>) {
        let Some(offset) = elf.offset_of(pc).or_else(|| elf.offset_of(pc.checked_sub(1)?)?.checked_add(1))
        else {
            return Default::default();
        };
        let start = offset.saturating_sub(NEAR);
        let length = offset.saturating_add(NEAR).min(self.image.size()).saturating_sub(start);
        let mut before = self.image.read(start, length).unwrap_or_default();
        let after = before.split_off(((offset - start) as usize).min(before.len()));
        (before, after)
    }

    fn code_between(&self, elf: &Elf, start: u64, end: u64) -> Vec<u8> {
        let section_start = elf.code_section_at(end.wrapping_sub(1)).map_or(0, |section| section.address);
        let start = start.max(section_start);
        self.image.read_at_address(start, end.saturating_sub(start)).unwrap_or_default()
    }
}

fn go_frame_info(GoFrame { sp_delta, role }: GoFrame, is_return: bool, info: FrameInfo) -> FrameInfo {
    // Before its first call, a function that switches stacks may not have done so yet. A link register cannot
    // tell, since it holds a return address after a call too.
    let may_be_unswitched = !is_return && sp_delta == 0 && arch::LINK.is_none();
    let rule = match role {
        GoRole::Root => UnwindRule::Root,
        GoRole::Ordinary | GoRole::Placeholder | GoRole::Injected => {
            UnwindRule::Go { frame_size: sp_delta, is_injected: role == GoRole::Injected }
        }
        _ if may_be_unswitched => UnwindRule::Inferred { frame: arch::AT_ENTRY, entry: None },
        GoRole::LeavesGoroutine => UnwindRule::Root,
        GoRole::EntersSystemStack => UnwindRule::OtherStack { may_be_root: !arch::CHAIN_CROSSES_STACKS },
        GoRole::SwitchesStack => UnwindRule::OtherStack { may_be_root: false },
    };
    let is_planted = matches!(role, GoRole::Root | GoRole::Placeholder);
    let reached_by = if is_planted { CallSite::Indirect } else { info.reached_by };
    FrameInfo { rule, reached_by, keeps_frame_pointer: sp_delta > 0, ..info }
}
