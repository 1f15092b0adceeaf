//! An ELF file's layout: segments, sections and build id.
//!
//! The structures are the `object` crate's, but not its `ElfFile`. That wants the file mapped or keeps all that
//! it has read, and refuses a file whose section table is damaged, though such a program still runs.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::pod::{self, Pod};
use object::read::elf::{FileHeader, NoteIterator};

use super::Image;

const MAX_NOTES: u64 = 1 << 20;
const MAX_SECTION_NAME: usize = 256;

/// The headers of a 64-bit little-endian ELF file.
#[derive(Debug, Default)]
pub struct Elf {
    /// An `EM_` constant.
    pub machine: u16,
    /// The address at which a program starts.
    pub entry: u64,
    pub segments: Vec<Segment>,
    /// By section index; empty if the section table is missing or damaged.
    pub sections: Vec<Section>,
    /// Empty if the file has none.
    pub build_id: Vec<u8>,
}

/// A program header.
#[derive(Debug, Clone, Copy)]
pub struct Segment {
    /// A `PT_` constant.
    pub kind: u32,
    pub is_executable: bool,
    pub offset: u64,
    pub address: u64,
    pub file_size: u64,
}

/// A section header.
#[derive(Debug, Clone)]
pub struct Section {
    pub name: Vec<u8>,
    /// An `SHT_` constant.
    pub kind: u32,
    pub(crate) flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub(crate) link: u32,
}

impl Elf {
    pub(super) fn parse(image: &Image) -> Option<Self> {
        let bytes = image.read(0, size_of::<FileHeader64<LE>>() as u64)?;
        let header = FileHeader64::<LE>::parse(&*bytes).ok().filter(|header| header.is_little_endian())?;
        let segments: Vec<_> = read_table(image, header.e_phoff(LE), header.e_phnum(LE).into())?
            .iter()
            .map(|segment: &ProgramHeader64<LE>| Segment {
                kind: segment.p_type.get(LE),
                is_executable: segment.p_flags.get(LE) & elf::PF_X != 0,
                offset: segment.p_offset.get(LE),
                address: segment.p_vaddr.get(LE),
                file_size: segment.p_filesz.get(LE),
            })
            .collect();
        let sections = read_sections(image, header).unwrap_or_default();
        let note_sections = sections.iter().filter(|s| s.kind == elf::SHT_NOTE).map(|s| (s.offset, s.size));
        let note_segments =
            segments.iter().filter(|s| s.kind == elf::PT_NOTE).map(|s| (s.offset, s.file_size));
        let build_id = note_sections
            .chain(note_segments)
            .find_map(|(offset, size)| build_id_in(&image.read(offset, size.min(MAX_NOTES))?))
            .unwrap_or_default();
        Some(Self { machine: header.e_machine(LE), entry: header.e_entry(LE), segments, sections, build_id })
    }

    /// The named section, if its bytes are in this file. `.zdebug_x` answers for `.debug_x`.
    pub fn section(&self, name: &str) -> Option<&Section> {
        let is_old_compressed_form = |section: &Section| {
            name.starts_with(".debug_") && section.name.strip_prefix(b".z") == Some(&name.as_bytes()[1..])
        };
        self.sections
            .iter()
            .filter(|section| section.kind != elf::SHT_NOBITS)
            .find(|section| section.name == name.as_bytes() || is_old_compressed_form(section))
    }

    /// The section of code that holds `address`.
    pub fn code_section_at(&self, address: u64) -> Option<&Section> {
        self.sections.iter().find(|section| section.is_code() && section.addresses().contains(&address))
    }

    /// The address that the file states for the code at `offset`.
    ///
    /// Going byte by byte, and not by a bias for each mapping, is right even where segments share a page.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let holds = |segment: &&Segment| offset.wrapping_sub(segment.offset) < segment.file_size;
        let segment = self.loads().filter(holds).max_by_key(|segment| segment.is_executable)?;
        Some(segment.address.wrapping_add(offset.wrapping_sub(segment.offset)))
    }

    /// Where the byte at `address` is in the file.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let segment =
            self.loads().find(|segment| address.wrapping_sub(segment.address) < segment.file_size)?;
        segment.offset.checked_add(address.wrapping_sub(segment.address))
    }

    /// The lowest loaded address, from which a profile counts its relative addresses.
    pub fn base_address(&self) -> u64 {
        self.loads().map(|segment| segment.address).min().unwrap_or(0)
    }

    /// The segments that are mapped into a process.
    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }
}

impl Section {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    pub fn is_code(&self) -> bool {
        self.flags & u64::from(elf::SHF_EXECINSTR) != 0
    }

    /// Whether it holds PLT stubs: `.plt`, its parts such as `.plt.sec` and `.plt.got`, or `.iplt`.
    pub fn is_plt(&self) -> bool {
        self.is_code() && (self.name.starts_with(b".plt") || self.name == b".iplt")
    }
}

fn read_table<T: Pod>(image: &Image, offset: u64, count: u64) -> Option<Vec<T>> {
    let bytes = image.read(offset, count.checked_mul(size_of::<T>() as u64)?)?;
    Some(pod::slice_from_all_bytes(&bytes).ok()?.to_vec())
}

fn read_sections(image: &Image, header: &FileHeader64<LE>) -> Option<Vec<Section>> {
    let offset = Some(header.e_shoff(LE)).filter(|&offset| offset != 0)?;
    // Counts that overflow the file header stand in the first section.
    let first: SectionHeader64<LE> = *read_table(image, offset, 1)?.first()?;
    let count = if header.e_shnum(LE) == 0 { first.sh_size.get(LE) } else { header.e_shnum(LE).into() };
    let names_index = if header.e_shstrndx(LE) == elf::SHN_XINDEX {
        first.sh_link.get(LE)
    } else {
        header.e_shstrndx(LE).into()
    };
    let headers: Vec<SectionHeader64<LE>> = read_table(image, offset, count)?;
    let names = headers.get(names_index as usize)?;
    let names = image.read(names.sh_offset.get(LE), names.sh_size.get(LE))?;
    let name_at = |start: u32| {
        let rest = names.get(start as usize..).unwrap_or_default();
        rest.iter().copied().take(MAX_SECTION_NAME).take_while(|&byte| byte != 0).collect()
    };
    let sections = headers.iter().map(|section| Section {
        name: name_at(section.sh_name.get(LE)),
        kind: section.sh_type.get(LE),
        flags: section.sh_flags.get(LE),
        address: section.sh_addr.get(LE),
        offset: section.sh_offset.get(LE),
        size: section.sh_size.get(LE),
        link: section.sh_link.get(LE),
    });
    Some(sections.collect())
}

/// The GNU build id among these ELF notes.
pub fn build_id_in(notes: &[u8]) -> Option<Vec<u8>> {
    let mut notes = NoteIterator::<FileHeader64<LE>>::new(LE, 4, notes).ok()?;
    while let Some(note) = notes.next().ok()? {
        if note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID {
            return Some(note.desc().to_vec());
        }
    }
    None
}
