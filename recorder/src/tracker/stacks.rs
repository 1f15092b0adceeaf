//! Turns a sample into a stack of frames.

use perf_event_open_sys::bindings::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER};

use super::address_space::Resolver;
use super::frames::{Frames, Output};
use super::processes::Process;
use crate::cursor::words;
use crate::event::FrameId;
use crate::record::Sample;
use crate::unwind::{Registers, Stack, Walk};

pub(super) struct Stacks {
    pub frames: Frames,
    /// The latest stack, kept for its memory.
    scratch: Vec<FrameId>,
}

impl Stacks {
    pub fn new(frames: Frames) -> Self {
        Self { frames, scratch: Vec::new() }
    }

    /// The sample's frames, leaf first.
    pub fn unwind(
        &mut self,
        Sample { raw, buffer, .. }: &Sample,
        process: Option<&mut Process>,
        output: &mut Output,
    ) -> &[FrameId] {
        let bytes = &buffer.bytes;
        let ip = raw.ip.map(u64::to_le_bytes);
        let (kernel, user) = match (split_callchain(&bytes[raw.callchain.clone()]), &ip) {
            (([], user), Some(ip)) if raw.in_kernel => (&ip[..], user),
            ((kernel, []), Some(ip)) if !raw.in_kernel => (kernel, &ip[..]),
            (both, _) => both,
        };
        self.scratch.clear();
        for (depth, address) in words(kernel).enumerate() {
            self.scratch.push(self.frames.kernel(address.wrapping_sub((depth > 0).into()), output));
        }
        let registers = Registers::from_sample(raw.register_mask, &bytes[raw.registers.clone()]);
        let pc = registers.map(|registers| registers.pointers().pc).or_else(|| words(user).next());
        let mut too_small_window = None;
        let is_rooted = match (process, pc) {
            (Some(process), Some(pc)) => {
                process.was_sampled = true;
                process.is_in_exec &= raw.in_kernel;
                // The kernel is still loading the program, which has no stack yet.
                let is_loading = raw.in_kernel && (process.is_in_exec || !process.space.is_mapped(pc));
                let mut code = Resolver::new(&mut process.space, &mut self.frames, output);
                let mut walk = Walk { code: &mut code, chain: user, frames: &mut self.scratch };
                match registers {
                    _ if is_loading => true,
                    Some(registers) => {
                        let (address, bytes) = (registers.pointers().sp, &bytes[raw.stack.clone()]);
                        let stack = Stack::new(address, bytes, raw.stack_is_complete);
                        let is_rooted = walk.unwind(&registers, &stack);
                        too_small_window = stack.was_too_small().then_some(bytes.len() as u32);
                        is_rooted
                    }
                    None => {
                        too_small_window = Some(0);
                        walk.follow_chain()
                    }
                }
            }
            _ => !raw.callchain.is_empty(),
        };
        if self.scratch.is_empty() {
            self.scratch.push(self.frames.unknown(output));
        } else if !is_rooted {
            self.scratch.push(self.frames.truncated(too_small_window, output));
        }
        &self.scratch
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
