//! The code that one process has generated.
//!
//! A runtime may describe its code long after running it: the JVM does so at exit, and V8 buffers its
//! jitdump. So a frame here is only an address, and its names follow as they become known.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::frames::{Output, UNDEFINED};
use crate::arch::{self, CallSite, Doubt, FrameShape};
use crate::event::{Event, FrameId, Place};
use crate::range_map::RangeMap;
use crate::runtimes::JitCode;
use crate::unwind::{CfiSource, FrameInfo, UnwindRule};
use forkprof_binary::image::CallFrameInfo;
use forkprof_profile::model::Runtime;

/// CPython's trampolines are a few instructions.
const MAX_TRAMPOLINE_SIZE: u64 = 32;
/// This far into a function, its frame may be yet to come.
const MAX_PROLOGUE_SIZE: u64 = 24;

#[derive(Clone)]
struct Loaded {
    start: u64,
    code: Arc<JitCode>,
}

#[derive(Default)]
pub(super) struct Jit {
    /// The runtime that the process has loaded, whose conventions stand in for unwind records.
    pub runtime: Option<Runtime>,
    functions: Arc<RangeMap<Loaded>>,
    frames: BTreeMap<u64, FrameId>,
}

impl Jit {
    pub fn fork(&self) -> Self {
        Self { runtime: self.runtime, functions: self.functions.clone(), frames: BTreeMap::new() }
    }

    pub fn covers(&self, address: u64) -> bool {
        !self.functions.is_empty() && self.functions.get(address).is_some()
    }

    pub fn load(&mut self, start: u64, code: Arc<JitCode>, since: u64, output: &mut Output) {
        let addresses = start..start.saturating_add(code.size);
        let loaded = Loaded { start, code };
        self.forget_shared_frames(addresses.clone());
        for (&address, &frame) in self.frames.range(addresses.clone()) {
            output.push(loaded.name(frame, address, since));
        }
        Arc::make_mut(&mut self.functions).insert(addresses, loaded);
    }

    pub fn relocate(&mut self, from: u64, to: u64, since: u64, output: &mut Output) {
        if let Some((addresses, loaded)) = self.functions.get(from).filter(|(_, loaded)| loaded.start == from)
        {
            let code = loaded.code.clone();
            self.forget_shared_frames(addresses.clone());
            Arc::make_mut(&mut self.functions).remove(addresses);
            self.load(to, code, since, output);
        }
    }

    /// Other processes use them too, so they must not take the name of what comes here next.
    fn forget_shared_frames(&mut self, addresses: Range<u64>) {
        let is_shared = |&address: &u64| self.functions.get(address).is_some_and(|(_, old)| old.is_python());
        let shared: Vec<_> =
            self.frames.range(addresses).map(|(&address, _)| address).filter(is_shared).collect();
        for address in shared {
            self.frames.remove(&address);
        }
    }

    /// With `define` off, it makes no frame for an address that has none yet.
    pub fn frame_info(&mut self, pc: u64, is_return: bool, define: bool, output: &mut Output) -> FrameInfo {
        let address = pc.wrapping_sub(is_return.into());
        let loaded = self.functions.get(address).map(|(_, loaded)| loaded);
        let new_frame = || match loaded {
            // CPython names its code before it runs and never reuses it, so all processes can share its call paths.
            Some(loaded) if loaded.is_python() => output.shared_frame(&loaded.code.name),
            _ => {
                let frame = output.new_frame(Place::Generated);
                output.events.extend(loaded.map(|loaded| loaded.name(frame, address, 0)));
                frame
            }
        };
        let frame = if define { *self.frames.entry(address).or_insert_with(new_frame) } else { UNDEFINED };
        let default_rule = match self.runtime {
            Some(Runtime::Python) => UnwindRule::MaybeFramePointer(Doubt::Trampoline),
            // V8 neither aligns nor clears its frames, so a stale return address would pass for a live one.
            Some(Runtime::Node) => UnwindRule::FramePointer,
            _ if is_return || loaded.is_some_and(|loaded| loaded.code.name.starts_with("JS:")) => {
                UnwindRule::FramePointer
            }
            _ => UnwindRule::MaybeFramePointer(Doubt::UnframedIfUnaligned),
        };
        let (rule, address) =
            loaded.and_then(|loaded| loaded.rule(address, is_return)).unwrap_or((default_rule, address));
        let keeps_frame_pointer = matches!(rule, UnwindRule::FramePointer | UnwindRule::MaybeFramePointer(_));
        FrameInfo { frame, address, rule, reached_by: CallSite::Indirect, keeps_frame_pointer }
    }

    pub fn unwind_info(&self, address: u64) -> Option<&CallFrameInfo> {
        self.functions.get(address)?.1.code.unwind.as_ref()
    }
}

impl Loaded {
    fn is_python(&self) -> bool {
        self.code.name.starts_with("py::") && self.code.lines.is_empty()
    }

    fn name(&self, frame: FrameId, address: u64, since: u64) -> Event {
        let source = self.code.source_at(address - self.start).cloned();
        Event::JitName { frame, since, name: self.code.name.clone(), source }
    }

    /// The rule, and the address as the function's unwind record counts it, where the function tells.
    fn rule(&self, address: u64, is_return: bool) -> Option<(UnwindRule, u64)> {
        let (code, offset) = (&self.code, address - self.start);
        let inferred = |frame| Some((UnwindRule::Inferred { frame, entry: None }, address));
        if let Some(frame) = arch::PYTHON_TRAMPOLINE
            && is_return
            && code.size <= MAX_TRAMPOLINE_SIZE
            && code.name.starts_with("py::")
        {
            return inferred(frame);
        }
        if let Some(unwind) = &code.unwind
            && let Some(address) = unwind.first_address().and_then(|first| first.checked_add(offset))
            && unwind.function_at(address).is_some()
        {
            return Some((UnwindRule::CfiAllRegisters(CfiSource::Jit), address));
        }
        let executed = match &code.frameless_prologue {
            _ if offset == 0 => Some(&[][..]),
            Some(prologue) if !is_return => Some(&prologue[..prologue.len().min(offset as usize)]),
            _ => None,
        };
        match executed.map(arch::read_prologue) {
            Some(FrameShape::Fixed(frame)) => inferred(frame),
            _ if !is_return && self.may_trust_top_of_stack(offset) => {
                Some((UnwindRule::MaybeFramePointer(Doubt::Unframed), address))
            }
            _ => None,
        }
    }

    /// Whether a return address there cannot be a stale one. V8's lower tiers fill every slot of their frames.
    fn may_trust_top_of_stack(&self, offset: u64) -> bool {
        let is = |prefix| self.code.name.starts_with(prefix);
        is("JS:~") || is("JS:^") || offset <= MAX_PROLOGUE_SIZE && !is("py::")
    }
}
