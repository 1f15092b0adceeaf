//! Walks over stacks that are laid out by hand, and over one that is captured from the test's own thread.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::arch::{self, Base, CallSite, FixedFrame, Pointers};
use crate::ids::Pid;
use crate::kernel::procfs;
use forkprof_binary::image::{CallFrameInfo, Image};

const STACK: u64 = 0x7000;
const UNKNOWN: u64 = 0;
// Addresses of code. Each is also the number of its frame.
const LEAF: u64 = 0x100;
const MIDDLE: u64 = 0x200;
const OUTER: u64 = 0x300;
const ROOT: u64 = 0x400;
const STALE: u64 = 0x500;

/// Code that is a table of rules.
#[derive(Default)]
struct Program {
    infos: HashMap<u64, FrameInfo>,
    rules_from_code: HashMap<u64, UnwindRule>,
    cfi: CallFrameInfo,
    context: CfiContext,
}

impl Program {
    fn new(rules: &[(u64, UnwindRule)]) -> Self {
        let info = |&(address, rule): &(u64, UnwindRule)| {
            let keeps_frame_pointer = match rule {
                UnwindRule::Cfi(frame, _) => frame.has_record(),
                _ => rule == UnwindRule::FramePointer,
            };
            let (frame, reached_by) = (FrameId(address as u32), CallSite::Indirect);
            (address, FrameInfo { frame, address, rule, reached_by, keeps_frame_pointer })
        };
        Self { infos: rules.iter().chain(&[(ROOT, UnwindRule::Root)]).map(info).collect(), ..Self::default() }
    }

    fn reach(&mut self, address: u64, reached_by: CallSite) {
        self.infos.get_mut(&address).unwrap().reached_by = reached_by;
    }

    /// The frames of a sample in `LEAF`, and whether they reach the root.
    fn unwind(&mut self, fp: u64, stack: &[u64], chain: &[u64]) -> (Vec<u64>, bool) {
        let mut registers = Registers::NONE;
        registers.move_to(Pointers { pc: LEAF, sp: STACK, fp, link: None });
        self.unwind_from(&registers, stack, chain)
    }

    fn unwind_from(&mut self, registers: &Registers, stack: &[u64], chain: &[u64]) -> (Vec<u64>, bool) {
        let bytes = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let mut frames = Vec::new();
        let is_rooted =
            Walk { code: self, chain: &bytes(chain), frames: &mut frames, visits: &mut Vec::new() }
                .unwind(registers, &Stack::new(STACK, &bytes(stack), true));
        (frames.iter().map(|frame| frame.0.into()).collect(), is_rooted)
    }
}

impl Code for Program {
    fn frame_info(&mut self, pc: u64, _is_return: bool) -> Option<FrameInfo> {
        self.infos.get(&pc).copied()
    }

    fn call_before(&mut self, word: u64) -> Option<FrameInfo> {
        self.frame_info(word, true).filter(|info| info.reached_by.is_call())
    }

    fn rule_from_code(&mut self, pc: u64, _: bool, _: &FrameInfo) -> UnwindRule {
        self.rules_from_code.get(&pc).copied().unwrap_or(UnwindRule::Unknown)
    }

    fn cfi_row(&mut self, _: u64, info: &FrameInfo, _: CfiSource) -> Option<Row<'_>> {
        self.cfi.row_at(info.address, &mut self.context)
    }

    fn is_stub(&self, _: u64) -> bool {
        false
    }

    fn is_in_runtime(&self, _: u64) -> bool {
        false
    }

    fn unknown_frame(&mut self) -> FrameId {
        FrameId(UNKNOWN as u32)
    }
}

/// A frame of two words, with the return address in the second.
const PLAIN: FixedFrame =
    FixedFrame { base: Base::Sp, size: 16, return_address: Some(8), frame_pointer: None };
const BY_CFI: UnwindRule = UnwindRule::Cfi(PLAIN, CfiSource::DebugFrame);
const BY_CFI_WITH_RECORD: UnwindRule =
    UnwindRule::Cfi(FixedFrame { frame_pointer: Some(0), ..PLAIN }, CfiSource::DebugFrame);

#[test]
fn stale_return_addresses_are_passed_over() {
    let mut program = Program::new(&[(LEAF, BY_CFI), (MIDDLE, BY_CFI), (STALE, BY_CFI)]);
    assert_eq!(program.unwind(0, &[STALE, MIDDLE, STALE, ROOT], &[]), (vec![LEAF, MIDDLE, ROOT], true));
}

