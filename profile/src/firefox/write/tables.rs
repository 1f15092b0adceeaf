//! Puts the model's libraries, frames and stacks into each thread's own tables.
//!
//! The crate names a frame by looking its address up in a library's symbols. So each of our frames gets
//! an address of its own there, within a symbol for its function; `columns` then writes the real ones.

use std::sync::Arc;

use debugid::DebugId;
use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;

use crate::model::{
    Category, FrameIndex, Function, FunctionIndex, Library, Profile, Sample, StackIndex, Tier,
};

/// Parts a function's name from its file in one string, since the crate tells functions apart by name alone.
const SEPARATOR: char = '\0';

fn function_key(function: &Function) -> String {
    let name = function.name.replace(SEPARATOR, "\u{fffd}");
    function.file.as_ref().map_or_else(|| name.clone(), |file| format!("{name}{SEPARATOR}{file}"))
}

pub fn split_function_key(key: &str) -> (&str, Option<&str>) {
    key.split_once(SEPARATOR).map_or((key, None), |(name, file)| (name, Some(file)))
}

/// What the rows of one thread's tables stand for.
#[derive(Default)]
pub struct Rows<'a> {
    /// With the row of the symbol whose code it is: for an inlined call, that of its host.
    pub frames: Vec<(FrameIndex, Option<u32>)>,
    pub symbol_addresses: Vec<u32>,
    pub samples: &'a [Sample],
}

pub struct Tables<'a> {
    profile: &'a Profile,
    frames: Vec<fx::FrameInfo>,
}

/// What one thread has been given so far.
struct Given<'a> {
    thread: fx::ThreadHandle,
    rows: Rows<'a>,
    stacks: FxHashMap<StackIndex, fx::StackHandle>,
    frames: FxHashMap<FrameIndex, fx::FrameHandle>,
    frame_rows: rustc_hash::FxHashSet<fx::FrameHandle>,
    symbols: FxHashMap<FunctionIndex, u32>,
}

impl<'a> Tables<'a> {
    pub fn new(file: &mut fx::Profile, profile: &'a Profile) -> Self {
        let categories = add_categories(file);
        let mut next_address = vec![0; profile.functions.len()];
        profile.frames.iter().for_each(|frame| next_address[frame.function as usize] += 1);
        let mut symbols = vec![Vec::new(); profile.libraries.len()];
        let mut start = 0;
        for (function, address) in profile.functions.iter().zip(&mut next_address) {
            start += std::mem::replace(address, start);
            if let Some(library) = function.library.filter(|_| start > *address) {
                symbols[library as usize].push(fx::Symbol {
                    address: *address,
                    size: None,
                    name: function_key(function),
                });
            }
        }
        let libraries = profile.libraries.iter().zip(symbols);
        let libraries: Vec<_> =
            libraries.map(|(library, symbols)| file.add_lib(library_info(library, symbols))).collect();
        let frames = profile.frames.iter().map(|frame| {
            let (function, address) = (profile.function(frame), &mut next_address[frame.function as usize]);
            *address += 1;
            fx::FrameInfo {
                frame: match function.library {
                    Some(library) => fx::Frame::RelativeAddressFromInstructionPointer(
                        libraries[library as usize],
                        *address - 1,
                    ),
                    None => fx::Frame::Label(file.intern_string(&function_key(function))),
                },
                category_pair: categories[&frame.category],
                flags: if function.is_script { fx::FrameFlags::IS_JS } else { fx::FrameFlags::empty() },
            }
        });
        Self { profile, frames: frames.collect() }
    }

