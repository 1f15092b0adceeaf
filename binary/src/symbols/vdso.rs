//! The vDSO is stripped, and its entry points are often just a jump to the function that does the work.

use std::ops::Range;

use super::machine_code::jump_target;
use super::table::SymbolTable;
use crate::image::Image;

/// Each unnamed function that exactly one symbol jumps to, with the start of that symbol.
pub(super) fn bodies(image: &Image, symbols: &SymbolTable) -> Vec<(Range<u64>, u64)> {
    if !image.is_vdso() {
        return Vec::new();
    }
    let body_of = |entry: Range<u64>| {
        let code = image.read_at_address(entry.start, (entry.end - entry.start).min(16))?;
        let target = jump_target(image.elf()?.machine, entry.start, &code)?;
        let body = image.cfi().function_at(target).filter(|body| body.start == target)?;
        symbols.range_at(target).is_none().then_some((body, entry.start))
    };
    let mut bodies: Vec<_> = symbols.ranges().filter_map(body_of).collect();
    bodies.sort_by_key(|(body, _)| body.start);
    bodies.chunk_by(|a, b| a.0 == b.0).filter(|same| same.len() == 1).flatten().cloned().collect()
}
