//! Turns a sample into a stack of frames.

use std::sync::Arc;

use perf_event_open_sys::bindings::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER};

use super::address_space::{AddressSpace, Resolver};
use super::depth::{Depths, HintState};
use super::frames::{Frames, Output};
use super::processes::Process;
use super::scripts::{Native, Scripts};
use crate::cursor::words;
use crate::event::FrameId;
use crate::record::Sample;
use crate::unwind::{Registers, Stack, Visit, Walk};

pub(super) struct Stacks {
    pub frames: Frames,
    pub depths: Depths,
    scripts: Scripts,
    /// These two are of the latest stack, and are kept for their memory.
    scratch: Vec<FrameId>,
    visits: Vec<Visit>,
}

/// How a stack ends.
enum End {
    Root,
    /// With the size of the stack window, if that was too small.
    Truncated(Option<u32>),
}

impl Stacks {
    pub fn new(frames: Frames) -> Self {
        let (depths, scripts) = Default::default();
        Self { frames, depths, scripts, scratch: Vec::new(), visits: Vec::new() }
    }

    /// The sample's frames, leaf first.
    pub fn unwind(
        &mut self,
        sample: &Sample,
        process: Option<&mut Process>,
        hints: &mut HintState,
        output: &mut Output,
    ) -> &[FrameId] {
        let (raw, bytes) = (&sample.raw, &sample.buffer.bytes);
        let ip = raw.ip.map(u64::to_le_bytes);
        let (kernel, user) = match (split_callchain(&bytes[raw.callchain.clone()]), &ip) {
            (([], user), Some(ip)) if raw.in_kernel => (&ip[..], user),
            ((kernel, []), Some(ip)) if !raw.in_kernel => (kernel, &ip[..]),
            (both, _) => both,
        };
        self.scratch.clear();
        self.visits.clear();
        for (depth, address) in words(kernel).enumerate() {
            self.scratch.push(self.frames.kernel(address.wrapping_sub((depth > 0).into()), output));
        }
        let registers = Registers::from_sample(raw.register_mask, &bytes[raw.registers.clone()]);
        let pc = registers.map(|registers| registers.pointers().pc).or_else(|| words(user).next());
        let end = match (process, pc) {
            (Some(process), Some(pc)) => {
                process.was_sampled = true;
                process.is_in_exec &= raw.in_kernel;
                // The kernel is still loading the program, which has no stack yet.
                let is_loading = raw.in_kernel && (process.is_in_exec || !process.space.is_mapped(pc));
                match registers {
                    _ if is_loading => End::Root,
                    Some(registers) => {
                        self.unwind_user(sample, (&registers, user), &mut process.space, hints, output)
                    }
                    None => {
                        let is_rooted =
                            self.walk(&mut process.space, user, output, |walk| walk.follow_chain());
                        if is_rooted { End::Root } else { End::Truncated(Some(0)) }
                    }
                }
            }
            _ if raw.callchain.is_empty() => End::Truncated(None),
            _ => End::Root,
        };
        match end {
            _ if self.scratch.is_empty() => self.scratch.push(self.frames.unknown(output)),
            End::Truncated(window) => self.scratch.push(self.frames.truncated(window, output)),
            End::Root => {}
        }
        &self.scratch
    }

    fn walk(
        &mut self,
        space: &mut AddressSpace,
        chain: &[u8],
        output: &mut Output,
        go: impl FnOnce(&mut Walk<'_, Resolver<'_>>) -> bool,
    ) -> bool {
        let code = &mut Resolver::new(space, &mut self.frames, output);
        go(&mut Walk { code, chain, frames: &mut self.scratch, visits: &mut self.visits })
    }

    fn unwind_user(
        &mut self,
        sample: &Sample,
        (registers, chain): (&Registers, &[u8]),
        space: &mut AddressSpace,
        hints: &mut HintState,
        output: &mut Output,
    ) -> End {
        let (raw, peek) = (&sample.raw, sample.peek.as_deref());
        let mut stack = Stack::new(
            registers.pointers().sp,
            &sample.buffer.bytes[raw.stack.clone()],
            raw.stack_is_complete,
        );
        stack.pieces = peek.map_or(&[], |peek| &peek.pieces);
        let is_rooted = self.walk(space, chain, output, |walk| walk.unwind(registers, &stack));

        // The kernel's chain may lead to the root past the frames that the copy lacks.
        let has_gap = self.visits.windows(2).any(|pair| pair[0].index + 1 != pair[1].index);
        let (has_pieces, is_cut) = (!stack.pieces.is_empty(), (!is_rooted || has_gap) && stack.was_overrun());
        if let Some(program) = space.program {
            self.depths.count(program, if has_pieces { stack.was_left() } else { is_cut });
        }
        if has_pieces && is_cut {
            self.depths.note_miss(raw.task, hints);
        } else if has_pieces && is_rooted {
            self.depths.note_whole(raw.task, hints, &self.visits);
        }

        if let Some(jvm) = &space.residents.jvm {
            for visit in &self.visits {
                let method = visit.fp.and_then(|fp| jvm.method_of(visit.address, fp, &stack));
                if let Some(name) = method.and_then(|method| space.java_methods.get(&method)) {
                    self.scratch[visit.index] = output.shared_frame(name);
                }
            }
        }
        if let Some(interpreter) = &space.residents.interpreter {
            // Just after an exec, the reader may still have taken the process for its earlier program.
            let read =
                peek.and_then(|peek| peek.script.as_ref()).filter(|(read, _)| Arc::ptr_eq(read, interpreter));
            let gap = self.frames.unknown(output);
            let native = Native { frames: &mut self.scratch, visits: &self.visits, is_rooted, gap };
            let is_generated = |address| space.is_generated(address);
            self.scripts.merge(&**interpreter, read.map(|(_, script)| script), native, is_generated, output);
        }
        let is_window_small = is_cut && !stack.is_complete;
        if is_rooted {
            End::Root
        } else {
            End::Truncated(is_window_small.then_some(stack.bytes.len() as u32))
        }
    }
}

/// The kernel's part of a call chain and the user's, each of which follows a marker.
fn split_callchain(chain: &[u8]) -> (&[u8], &[u8]) {
    let after = |marker: u64| {
        let Some(start) = words(chain).position(|word| word == marker) else { return &[][..] };
        let rest = &chain[8 * (start + 1)..];
        &rest[..8 * words(rest).take_while(|&word| word < PERF_CONTEXT_MAX).count()]
    };
    (after(PERF_CONTEXT_KERNEL), after(PERF_CONTEXT_USER))
}