    pub fn add_samples(
        &self,
        file: &mut fx::Profile,
        thread: fx::ThreadHandle,
        samples: &'a [Sample],
    ) -> Rows<'a> {
        let mut given = Given {
            thread,
            rows: Rows { samples, ..Rows::default() },
            stacks: FxHashMap::default(),
            frames: FxHashMap::default(),
            frame_rows: Default::default(),
            symbols: FxHashMap::default(),
        };
        file.set_thread_samples_weight_type(thread, fx::WeightType::TracingMs);
        for sample in samples {
            let stack = self.stack(file, &mut given, sample.stack);
            let cpu_ns = if self.profile.is_off_cpu(sample.stack) { 0 } else { sample.weight_ns };
            file.add_sample(
                thread,
                super::timestamp(sample.time_ns),
                stack,
                fx::CpuDelta::from_nanos(cpu_ns),
                1,
            );
        }
        given.rows
    }

    fn stack(&self, file: &mut fx::Profile, given: &mut Given, leaf: StackIndex) -> Option<fx::StackHandle> {
        let ancestry = std::iter::successors(Some(leaf), |&stack| self.profile.stacks[stack as usize].parent);
        let new: Vec<_> = ancestry.take_while(|stack| !given.stacks.contains_key(stack)).collect();
        for &stack in new.iter().rev() {
            let parent = self.profile.stacks[stack as usize].parent.map(|parent| given.stacks[&parent]);
            let frame = self.leaf_frame(file, given, stack);
            given.stacks.insert(stack, file.intern_stack(given.thread, parent, frame));
        }
        given.stacks.get(&leaf).copied()
    }

    fn leaf_frame(&self, file: &mut fx::Profile, given: &mut Given, stack: StackIndex) -> fx::FrameHandle {
        let index = self.profile.stacks[stack as usize].frame;
        *given.frames.entry(index).or_insert_with(|| {
            let handle = file.intern_frame(given.thread, self.frames[index as usize].clone());
            let frame = self.profile.leaf(stack);
            if self.profile.function(frame).library.is_some() {
                let addresses = &mut given.rows.symbol_addresses;
                let row = *given.symbols.entry(frame.function).or_insert(addresses.len() as u32) as usize;
                addresses.resize(addresses.len().max(row + 1), 0);
                addresses[row] = frame.address.filter(|_| frame.inline_depth == 0).unwrap_or(addresses[row]);
            }
            if given.frame_rows.insert(handle) {
                let host = self.profile.frames_of(stack).find(|frame| frame.inline_depth == 0);
                let symbol = host
                    .filter(|host| host.address.is_some())
                    .and_then(|host| given.symbols.get(&host.function));
                given.rows.frames.push((index, symbol.copied()));
            }
            handle
        })
    }
}

fn library_info(library: &Library, symbols: Vec<fx::Symbol>) -> fx::LibraryInfo {
    let mut guid = [0; 16];
    guid.iter_mut().zip(&library.build_id).for_each(|(to, from)| *to = *from);
    let code_id: String = library.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
    fx::LibraryInfo {
        name: library.name.clone(),
        debug_name: library.name.clone(),
        path: library.path.clone(),
        debug_path: library.path.clone(),
        debug_id: DebugId::from_guid_age(&guid, 0).unwrap_or_default(),
        code_id: Some(code_id).filter(|id| !id.is_empty()),
        arch: None,
        symbol_table: Some(Arc::new(fx::SymbolTable::new(symbols))),
    }
}

fn add_categories(file: &mut fx::Profile) -> FxHashMap<Category, fx::CategoryPairHandle> {
    use fx::CategoryColor as Colour;
    let mut handles = FxHashMap::default();
    for category in Category::ALL {
        let colour = match category {
            Category::Other => None,
            Category::User => Some(Colour::Yellow),
            Category::Kernel => Some(Colour::Orange),
            Category::JavaScript(_) => Some(Colour::Green),
            Category::Python => Some(Colour::Blue),
            Category::Java => Some(Colour::LightGreen),
            Category::DotNet => Some(Colour::Magenta),
            Category::Jit => Some(Colour::Purple),
            Category::NoStack => Some(Colour::Brown),
            Category::OffCpu => Some(Colour::LightBlue),
        };
        let handle =
            colour.map_or(fx::CategoryHandle::OTHER, |colour| file.add_category(category.name(), colour));
        handles.insert(category, handle.into());
        for tier in Tier::ALL.into_iter().skip(1).filter(|_| matches!(category, Category::JavaScript(_))) {
            handles.insert(Category::JavaScript(tier), file.add_subcategory(handle, tier.name()));
        }
    }
    handles
}
