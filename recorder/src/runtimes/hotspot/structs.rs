//! The layouts of a JVM, from the tables that HotSpot exports for debuggers.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::runtimes::memory::Memory;

/// The real tables have under 1,000 entries.
const MAX_ENTRIES: u64 = 4096;

/// The exported variables that describe the tables, in the order in which [`Structs::read`] wants their addresses.
pub(super) const VARIABLES: [&str; 10] = [
    "gHotSpotVMStructs",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
    "gHotSpotVMTypes",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset",
];

/// Offsets of fields, unless a comment says otherwise.
#[derive(Debug)]
pub(super) struct Structs {
    /// The addresses of the interpreter's code.
    pub interpreter: Range<u64>,
    pub const_method: u64,
    pub constants: u64,
    pub name_index: u64,
    pub signature_index: u64,
    pub pool_holder: u64,
    pub pool_entries: u64,
    pub class_name: u64,
    pub symbol_length: u64,
    pub symbol_body: u64,
    /// `None` if compiled code cannot be named.
    pub code: Option<CodeStructs>,
}

#[derive(Debug)]
pub(super) struct CodeStructs {
    pub heaps: Vec<CodeHeap>,
    pub block_header_size: u64,
    pub blob_name: u64,
    pub blob_size: u64,
    pub code_start: CodeStart,
    pub method: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum CodeStart {
    Pointer(u64),
    Offset(u64),
}

/// A part of the code cache. Its map has a byte for each segment, which says how far back its block starts.
#[derive(Debug)]
pub(super) struct CodeHeap {
    pub addresses: Range<u64>,
    pub map: u64,
    pub segment_bits: u32,
}

/// By `Type::_field`, its offset or its address; by `Type`, its size.
struct Tables(FxHashMap<String, u64>);

impl Structs {
    /// `None` until the JVM has made its interpreter.
    pub fn read(memory: &mut dyn Memory, variables: [u64; VARIABLES.len()]) -> Option<Self> {
        let tables = Tables::read(memory, variables)?;
        let queue = memory.u64(tables.get("AbstractInterpreter::_code")?, 0)?;
        let start = memory.u64(queue, tables.get("StubQueue::_stub_buffer")?)?;
        let size = memory.u32(queue, tables.get("StubQueue::_buffer_limit")?)?;
        Some(Self {
            interpreter: start..start.checked_add(size.into())?,
            const_method: tables.get("Method::_constMethod")?,
            constants: tables.get("ConstMethod::_constants")?,
            name_index: tables.get("ConstMethod::_name_index")?,
            signature_index: tables.get("ConstMethod::_signature_index")?,
            pool_holder: tables.get("ConstantPool::_pool_holder")?,
            pool_entries: tables.get("ConstantPool")?,
            class_name: tables.get("Klass::_name")?,
            symbol_length: tables.get("Symbol::_length")?,
            symbol_body: tables.get("Symbol::_body")?,
            code: CodeStructs::read(memory, &tables),
        })
    }

    /// For the fuzzer, which would hardly ever come upon valid tables.
    pub fn made_up() -> Self {
        let code = CodeStructs {
            heaps: vec![CodeHeap { addresses: 256..4096, map: 128, segment_bits: 6 }],
            block_header_size: 8,
            blob_name: 0,
            blob_size: 8,
            code_start: CodeStart::Offset(12),
            method: 16,
        };
        Self {
            interpreter: 256..320,
            const_method: 8,
            constants: 8,
            name_index: 16,
            signature_index: 18,
            pool_holder: 8,
            pool_entries: 16,
            class_name: 8,
            symbol_length: 0,
            symbol_body: 2,
            code: Some(code),
        }
    }
}

impl CodeStructs {
    fn read(memory: &mut dyn Memory, tables: &Tables) -> Option<Self> {
        let either = |first, second| tables.get(first).or(tables.get(second));
        let array = memory.u64(tables.get("CodeCache::_heaps")?, 0)?;
        let count = memory.u32(array, either("GrowableArrayBase::_len", "GenericGrowableArray::_len")?)?;
        let items = memory.u64(array, tables.get("GrowableArray<int>::_data")?)?;
        let (low, high) =
            (tables.get("VirtualSpace::_low_boundary")?, tables.get("VirtualSpace::_high_boundary")?);
        let heap = |index: u64| {
            let heap = memory.u64(items, 8 * index)?;
            let space = heap.checked_add(tables.get("CodeHeap::_memory")?)?;
            Some(CodeHeap {
                addresses: memory.u64(space, low)?..memory.u64(space, high)?,
                map: memory.u64(heap.checked_add(tables.get("CodeHeap::_segmap")?)?, low)?,
                segment_bits: memory
                    .u32(heap, tables.get("CodeHeap::_log2_segment_size")?)
                    .filter(|&bits| bits < 16)?,
            })
        };
        let pointer = tables.get("CodeBlob::_code_begin").map(CodeStart::Pointer);
        Some(Self {
            heaps: (0..count.min(8).into()).map(heap).collect::<Option<_>>()?,
            block_header_size: tables.get("HeapBlock")?,
            blob_name: tables.get("CodeBlob::_name")?,
            blob_size: tables.get("CodeBlob::_size")?,
            code_start: pointer.or(tables.get("CodeBlob::_code_offset").map(CodeStart::Offset))?,
            method: either("CompiledMethod::_method", "nmethod::_method")?,
        })
    }
}

impl Tables {
    fn read(memory: &mut dyn Memory, variables: [u64; VARIABLES.len()]) -> Option<Self> {
        let values: Vec<_> =
            variables.iter().map(|&address| memory.u64(address, 0)).collect::<Option<_>>()?;
        let [fields, field_stride, owner, name, offset, address, types, type_stride, type_name, size] =
            values[..]
        else {
            return None;
        };
        let mut tables = FxHashMap::default();
        let text = |memory: &mut dyn Memory, entry, field| {
            let pointer = memory.u64(entry, field)?;
            memory.c_string(pointer)
        };
        let entries = |first: u64, stride: u64| {
            (0..MAX_ENTRIES).map(move |index| first.wrapping_add(stride.wrapping_mul(index)))
        };
        for entry in entries(fields, field_stride) {
            let Some(owner) = text(memory, entry, owner) else { break };
            // A static field has only an address, and any other only an offset.
            let place = memory.u64(entry, offset)? | memory.u64(entry, address)?;
            tables.insert(format!("{owner}::{}", text(memory, entry, name)?), place);
        }
        for entry in entries(types, type_stride) {
            let Some(name) = text(memory, entry, type_name) else { break };
            tables.insert(name, memory.u64(entry, size)?);
        }
        Some(Self(tables))
    }

    fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }
}
