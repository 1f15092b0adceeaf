//! Finds the unwind entry that covers an address, in `.eh_frame` or `.debug_frame`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, UnwindContext, UnwindSection, UnwindTableRow,
};
use object::elf::PT_GNU_EH_FRAME;

use super::Image;

/// Only AArch64's dialect knows `DW_CFA_AARCH64_negate_ra_state`, and it reads every other entry alike.
const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = FrameDescriptionEntry<Slice<'a>>;

/// One section of call frame information. Addresses are as the file states them.
#[derive(Default)]
pub struct CallFrameInfo {
    data: Vec<u8>,
    address: u64,
    is_debug_frame: bool,
    index: Index,
}

enum Index {
    /// The linker's table, `.eh_frame_hdr`.
    Header { data: Vec<u8>, address: u64 },
    /// Each entry's first address and its offset in the section, sorted.
    Built(Vec<(u64, usize)>),
}

impl Default for Index {
    fn default() -> Self {
        Self::Built(Vec::new())
    }
}

/// The rules that hold at one address.
pub struct Row<'a> {
    pub rules: UnwindTableRow<usize>,
    /// The column that holds the return address.
    pub return_address: gimli::Register,
    /// The first address that the row's entry covers.
    pub function_start: u64,
    pub is_signal_frame: bool,
    pub encoding: gimli::Encoding,
    /// The section's bytes, into which the rules' expressions point.
    pub section: &'a [u8],
}

impl CallFrameInfo {
    pub(super) fn eh_frame(image: &Image) -> Self {
        Self::try_eh_frame(image).unwrap_or_default()
    }

    fn try_eh_frame(image: &Image) -> Option<Self> {
        let elf = image.elf()?;
        let header = elf
            .segments
            .iter()
            .find(|segment| segment.kind == PT_GNU_EH_FRAME)
            .and_then(|segment| Some((image.read(segment.offset, segment.file_size)?, segment.address)));
        let parsed = header.as_ref().and_then(|(data, address)| {
            EhFrameHdr::new(data, LittleEndian)
                .parse(&BaseAddresses::default().set_eh_frame_hdr(*address), 8)
                .ok()
        });
        let (data, address) = match elf.section(".eh_frame") {
            Some(section) => (image.section_data(".eh_frame")?, section.address),
            None => {
                // With no section table, it reaches at most to the end of its segment.
                let address = parsed.as_ref()?.eh_frame_ptr().direct().ok()?;
                let segment = elf.loads().find(|load| address.wrapping_sub(load.address) < load.file_size)?;
                let length = segment.file_size - address.wrapping_sub(segment.address);
                (image.read_at_address(address, length)?, address)
            }
        };
        let has_table = parsed.is_some_and(|parsed| parsed.table().is_some());
        Some(match header.filter(|_| has_table) {
            Some((header, header_address)) => Self {
                data,
                address,
                is_debug_frame: false,
                index: Index::Header { data: header, address: header_address },
            },
            None => Self::indexed(data, address, false),
        })
    }

    /// Builds the index that the section lacks.
    pub fn indexed(data: Vec<u8>, address: u64, is_debug_frame: bool) -> Self {
        let mut info = Self { data, address, is_debug_frame, index: Index::default() };
        let mut starts = if is_debug_frame {
            entry_starts(&info.as_debug_frame(), &info.bases())
        } else {
            entry_starts(&info.as_eh_frame(), &info.bases())
        };
        starts.sort_unstable();
        info.index = Index::Built(starts);
        info
    }

    /// The addresses of the function whose entry covers `address`.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.entry_at(address).map(|entry| entry.initial_address()..entry.end_address())
    }

    /// The lowest address that an entry covers, where the index is our own.
    pub fn first_address(&self) -> Option<u64> {
        match &self.index {
            Index::Built(starts) => starts.first().map(|&(start, _)| start),
            Index::Header { .. } => None,
        }
    }

    pub fn row_at(&self, address: u64, context: &mut UnwindContext<usize>) -> Option<Row<'_>> {
        let entry = self.entry_at(address)?;
        let rules = if self.is_debug_frame {
            entry.unwind_info_for_address(&self.as_debug_frame(), &self.bases(), context, address)
        } else {
            entry.unwind_info_for_address(&self.as_eh_frame(), &self.bases(), context, address)
        };
        Some(Row {
            rules: rules.ok()?.clone(),
            return_address: entry.cie().return_address_register(),
            function_start: entry.initial_address(),
            is_signal_frame: entry.is_signal_trampoline(),
            encoding: entry.cie().encoding(),
            section: &self.data,
        })
    }

    fn entry_at(&self, address: u64) -> Option<Entry<'_>> {
        let bases = self.bases();
        let offset = match &self.index {
            Index::Header { data, .. } => {
                let header = EhFrameHdr::new(data, LittleEndian).parse(&bases, 8).ok()?;
                let pointer = header.table()?.lookup(address, &bases).ok()?.direct().ok()?;
                usize::try_from(pointer.checked_sub(self.address)?).ok()?
            }
            Index::Built(starts) => {
                starts[starts.partition_point(|&(start, _)| start <= address).checked_sub(1)?].1
            }
        };
        let entry = if self.is_debug_frame {
            self.as_debug_frame().fde_from_offset(&bases, offset.into(), DebugFrame::cie_from_offset)
        } else {
            self.as_eh_frame().fde_from_offset(&bases, offset.into(), EhFrame::cie_from_offset)
        };
        entry.ok().filter(|entry| entry.contains(address))
    }

    fn bases(&self) -> BaseAddresses {
        let bases = BaseAddresses::default().set_eh_frame(self.address);
        match self.index {
            Index::Header { address, .. } => bases.set_eh_frame_hdr(address),
            Index::Built(_) => bases,
        }
    }

    fn as_eh_frame(&self) -> EhFrame<Slice<'_>> {
        let mut section = EhFrame::new(&self.data, LittleEndian);
        section.set_vendor(VENDOR);
        section
    }

    fn as_debug_frame(&self) -> DebugFrame<Slice<'_>> {
        let mut section = DebugFrame::new(&self.data, LittleEndian);
        section.set_vendor(VENDOR);
        section
    }
}

fn entry_starts<'a, S: UnwindSection<Slice<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<(u64, usize)> {
    let mut starts = Vec::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        // The linker leaves the entries of discarded functions at address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.initial_address() != 0
            && entry.len() != 0
        {
            starts.push((entry.initial_address(), entry.offset()));
        }
    }
    starts
}