#[test]
fn a_copy_that_ends_too_soon_is_truncated() {
    let mut program = Program::new(&[(LEAF, BY_CFI), (MIDDLE, BY_CFI)]);
    // The chain is of no use, since no frame keeps a frame pointer.
    assert_eq!(program.unwind(0, &[0, MIDDLE, 0], &[LEAF, ROOT]), (vec![LEAF, MIDDLE], false));
}

#[test]
fn the_chain_goes_on_where_the_copy_ends_and_marks_its_gaps() {
    let rules = [(LEAF, BY_CFI_WITH_RECORD), (MIDDLE, BY_CFI_WITH_RECORD), (OUTER, BY_CFI)];
    assert_eq!(
        Program::new(&rules).unwind(STACK, &[STACK + 16, MIDDLE], &[LEAF, MIDDLE, OUTER, ROOT]),
        (vec![LEAF, MIDDLE, OUTER, UNKNOWN, ROOT], true)
    );
}

#[test]
fn an_inferred_caller_must_have_called_the_function() {
    let inferred = UnwindRule::Inferred { frame: PLAIN, entry: Some(0x10) };
    let mut program = Program::new(&[(LEAF, inferred), (MIDDLE, BY_CFI), (STALE, BY_CFI)]);
    let call_to = |target: u64| CallSite::Direct(target as i32 - MIDDLE as i32);
    for (call, is_caller) in
        [(call_to(LEAF - 0x10), true), (call_to(OUTER), false), (CallSite::NotACall, false)]
    {
        program.reach(MIDDLE, call);
        let wanted = if is_caller { vec![LEAF, MIDDLE, ROOT] } else { vec![LEAF] };
        assert_eq!(program.unwind(0, &[STALE, MIDDLE, 0, ROOT], &[]), (wanted, is_caller), "{call:?}");
    }
}

#[test]
fn a_frame_with_no_rule_is_a_root_only_if_no_other_call_lies_above_it() {
    let mut program = Program::new(&[(LEAF, UnwindRule::Unknown), (MIDDLE, BY_CFI)]);
    assert_eq!(program.unwind(0, &[1, ROOT], &[]), (vec![LEAF], true));
    assert_eq!(program.unwind(0, &[MIDDLE, ROOT], &[]), (vec![LEAF], false));
}

#[test]
fn a_copy_that_ends_early_is_no_root_but_the_programs_arguments_are() {
    let mut program = Program::new(&[(LEAF, UnwindRule::Unknown)]);
    assert_eq!(program.unwind(0, &[1, 2, 3], &[]), (vec![LEAF], false));
    let auxiliary_vector = [libc::AT_PAGESZ, 4096, libc::AT_CLKTCK, 100];
    assert_eq!(program.unwind(0, &auxiliary_vector, &[]), (vec![LEAF], true));
}

#[test]
fn a_zero_return_address_is_a_root_only_if_the_code_agrees_and_no_call_lies_above_it() {
    let mut program = Program::new(&[(LEAF, BY_CFI), (MIDDLE, BY_CFI)]);
    assert_eq!(program.unwind(0, &[1, 0], &[]), (vec![LEAF], false));
    program.rules_from_code.insert(LEAF, UnwindRule::Inferred { frame: PLAIN, entry: None });
    assert_eq!(program.unwind(0, &[1, 0], &[]), (vec![LEAF], true));
    assert_eq!(program.unwind(0, &[1, 0, 1, MIDDLE], &[]), (vec![LEAF], false));
}

#[test]
fn the_code_overrules_cfi_that_leads_to_no_call() {
    let mut program = Program::new(&[(LEAF, BY_CFI), (MIDDLE, BY_CFI), (STALE, BY_CFI)]);
    program.reach(STALE, CallSite::NotACall);
    let frame = FixedFrame { size: 32, return_address: Some(24), ..PLAIN };
    for wrong in [0, STALE] {
        let stack = [1, wrong, 1, MIDDLE, 1, ROOT];
        program.rules_from_code.clear();
        assert_eq!(program.unwind(0, &stack, &[]), (vec![LEAF], false));
        program.rules_from_code.insert(LEAF, UnwindRule::Inferred { frame, entry: None });
        assert_eq!(program.unwind(0, &stack, &[]), (vec![LEAF, MIDDLE, ROOT], true));
    }
}

