//! Gives each distinct address one frame, shared by all processes that run the same file.

use std::collections::hash_map::Entry;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use crate::arch::CallSite;
use crate::event::{Event, FrameId, ImageId, ImageInfo, Place};
use crate::record::MappedFile;
use crate::unwind::{CfiContext, CfiSource, FrameInfo, RuleFinder, UnwindRule};
use forkprof_binary::image::{CallFrameInfo, Row};

/// The events so far, and the numbering of what they define.
#[derive(Default)]
pub(super) struct Output {
    pub events: Vec<Event>,
    images: u32,
    frames: u32,
    shared: FxHashMap<Arc<str>, FrameId>,
}

impl Output {
    pub fn push(&mut self, event: Event) {
        self.events.push(event);
    }

    pub fn new_frame(&mut self, place: Place) -> FrameId {
        self.push(Event::Frame(place));
        self.frames += 1;
        FrameId(self.frames - 1)
    }

    /// The one frame for all generated code of this name. It must never get another name.
    pub fn shared_frame(&mut self, name: &Arc<str>) -> FrameId {
        if let Some(&frame) = self.shared.get(name) {
            return frame;
        }
        let frame = self.new_frame(Place::Generated);
        self.push(Event::JitName { frame, since: 0, name: name.clone(), source: None });
        self.shared.insert(name.clone(), frame);
        frame
    }

    fn new_image(&mut self, file: &MappedFile) -> ImageId {
        let elf = file.image.as_ref().and_then(|image| image.elf());
        let contents = file.image.as_ref().map(|image| image.contents());
        self.push(Event::Image(Box::new(ImageInfo {
            path: file.path.as_os_str().as_bytes().to_vec(),
            build_id: elf.map(|elf| elf.build_id.clone()).unwrap_or_default(),
            base_address: elf.map_or(0, |elf| elf.base_address()),
            stamp: contents.map(|contents| contents.stamp()).unwrap_or_default(),
            fingerprint: contents.map_or(0, |contents| contents.fingerprint()),
            image: file.image.clone(),
        })));
        self.images += 1;
        ImageId(self.images - 1)
    }
}

#[derive(Default)]
pub(super) struct Frames {
    symbol_dirs: Arc<[PathBuf]>,
    modules: FxHashMap<u64, Module>,
    others: FxHashMap<Option<u64>, FrameId>,
    /// By the size of the window, where that was the cause.
    truncated: FxHashMap<Option<u32>, FrameId>,
    cfi_context: Box<CfiContext>,
}

/// A file in which a sample has fallen.
struct Module {
    file: Weak<MappedFile>,
    image: ImageId,
    finder: Option<RuleFinder>,
    /// By file offset, and whether that is a return address. A frame is defined only once a stack holds it.
    infos: FxHashMap<(u64, bool), FrameInfo>,
    /// What the machine code says where the CFI has failed. By address, and whether a return address follows.
    rules_from_code: FxHashMap<(u64, bool), UnwindRule>,
    frame_pointer_offsets: FxHashMap<(u64, bool), Option<u32>>,
}

/// The frame of an address that no stack has held yet.
pub(super) const UNDEFINED: FrameId = FrameId(u32::MAX);

impl Frames {
    pub fn new(symbol_dirs: Arc<[PathBuf]>) -> Self {
        Self { symbol_dirs, ..Self::default() }
    }

