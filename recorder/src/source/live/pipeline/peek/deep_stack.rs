//! Reads the part of a thread's stack that lies beyond the copy in its sample.

use std::ops::Range;

use crate::ids::Task;
use crate::kernel::records::MapRequest;
use crate::kernel::{procfs, read_memory};
use crate::record::StackHint;
use crate::unwind::{Piece, Stack};

/// The outer frames seldom change, so a piece that is as it was last time is shared and costs no memory.
const PIECE: u64 = 16 << 10;
/// A mapping with no guard below it may be a heap with many stacks, such as Go's, and is then no guide to their ends.
const REACH_IN_HEAP: u64 = 1 << 20;
const LARGEST_GUARD: u64 = 1 << 20;

/// The last hint with a gap that a thread of some program has had, and the end of that thread's stack.
///
/// The program's next run has the same outer frames, and may be over before it gets a hint of its own.
#[derive(Default)]
pub(super) struct Precedent(Option<(StackHint, u64)>);

impl Precedent {
    fn hint_for(&self, sp: u64, end: u64) -> Option<StackHint> {
        let (hint, its_end) = self.0.as_ref()?;
        let moved = |address: u64| address.wrapping_sub(*its_end).wrapping_add(end);
        let gap = moved(hint.gap.start)..moved(hint.gap.end);
        (sp < gap.start).then(|| StackHint { top: moved(hint.top), gap })
    }
}

/// One thread's.
#[derive(Default)]
pub(super) struct DeepStack {
    /// Sorted: the mappings that may hold a stack, each with how far above the stack pointer to read in it.
    mappings: Vec<(Range<u64>, u64)>,
    last: Vec<Piece>,
}

impl DeepStack {
    /// Reads on from the addresses that the sample has `copied`. Gives the pieces, and how many bytes of them are new.
    pub fn read(
        &mut self,
        task: Task,
        copied: Range<u64>,
        hint: Option<&StackHint>,
        precedent: &mut Precedent,
        scratch: &mut Vec<u8>,
    ) -> (Vec<Piece>, usize) {
        let sp = copied.start;
        if self.mapping_at(sp).is_none() {
            self.mappings = stack_mappings(task);
        }
        let (end, reach) = self.mapping_at(sp).map_or((0, 0), |(addresses, reach)| (addresses.end, *reach));
        if let Some(hint) = hint.filter(|hint| !hint.gap.is_empty()) {
            precedent.0 = Some((hint.clone(), end));
        }
        let hint = hint.cloned().or_else(|| precedent.hint_for(sp, end));
        let (mut pieces, mut new_bytes) = (Vec::with_capacity(self.last.len()), 0);
        for range in wanted(copied, end.min(sp.saturating_add(reach)), hint.as_ref()) {
            let length = (range.end - range.start) as usize;
            scratch.resize(scratch.len().max(length), 0);
            let length = read_memory(task.tid, range.start, &mut scratch[..length]).unwrap_or(0);
            let (mut address, mut rest) = (range.start, &scratch[..length]);
            while !rest.is_empty() {
                let (bytes, later) = rest.split_at(rest.len().min((PIECE - address % PIECE) as usize));
                let old = self.last.binary_search_by_key(&address, |piece| piece.address).ok();
                let same = old.map(|index| &self.last[index]).filter(|old| *old.bytes == *bytes);
                new_bytes += if same.is_some() { 0 } else { bytes.len() };
                pieces.push(same.cloned().unwrap_or_else(|| Piece { address, bytes: bytes.into() }));
                (address, rest) = (address + bytes.len() as u64, later);
            }
        }
        self.last.clone_from(&pieces);
        (pieces, new_bytes)
    }

    fn mapping_at(&self, sp: u64) -> Option<&(Range<u64>, u64)> {
        let after = self.mappings.partition_point(|(addresses, _)| addresses.start <= sp);
        self.mappings[..after].last().filter(|(addresses, _)| addresses.contains(&sp))
    }
}

fn stack_mappings(task: Task) -> Vec<(Range<u64>, u64)> {
    let maps = procfs::read(task.pid, &format!("task/{}/maps", task.tid.0)).unwrap_or_default();
    let mut guard_end = 0;
    let with_reach = |MapRequest { addresses, path, .. }| {
        let is_stack = path == b"[stack]" || guard_end == addresses.start;
        guard_end = if path.is_empty() && addresses.end - addresses.start <= LARGEST_GUARD {
            addresses.end
        } else {
            0
        };
        (addresses, if is_stack { Stack::REACH } else { REACH_IN_HEAP })
    };
    procfs::mappings(task.pid, &maps).map(with_reach).collect()
}

/// What is to be read, given the addresses that the sample has copied and the end of their mapping.
fn wanted(
    copied: Range<u64>,
    end: u64,
    hint: Option<&StackHint>,
) -> impl Iterator<Item = Range<u64>> + use<> {
    let hint = hint.filter(|hint| (copied.start..end.saturating_add(Stack::REACH)).contains(&hint.top));
    let end = end.min(hint.map_or(end, |hint| hint.top)).min(copied.start.saturating_add(Stack::REACH)) & !7;
    let start = if copied.end < end { copied.end & !7 } else { end };
    let gap = hint.map_or(0..0, |hint| hint.gap.clone());
    [start..gap.start.min(end), gap.end.max(start)..end].into_iter().filter(|range| !range.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_sample_lacks_and_the_unwinder_needs_is_read() {
        let read = |copied, hint| {
            wanted(copied, 8000, hint).map(|range| (range.start, range.end)).collect::<Vec<_>>()
        };
        let hint = StackHint { top: 7200, gap: 2400..6400 };
        assert_eq!(read(800..1600, None), [(1600, 8000)]);
        assert_eq!(read(800..8000, None), []);
        assert_eq!(read(800..1600, Some(&hint)), [(1600, 2400), (6400, 7200)]);
        assert_eq!(read(800..3200, Some(&hint)), [(6400, 7200)]);
        // The thread has moved to a stack above the one that the hint is for.
        assert_eq!(read(7600..7680, Some(&hint)), [(7680, 8000)]);
    }
}
