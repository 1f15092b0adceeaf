//! Finds the piece of generated code that holds an address.

use std::ops::Range;

use super::structs::{CodeStart, CodeStructs};
use crate::runtimes::memory::Memory;

const FREE_SEGMENT: u8 = 0xff;
/// A hop goes back by up to 254 segments, and few methods need two.
const MAX_HOPS: usize = 1024;

pub(super) struct Blob {
    /// Of its header.
    pub address: u64,
    pub code: Range<u64>,
    pub content: Content,
}

pub(super) enum Content {
    Method(u64),
    /// The JVM's name for it.
    Stub(String),
}

pub(super) fn blob_at(memory: &mut dyn Memory, structs: &CodeStructs, pc: u64) -> Option<Blob> {
    let heap = structs.heaps.iter().find(|heap| heap.addresses.contains(&pc))?;
    let (mut segment, mut hops) = ((pc - heap.addresses.start) >> heap.segment_bits, 0..MAX_HOPS);
    loop {
        hops.next()?;
        match memory.u8(heap.map, segment)? {
            0 => break,
            FREE_SEGMENT => return None,
            back => segment = segment.checked_sub(back.into())?,
        }
    }
    let address =
        (heap.addresses.start + (segment << heap.segment_bits)).checked_add(structs.block_header_size)?;
    let start = match structs.code_start {
        CodeStart::Pointer(field) => memory.u64(address, field)?,
        CodeStart::Offset(field) => address.checked_add(memory.u32(address, field)?.into())?,
    };
    let code = start..address.checked_add(memory.u32(address, structs.blob_size)?.into())?;
    if start < address || !code.contains(&pc) || code.end > heap.addresses.end {
        return None;
    }
    let name = memory.u64(address, structs.blob_name)?;
    let content = match memory.c_string(name)? {
        name if name.ends_with("nmethod") => Content::Method(memory.u64(address, structs.method)?),
        name => Content::Stub(name),
    };
    Some(Blob { address, code, content })
}