    /// With `define` off, it makes no frame for an address that has none yet.
    pub fn native(
        &mut self,
        file: &Arc<MappedFile>,
        (offset, is_return): (u64, bool),
        define: bool,
        output: &mut Output,
    ) -> FrameInfo {
        let module = module(&mut self.modules, file, &self.symbol_dirs, output);
        let info = match module.infos.entry((offset, is_return)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                let instruction = offset.wrapping_sub(is_return.into());
                let address = file.image.as_ref().and_then(|image| image.elf()?.address_of(instruction));
                slot.insert(match (&module.finder, address) {
                    (Some(finder), Some(address)) => finder.find(
                        address.wrapping_add(is_return.into()),
                        is_return,
                        UNDEFINED,
                        &mut self.cfi_context,
                    ),
                    _ => FrameInfo {
                        frame: UNDEFINED,
                        address: instruction,
                        rule: UnwindRule::Unknown,
                        reached_by: CallSite::Indirect,
                        keeps_frame_pointer: false,
                    },
                })
            }
        };
        if define && info.frame == UNDEFINED {
            info.frame = output.new_frame(Place::Native { image: module.image, address: info.address });
        }
        *info
    }

    pub fn image_of(&mut self, file: &Arc<MappedFile>, output: &mut Output) -> ImageId {
        module(&mut self.modules, file, &self.symbol_dirs, output).image
    }

    /// `None` until a sample has fallen in the file.
    pub fn finder(&self, file: &MappedFile) -> Option<&RuleFinder> {
        self.modules.get(&file.id)?.finder.as_ref()
    }

    pub fn native_row(&mut self, file: &MappedFile, address: u64, source: CfiSource) -> Option<Row<'_>> {
        self.modules.get(&file.id)?.finder.as_ref()?.row_at(address, source, &mut self.cfi_context)
    }

    pub fn rule_from_code(
        &mut self,
        file: &MappedFile,
        info: &FrameInfo,
        is_return: bool,
    ) -> Option<UnwindRule> {
        let Module { finder, rules_from_code, .. } = self.modules.get_mut(&file.id)?;
        let finder = finder.as_ref()?;
        let rule = rules_from_code.entry((info.address, is_return));
        Some(*rule.or_insert_with(|| finder.rule_from_code(info, is_return)))
    }

    pub fn frame_pointer_offset(
        &mut self,
        file: &MappedFile,
        info: &FrameInfo,
        is_return: bool,
    ) -> Option<u32> {
        let Module { finder, frame_pointer_offsets, .. } = self.modules.get_mut(&file.id)?;
        let finder = finder.as_ref()?;
        let offset = frame_pointer_offsets.entry((info.address, is_return));
        *offset.or_insert_with(|| finder.frame_pointer_offset(info, is_return))
    }

    pub fn jit_row<'a>(&mut self, cfi: &'a CallFrameInfo, address: u64) -> Option<Row<'a>> {
        cfi.row_at(address, &mut self.cfi_context)
    }

    pub fn kernel(&mut self, address: u64, output: &mut Output) -> FrameId {
        *self.others.entry(Some(address)).or_insert_with(|| output.new_frame(Place::Kernel { address }))
    }

    pub fn unknown(&mut self, output: &mut Output) -> FrameId {
        *self.others.entry(None).or_insert_with(|| output.new_frame(Place::Unknown))
    }

    pub fn truncated(&mut self, too_small_window: Option<u32>, output: &mut Output) -> FrameId {
        let place = too_small_window.map_or(Place::Truncated, |window| Place::BeyondWindow { window });
        *self.truncated.entry(too_small_window).or_insert_with(|| output.new_frame(place))
    }

    /// Lets go of the files that nothing maps or remembers any more.
    pub fn retire_unused(&mut self, output: &mut Output) {
        self.modules.retain(|_, module| {
            let is_used = module.file.strong_count() > 0;
            if !is_used {
                output.push(Event::ImageRetired(module.image));
            }
            is_used
        });
    }
}

fn module<'a>(
    modules: &'a mut FxHashMap<u64, Module>,
    file: &Arc<MappedFile>,
    symbol_dirs: &Arc<[PathBuf]>,
    output: &mut Output,
) -> &'a mut Module {
    modules.entry(file.id).or_insert_with(|| Module {
        file: Arc::downgrade(file),
        image: output.new_image(file),
        finder: file.image.clone().map(|image| RuleFinder::new(image, symbol_dirs.clone())),
        infos: FxHashMap::default(),
        rules_from_code: FxHashMap::default(),
        frame_pointer_offsets: FxHashMap::default(),
    })
}
