//! Reads the side-band rings of all CPUs as one stream.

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
}

impl Reader {
    pub fn new(rings: Vec<Ring>, plan: &Plan) -> Self {
        let duplicates = plan.with_ids.then(Duplicates::default);
        Self { rings, layout: plan.layout(), duplicates, bytes: Vec::new() }
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(Ring::as_fd)
    }

    pub(super) fn read(&mut self) -> Pass {
        let mut pass = Pass { items: Vec::new(), full_since: None, has_read_any: false };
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
        pass
    }
}
