//! Reads the side-band rings of all CPUs as one stream, in which no effect comes before its cause.
//!
//! The rings are read one after another while the kernel goes on writing. A thread can be forked on CPU 0 just after
//! that ring was read, and exit on CPU 63 before that one is. Its exit, taken first, would end a process that is alive.
//! A cause is in its ring before its effect gets a time, though. So the invariant is that a pass gives only the records
//! from before it began, and holds the others back for the next.

use std::os::fd::{AsFd, BorrowedFd};

use super::duplicates::Duplicates;
use crate::kernel::records::{Layout, OwnedMapRequest, Parsed, entries};
use crate::kernel::{Plan, Ring};
use crate::record::Body;

/// With less room than this, a mapping with a long path may have been dropped.
const NEARLY_FULL: usize = 1024;

pub(super) enum Item {
    Map(OwnedMapRequest),
    Record(Body),
}

/// What one pass over the rings gives.
pub(super) struct Pass {
    /// In order, each with its time.
    pub items: Vec<(u64, Item)>,
    /// From when on records may be missing, if a ring was full.
    pub full_since: Option<u64>,
    pub has_read_any: bool,
}

pub(in crate::source::live::pipeline) struct Reader {
    rings: Vec<Ring>,
    layout: Layout,
    /// Only attaching can give a task two sets of events.
    duplicates: Option<Duplicates>,
    bytes: Vec<u8>,
    held_back: Vec<(u64, Item)>,
}

impl Reader {
    pub fn new(rings: Vec<Ring>, plan: &Plan) -> Self {
        let duplicates = plan.with_ids.then(Duplicates::default);
        Self { rings, layout: plan.layout(), duplicates, bytes: Vec::new(), held_back: Vec::new() }
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(Ring::as_fd)
    }

    pub(super) fn has_held_back(&self) -> bool {
        !self.held_back.is_empty()
    }

    pub(super) fn read(&mut self, now: u64) -> Pass {
        let mut pass =
            Pass { items: std::mem::take(&mut self.held_back), full_since: None, has_read_any: false };
        for ring in &mut self.rings {
            self.bytes.clear();
            let free = ring.drain(|entry| entry.copy(0..entry.size(), &mut self.bytes));
            let mut last_time = None;
            let parse = |entry| self.layout.parse(&self.bytes, entry, ring.cpu);
            for (time, parsed) in entries(&self.bytes).filter_map(parse) {
                last_time = Some(time);
                if self.duplicates.as_mut().is_some_and(|duplicates| duplicates.repeats(ring.cpu, &parsed)) {
                    continue;
                }
                match parsed {
                    Parsed::Map(request) => pass.items.push((time, Item::Map((&request).into()))),
                    Parsed::Complete(body) => pass.items.push((time, Item::Record(body))),
                    Parsed::Sample(_) => {}
                }
            }
            pass.has_read_any |= last_time.is_some();
            pass.full_since =
                pass.full_since.into_iter().chain(last_time.filter(|_| free < NEARLY_FULL)).min();
        }
        pass.items.sort_by_key(|&(time, _)| time);
        self.held_back = pass.items.split_off(pass.items.partition_point(|&(time, _)| time <= now));
        pass
    }
}

#[cfg(test)]
mod tests {
    use perf_event_open_sys::bindings::{PERF_RECORD_EXIT, PERF_RECORD_FORK};

    use super::*;

    #[test]
    fn an_exit_waits_for_a_fork_in_a_ring_that_was_read_earlier() {
        let rings = (0..64).map(|cpu| Ring::in_memory(cpu, 4096)).collect();
        let mut reader = Reader::new(rings, &Plan::for_tests(1_000_000));
        let write =
            |ring: &Ring, kind, time| ring.write(kind, &[10 | 10 << 32, 11 | 10 << 32, time, 0, time]);
        let read = |reader: &mut Reader, now| -> Vec<_> {
            let is_fork = |(_, item)| matches!(item, Item::Record(Body::Fork { .. }));
            reader.read(now).items.into_iter().map(is_fork).collect()
        };
        write(&reader.rings[63], PERF_RECORD_EXIT, 102);
        assert!(read(&mut reader, 100).is_empty() && reader.has_held_back());
        write(&reader.rings[0], PERF_RECORD_FORK, 101);
        assert_eq!(read(&mut reader, 200), [true, false]);
    }
}
