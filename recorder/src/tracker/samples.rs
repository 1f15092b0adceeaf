//! Turns a sample into a stack and a weight.

use perf_event_open_sys::bindings::{PERF_CONTEXT_KERNEL, PERF_CONTEXT_MAX, PERF_CONTEXT_USER};

use super::address_space::Resolver;
use super::{Thread, Tracker};
use crate::cursor::words;
use crate::event::{Event, FrameId, SampleKind, StackChange};
use crate::record::{Sample, Storm, Trigger};
use crate::unwind::{Registers, Stack, Walk};

impl Tracker {
    pub(super) fn sample(&mut self, time: u64, sample: &Sample) {
        let (task, tid) = (sample.raw.task, sample.raw.task.tid);
        if self.sampling_since.is_none() || self.is_ours(task.pid) {
            return;
        }
        if sample.trigger == Trigger::Tick && !self.threads.contains_key(&tid) {
            self.meet_process(time, task.pid);
            self.start_thread(time, task, None);
        }
        if !self.threads.get_mut(&tid).is_some_and(|thread| thread.accepts_source(sample)) {
            return;
        }
        let has_switches = self.has_switches();
        if has_switches {
            self.seen_running(time, tid, sample.cpu);
            self.charge(time, sample.cpu);
        }
        self.cpu(sample.cpu).drops_samples = false;
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        if !has_switches && sample.trigger == Trigger::Tick {
            thread.clock.estimate(sample.weight_ns);
        }
        if self.is_blind {
            thread.clock.note_loss();
            self.output.push(Event::Lost { span: time..time, records: 1 });
            return;
        }
        let kind = match (sample.trigger, has_switches && thread.clock.is_early(self.timing)) {
            (Trigger::Switch, _) => None,
            (Trigger::Burst, true) if self.timing.storm == Storm::InBurst => Some(SampleKind::Burst),
            (Trigger::Burst, _) => return,
            (Trigger::Tick, true) => Some(SampleKind::EarlyTick),
            (Trigger::Tick, false) => {
                thread.clock.tick(sample.weight_ns);
                self.report_unsampled(time, tid, 1);
                Some(SampleKind::Tick)
            }
        };
        self.unwind(sample);
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        match kind {
            None => thread.blocking_stack.clone_from(&self.scratch),
            Some(kind) => {
                let stack = thread.change_stack(&self.scratch);
                self.output.push(Event::Sample { time, tid, kind, weight_ns: sample.weight_ns, stack });
            }
        }
    }

    /// Leaves the sample's frames in `scratch`, leaf first.
    fn unwind(&mut self, Sample { raw, buffer, .. }: &Sample) {
        let bytes = &buffer.bytes;
        let ip = raw.ip.map(u64::to_le_bytes);
        let (kernel, user) = match (split_callchain(&bytes[raw.callchain.clone()]), &ip) {
            (([], user), Some(ip)) if raw.in_kernel => (&ip[..], user),
            ((kernel, []), Some(ip)) if !raw.in_kernel => (kernel, &ip[..]),
            (both, _) => both,
        };
        self.scratch.clear();
        for (depth, address) in words(kernel).enumerate() {
            self.scratch.push(self.frames.kernel(address.wrapping_sub((depth > 0).into()), &mut self.output));
        }
        let registers = Registers::from_sample(raw.register_mask, &bytes[raw.registers.clone()]);
        let pc = registers.map(|registers| registers.pointers().pc).or_else(|| words(user).next());
        let is_rooted = match (self.processes.get_mut(&raw.task.pid), pc) {
            (Some(process), Some(pc)) => {
                process.was_sampled = true;
                process.is_in_exec &= raw.in_kernel;
                // The kernel is still loading the program, which has no stack yet.
                let is_loading = raw.in_kernel && (process.is_in_exec || !process.space.is_mapped(pc));
                let mut code = Resolver::new(&mut process.space, &mut self.frames, &mut self.output);
                let mut walk = Walk { code: &mut code, chain: user, frames: &mut self.scratch };
                match registers {
                    _ if is_loading => true,
                    Some(registers) => {
                        let (address, bytes) = (registers.pointers().sp, &bytes[raw.stack.clone()]);
                        walk.unwind(&registers, &Stack { address, bytes, is_complete: raw.stack_is_complete })
                    }
                    None => walk.follow_chain(),
                }
            }
            _ => !raw.callchain.is_empty(),
        };
        if self.scratch.is_empty() {
            self.scratch.push(self.frames.unknown(&mut self.output));
        } else if !is_rooted {
            self.scratch.push(self.frames.truncated(&mut self.output));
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

impl Thread {
    pub(super) fn change_stack(&mut self, leaf_first: &[FrameId]) -> StackChange {
        let kept =
            self.last_stack.iter().zip(leaf_first.iter().rev()).take_while(|(old, new)| old == new).count();
        self.last_stack.truncate(kept);
        self.last_stack.extend(leaf_first.iter().rev().skip(kept));
        StackChange { kept: kept as u32, added: self.last_stack[kept..].to_vec() }
    }

    fn accepts_source(&mut self, sample: &Sample) -> bool {
        let Some(id) = sample.raw.id else { return true };
        let known =
            self.sources.iter().find(|&&(cpu, trigger, _)| (cpu, trigger) == (sample.cpu, sample.trigger));
        let accepts = known.is_none_or(|&(_, _, first)| first == id);
        if known.is_none() {
            self.sources.push((sample.cpu, sample.trigger, id));
        }
        accepts
    }
}
