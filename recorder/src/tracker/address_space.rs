//! A process's code: its module table, shared with its parent until either changes it, and its JIT code.

use std::sync::Arc;

use super::frames::{Frames, Output};
use super::jit::Jit;
use crate::arch::Doubt;
use crate::event::{FrameId, Module};
use crate::range_map::RangeMap;
use crate::record::{MappedFile, Mapping, ProgramId};
use crate::runtimes::Residents;
use crate::unwind::{CfiSource, Code, FrameInfo, UnwindRule};
use forkprof_binary::image::Row;
use forkprof_profile::model::Runtime;
use rustc_hash::FxHashMap;

#[derive(Clone)]
struct Backing {
    /// An address less its file offset.
    origin: u64,
    file: Option<Arc<MappedFile>>,
}

#[derive(Default)]
pub(super) struct AddressSpace {
    mappings: Arc<RangeMap<Backing>>,
    pub jit: Jit,
    pub program: Option<ProgramId>,
    pub residents: Residents,
    /// By the address of their `Method`.
    pub java_methods: FxHashMap<u64, Arc<str>>,
}

impl AddressSpace {
    pub fn fork(&self) -> Self {
        let (mappings, jit, residents) = (self.mappings.clone(), self.jit.fork(), self.residents.fork());
        Self { mappings, jit, program: self.program, residents, java_methods: FxHashMap::default() }
    }

    pub fn map(&mut self, mapping: Mapping) {
        let origin = mapping.addresses.start.wrapping_sub(mapping.file_offset);
        self.program = mapping.new_program(self.program).or(self.program);
        self.jit.runtime = self.jit.runtime.or_else(|| mapping.file.as_ref()?.runtime());
        Arc::make_mut(&mut self.mappings).insert(mapping.addresses, Backing { origin, file: mapping.file });
    }

    pub fn replace_mappings(&mut self, mappings: Vec<Mapping>) {
        self.mappings = Arc::default();
        for mapping in mappings {
            self.map(mapping);
        }
    }

    pub fn has_no_code(&self) -> bool {
        self.mappings.is_empty()
    }

    pub fn is_mapped(&self, address: u64) -> bool {
        // `perf inject --jit` drops the mappings that hold generated code.
        self.mappings.get(address).is_some() || self.jit.covers(address)
    }

    pub fn is_generated(&self, address: u64) -> bool {
        self.file_at(address).is_none()
    }

    /// The file that is mapped at `address`, and the offset in it.
    fn file_at(&self, address: u64) -> Option<(&MappedFile, u64)> {
        let (_, backing) = self.mappings.get(address)?;
        Some((backing.file.as_deref()?, address.wrapping_sub(backing.origin)))
    }

    pub fn modules(&self, frames: &mut Frames, output: &mut Output) -> Vec<Module> {
        let module = |(addresses, backing): (std::ops::Range<u64>, &Backing)| {
            let image = frames.image_of(backing.file.as_ref()?, output);
            Some(Module { image, file_offset: addresses.start.wrapping_sub(backing.origin), addresses })
        };
        self.mappings.iter().filter_map(module).collect()
    }
}

/// V8's built-in functions have no unwind tables. They jump into one another, and keep no alignment.
fn v8_rule(rule: UnwindRule) -> UnwindRule {
    match rule {
        UnwindRule::Inferred { frame, .. } => UnwindRule::Inferred { frame, entry: None },
        UnwindRule::MaybeFramePointer(_) => UnwindRule::MaybeFramePointer(Doubt::Unframed),
        _ => rule,
    }
}

/// Answers the unwinder's questions about one address space.
pub(super) struct Resolver<'a> {
    space: &'a mut AddressSpace,
    frames: &'a mut Frames,
    output: &'a mut Output,
}

impl<'a> Resolver<'a> {
    pub fn new(space: &'a mut AddressSpace, frames: &'a mut Frames, output: &'a mut Output) -> Self {
        Self { space, frames, output }
    }

    fn look_up(&mut self, pc: u64, is_return: bool, define: bool) -> Option<FrameInfo> {
        let address = pc.checked_sub(is_return.into())?;
        let backing = self.space.mappings.get(address).map(|(_, backing)| backing);
        let jit = &mut self.space.jit;
        if let Some(Backing { origin, file: Some(file) }) = backing {
            // A file that could not be had may be one that a runtime generates code into.
            if file.image.is_some() || !jit.covers(address) {
                let mut info =
                    self.frames.native(file, (pc.wrapping_sub(*origin), is_return), define, self.output);
                if !is_return && jit.runtime == Some(Runtime::Node) {
                    info.rule = v8_rule(info.rule);
                }
                return Some(info);
            }
        }
        (backing.is_some() || jit.covers(address)).then(|| jit.frame_info(pc, is_return, define, self.output))
    }
}

impl Code for Resolver<'_> {
    fn frame_info(&mut self, pc: u64, is_return: bool) -> Option<FrameInfo> {
        self.look_up(pc, is_return, true)
    }

    fn call_before(&mut self, word: u64) -> Option<FrameInfo> {
        self.look_up(word, true, false).filter(|info| info.reached_by.is_call())
    }

    fn rule_from_code(&mut self, pc: u64, is_return: bool, info: &FrameInfo) -> UnwindRule {
        let file = self.space.file_at(pc.wrapping_sub(is_return.into()));
        let rule = file.and_then(|(file, _)| self.frames.rule_from_code(file, info, is_return));
        rule.unwrap_or(UnwindRule::Unknown)
    }

    fn frame_pointer_offset(&mut self, pc: u64, is_return: bool, info: &FrameInfo) -> Option<u32> {
        let (file, _) = self.space.file_at(pc.wrapping_sub(is_return.into()))?;
        self.frames.frame_pointer_offset(file, info, is_return)
    }

    fn cfi_row(&mut self, address: u64, info: &FrameInfo, source: CfiSource) -> Option<Row<'_>> {
        match source {
            CfiSource::Jit => self.frames.jit_row(self.space.jit.unwind_info(address)?, info.address),
            _ => self.frames.native_row(self.space.file_at(address)?.0, info.address, source),
        }
    }

    fn is_stub(&self, address: u64) -> bool {
        self.space.file_at(address).is_some_and(|(file, offset)| {
            self.frames.finder(file).is_some_and(|finder| finder.is_stub(offset))
        })
    }

    fn is_in_runtime(&self, address: u64) -> bool {
        self.space.file_at(address).is_some_and(|(file, _)| file.runtime().is_some())
    }

    fn unknown_frame(&mut self) -> FrameId {
        self.frames.unknown(self.output)
    }
}