#[test]
fn frame_records_lead_past_a_frame_with_no_rule_and_a_possible_gap_is_marked() {
    let rules = [(LEAF, BY_CFI), (MIDDLE, UnwindRule::Unknown), (OUTER, BY_CFI_WITH_RECORD), (STALE, BY_CFI)];
    let mut program = Program::new(&rules);
    let stack = |between| [1, MIDDLE, 1, between, STACK + 48, OUTER, 0, ROOT];
    assert_eq!(program.unwind(STACK + 32, &stack(1), &[]), (vec![LEAF, MIDDLE, OUTER, ROOT], true));
    let with_gap = (vec![LEAF, MIDDLE, UNKNOWN, OUTER, ROOT], true);
    assert_eq!(program.unwind(STACK + 32, &stack(STALE), &[]), with_gap);
    // The records lie beyond the copy.
    assert_eq!(program.unwind(STACK + 32, &stack(1)[..4], &[LEAF, OUTER, ROOT]), with_gap);
}

#[test]
fn a_register_that_points_at_one_stale_return_address_is_no_frame_pointer() {
    let mut program = Program::new(&[(LEAF, UnwindRule::Unknown), (STALE, BY_CFI)]);
    assert_eq!(program.unwind(STACK, &[1, STALE, 1, ROOT], &[LEAF, STALE]), (vec![LEAF], false));
}

#[test]
fn frame_pointers_that_loop_end_the_walk() {
    let mut program = Program::new(&[(LEAF, UnwindRule::FramePointer), (MIDDLE, UnwindRule::FramePointer)]);
    assert_eq!(program.unwind(STACK, &[STACK, MIDDLE], &[]), (vec![LEAF, MIDDLE], false));
}

#[test]
fn a_signal_leads_to_the_interrupted_registers() {
    let mut program = Program::new(&[(LEAF, UnwindRule::Signal), (MIDDLE, BY_CFI)]);
    let mut stack = vec![0; arch::SIGNAL_CONTEXT_OFFSET as usize / 8];
    stack.extend(arch::signal_context_registers().map(|register| match register {
        arch::PC => MIDDLE,
        arch::SP => STACK + 8 * 100,
        _ => 0,
    }));
    stack.resize(101, 0);
    stack.push(ROOT);
    assert_eq!(program.unwind(0, &stack, &[]), (vec![LEAF, MIDDLE, ROOT], true));
}

/// A `.debug_frame` with an entry for each address, which has these instructions.
fn debug_frame(entries: &[(u64, &[u8])]) -> CallFrameInfo {
    let sized = |body: Vec<u8>| [(body.len() as u32).to_le_bytes().to_vec(), body].concat();
    let return_address = arch::LINK.unwrap_or(arch::PC) as u8;
    // Offsets count in words, downwards. The return address is the frame's top word.
    let mut data =
        sized(vec![0xff, 0xff, 0xff, 0xff, 1, 0, 1, 0x78, return_address, 0x80 | return_address, 1]);
    for (address, instructions) in entries {
        data.extend(sized(
            [&[0; 4][..], &address.to_le_bytes(), &16u64.to_le_bytes(), instructions].concat(),
        ));
    }
    CallFrameInfo::indexed(data, 0, true)
}

const DEF_CFA: u8 = 0x0c;
const SAVE: u8 = 0x80;

#[test]
fn a_frame_that_counts_from_another_register_gets_it_from_its_callee() {
    const OTHER: u8 = 3;
    let by_register = UnwindRule::CfiAllRegisters(CfiSource::DebugFrame);
    let mut program = Program::new(&[(LEAF, BY_CFI), (MIDDLE, by_register)]);
    program.cfi = debug_frame(&[
        (LEAF, &[DEF_CFA, arch::SP as u8, 16, SAVE | OTHER, 2]),
        (MIDDLE, &[DEF_CFA, OTHER, 8]),
    ]);
    assert_eq!(cfi::fixed_frame(&program.cfi.row_at(MIDDLE, &mut program.context).unwrap()), None);
    let stack = [STACK + 32, MIDDLE, STALE, STALE, ROOT];
    assert_eq!(program.unwind(0, &stack, &[]), (vec![LEAF, MIDDLE, ROOT], true));
}

#[test]
fn pointer_authentication_keeps_the_quick_rule() {
    const NEGATE_RA_STATE: u8 = 0x2d;
    let cfi = debug_frame(&[(LEAF, &[NEGATE_RA_STATE, DEF_CFA, arch::SP as u8, 16])]);
    assert_eq!(cfi::fixed_frame(&cfi.row_at(LEAF, &mut CfiContext::new()).unwrap()), Some(PLAIN));
}

