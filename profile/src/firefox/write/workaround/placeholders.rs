//! Gives the crate our frames under made-up addresses, and notes what each of its rows stands for.
//!
//! A function with n frames gets n addresses in a row, and a symbol at the first.

use fxprof_processed_profile as fx;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::firefox::write::tables::{add_categories, library_info, timestamp};
use crate::model::{
    FrameIndex, Function, FunctionIndex, LibraryIndex, Profile, Sample, StackIndex, ThreadTrack,
};

/// Separates a function's name from its file in one string, since the crate tells functions apart by name alone.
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
pub struct ThreadRows<'a> {
    pub frames: Vec<FrameRow>,
    /// One for each body of code. The crate has only one for each function, of which there may be many copies.
    pub symbols: Vec<SymbolRow>,
    pub samples: &'a [Sample],
}

pub struct SymbolRow {
    /// The row in the crate's table that has its name and library.
    pub crate_row: u32,
    pub address: u32,
}

pub struct FrameRow {
    pub frame: FrameIndex,
    /// The row of the symbol whose code it is: for an inlined call, that of the function that it was inlined into.
    pub symbol: Option<u32>,
}

pub struct Placeholders<'a> {
    profile: &'a Profile,
    frames: Vec<fx::FrameInfo>,
}

/// What one thread has had added so far.
struct Added<'a> {
    thread: fx::ThreadHandle,
    rows: ThreadRows<'a>,
    stacks: FxHashMap<StackIndex, fx::StackHandle>,
    frames: FxHashMap<FrameIndex, fx::FrameHandle>,
    frame_rows: FxHashSet<fx::FrameHandle>,
    crate_symbols: FxHashMap<FunctionIndex, u32>,
    /// By library and address. A function whose lines are in two files is two to the crate.
    symbols: FxHashMap<(Option<LibraryIndex>, u32, Option<FunctionIndex>), u32>,
}

impl<'a> Placeholders<'a> {
    pub fn new(file: &mut fx::Profile, profile: &'a Profile) -> Self {
        let categories = add_categories(file);
        let mut next_address = vec![0; profile.functions.len()];
        for frame in &profile.frames {
            next_address[frame.function as usize] += 1;
        }
        let mut symbols = vec![Vec::new(); profile.libraries.len()];
        let mut start = 0;
        // Turns each function's count of frames into its first address.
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

    /// Adds the samples, and gives the stack of each wait.
    pub fn add_stacks(
        &self,
        file: &mut fx::Profile,
        thread: fx::ThreadHandle,
        ThreadTrack { samples, waits, .. }: &'a ThreadTrack,
    ) -> (ThreadRows<'a>, Vec<Option<fx::StackHandle>>) {
        let mut added = Added {
            thread,
            rows: ThreadRows { samples, ..ThreadRows::default() },
            stacks: FxHashMap::default(),
            frames: FxHashMap::default(),
            frame_rows: FxHashSet::default(),
            crate_symbols: FxHashMap::default(),
            symbols: FxHashMap::default(),
        };
        if self.profile.counted().is_none() {
            file.set_thread_samples_weight_type(thread, fx::WeightType::TracingMs);
        }
        for sample in samples {
            let stack = self.stack(file, &mut added, sample.stack);
            let cpu_ns = if self.profile.is_off_cpu(sample.stack) { 0 } else { sample.weight_ns };
            file.add_sample(thread, timestamp(sample.time_ns), stack, fx::CpuDelta::from_nanos(cpu_ns), 1);
        }
        let wait_stacks = waits.iter().map(|wait| self.stack(file, &mut added, wait.stack?)).collect();
        (added.rows, wait_stacks)
    }

    fn stack(&self, file: &mut fx::Profile, added: &mut Added, leaf: StackIndex) -> Option<fx::StackHandle> {
        let ancestry = std::iter::successors(Some(leaf), |&stack| self.profile.stacks[stack as usize].parent);
        let new: Vec<_> = ancestry.take_while(|stack| !added.stacks.contains_key(stack)).collect();
        for &stack in new.iter().rev() {
            let parent = self.profile.stacks[stack as usize].parent.map(|parent| added.stacks[&parent]);
            let frame = self.leaf_frame(file, added, stack);
            added.stacks.insert(stack, file.intern_stack(added.thread, parent, frame));
        }
        added.stacks.get(&leaf).copied()
    }

    fn leaf_frame(&self, file: &mut fx::Profile, added: &mut Added, stack: StackIndex) -> fx::FrameHandle {
        let index = self.profile.stacks[stack as usize].frame;
        if let Some(&handle) = added.frames.get(&index) {
            return handle;
        }
        let handle = file.intern_frame(added.thread, self.frames[index as usize].clone());
        let frame = self.profile.leaf(stack);
        if self.profile.function(frame).library.is_some() {
            let next_row = added.crate_symbols.len() as u32;
            added.crate_symbols.entry(frame.function).or_insert(next_row);
        }
        if added.frame_rows.insert(handle) {
            let symbol = self.symbol(added, stack);
            added.rows.frames.push(FrameRow { frame: index, symbol });
        }
        added.frames.insert(index, handle);
        handle
    }

    fn symbol(&self, added: &mut Added, stack: StackIndex) -> Option<u32> {
        let outer = self.profile.frames_of(stack).find(|frame| frame.inline_depth == 0)?;
        let row = SymbolRow {
            crate_row: *added.crate_symbols.get(&outer.function)?,
            address: outer.function_start?,
        };
        // Scripts have no addresses to tell them apart.
        let function = self.profile.function(outer);
        let key = (function.library, row.address, function.is_script.then_some(outer.function));
        Some(*added.symbols.entry(key).or_insert_with(|| {
            added.rows.symbols.push(row);
            added.rows.symbols.len() as u32 - 1
        }))
    }
}