#[test]
fn after_a_step_by_frame_pointer_the_callers_own_record_gives_its_stack_pointer() {
    let mut program =
        Program::new(&[(LEAF, UnwindRule::FramePointer), (MIDDLE, BY_CFI_WITH_RECORD), (STALE, BY_CFI)]);
    // The leaf's variables lie above its record where the processor allows that.
    let variables: &[u64] = if arch::RECORD_ENDS_FRAME { &[] } else { &[0, STALE] };
    let stack = [&[STACK + 16 + 8 * variables.len() as u64, MIDDLE], variables, &[0, ROOT]].concat();
    assert_eq!(program.unwind(STACK, &stack, &[]), (vec![LEAF, MIDDLE, ROOT], true));
}

/// The test program's own code. A frame's number is its index in `pcs`.
struct OwnCode {
    image: Arc<Image>,
    finder: RuleFinder,
    /// An address less its offset in the file.
    origin: u64,
    context: CfiContext,
    pcs: Vec<u64>,
}

impl OwnCode {
    fn new() -> Self {
        let own = Pid(std::process::id());
        let maps = procfs::read(own, "maps").unwrap();
        let here = capture as *const () as u64;
        let text = procfs::mappings(own, &maps).find(|mapping| mapping.addresses.contains(&here)).unwrap();
        let image = Arc::new(Image::open(Path::new("/proc/self/exe")).unwrap());
        Self {
            finder: RuleFinder::new(image.clone(), Arc::default()),
            image,
            origin: text.addresses.start - text.file_offset,
            context: CfiContext::new(),
            pcs: Vec::new(),
        }
    }

    fn stated(&self, address: u64) -> Option<u64> {
        self.image.elf()?.address_of(address.checked_sub(self.origin)?)
    }
}

impl Code for OwnCode {
    fn frame_info(&mut self, pc: u64, is_return: bool) -> Option<FrameInfo> {
        let (address, frame) = (self.stated(pc)?, FrameId(self.pcs.len() as u32));
        self.pcs.push(pc);
        Some(self.finder.find(address, is_return, frame, &mut self.context))
    }

    fn call_before(&mut self, _: u64) -> Option<FrameInfo> {
        None
    }

    fn rule_from_code(&mut self, _: u64, is_return: bool, info: &FrameInfo) -> UnwindRule {
        self.finder.rule_from_code(info, is_return)
    }

    fn cfi_row(&mut self, _: u64, info: &FrameInfo, source: CfiSource) -> Option<Row<'_>> {
        self.finder.row_at(info.address, source, &mut self.context)
    }

    fn is_stub(&self, _: u64) -> bool {
        false
    }

    fn is_in_runtime(&self, _: u64) -> bool {
        false
    }

    fn unknown_frame(&mut self) -> FrameId {
        panic!("the sample lies outside the test program")
    }
}

/// Takes a sample of its own thread, with the stack up to `top`.
#[inline(never)]
fn capture(top: u64) -> (Pointers, Vec<u8>) {
    let (pc, sp, fp): (u64, u64, u64);
    // SAFETY: the instructions only read registers.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") pc, out("rcx") sp, out("rdx") fp);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("adr x0, .", "mov x1, sp", "mov x2, x29", out("x0") pc, out("x1") sp, out("x2") fp);
    }
    let mut bytes = vec![0; (top - sp) as usize];
    let memory = std::fs::File::open("/proc/self/mem").unwrap();
    std::os::unix::fs::FileExt::read_exact_at(&memory, &mut bytes, sp).unwrap();
    (Pointers { pc, sp, fp, link: None }, bytes)
}

#[inline(never)]
fn descend(levels: usize, top: u64) -> (Pointers, Vec<u8>) {
    std::hint::black_box(if levels > 1 { descend(levels - 1, top) } else { capture(top) })
}

#[test]
fn a_captured_stack_has_the_functions_that_were_running() {
    let top = std::hint::black_box(&0u8 as *const u8);
    let (pointers, bytes) = descend(5, &raw const top as u64);
    let (mut code, mut registers, mut frames) = (OwnCode::new(), Registers::NONE, Vec::new());
    registers.move_to(pointers);
    let stack = Stack::new(pointers.sp, &bytes, false);
    assert!(
        !Walk { code: &mut code, chain: &[], frames: &mut frames, visits: &mut Vec::new() }
            .unwind(&registers, &stack)
    );

    let function = |pc: u64| code.image.cfi().function_at(code.stated(pc).unwrap()).unwrap();
    let found: Vec<_> = frames.iter().map(|frame| function(code.pcs[frame.0 as usize])).collect();
    let mut wanted = vec![function(capture as *const () as u64)];
    wanted.resize(6, function(descend as *const () as u64));
    // The copy ends within the frame of the test itself.
    assert_eq!(found[..found.len() - 1], wanted);
}
