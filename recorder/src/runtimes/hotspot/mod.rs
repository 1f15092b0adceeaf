//! Names the Java methods on a HotSpot thread's stack, while the JVM runs.
//!
//! The goal is that the tracker, which unwinds a sample later, finds a name for each Java frame. An interpreted frame
//! holds the address of its `Method`, and a compiled one is known by its program counter. Both are in the sample, so
//! this only looks up every word of the stack that could be either. The invariant is that each name is a true fact about
//! an address. A stale word so costs a lookup, but never puts a frame in a stack.
//!
//! For example, a word of the stack points into the interpreter, so it may be a return address. The word before it is
//! then a frame pointer, and three words below where that points is the `Method`.

mod code_cache;
mod methods;
mod structs;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use forkprof_binary::image::{Definitions, Image};
use rustc_hash::FxHashMap;

use super::memory::{Memory, Wrapping};
use crate::arch::{self, Pointers};
use crate::cursor::words;
use crate::unwind::Stack;
use code_cache::{Blob, Content};
use structs::{Structs, VARIABLES};

/// How far below an interpreted frame's frame pointer its `Method` is, on both processors.
const METHOD_SLOT: u64 = 24;
/// A callee saves the frame pointer within this many words of its return address.
const SAVED_REGISTERS: u64 = 6;
/// A name is read again after this long, since its class may have been unloaded.
const TRUST_NS: u64 = 100_000_000;
/// The tables are ready within a few milliseconds, unless they are of an unknown kind.
const RETRY_NS: u64 = 2_000_000;
const MAX_TRIES: u32 = 16;
const MAX_CACHED: usize = 1 << 16;

/// A JVM as one process has loaded it.
pub(crate) struct Jvm {
    variables: [u64; VARIABLES.len()],
    structs: OnceLock<Structs>,
}

pub(crate) enum JavaName {
    /// Of the `Method` at this address.
    Method(u64, Arc<str>),
    Code(Range<u64>, Arc<str>),
}

/// The caches of one thread that reads.
pub(crate) struct NameReader {
    jvm: Arc<Jvm>,
    tries: u32,
    next_try: u64,
    /// With the time of the reading.
    methods: FxHashMap<u64, (Option<Arc<str>>, u64)>,
    /// By the start of their code.
    blobs: BTreeMap<u64, (Blob, Arc<str>, u64)>,
}

impl Jvm {
    /// `bias_at` tells how far the loader has moved the code at an address that the file states.
    pub fn loaded(image: &Image, bias_at: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        let symbols = Definitions::beside(image, VARIABLES[0]);
        let bias = bias_at(symbols.find("JNI_CreateJavaVM")?.start)?;
        let addresses = VARIABLES.map(|name| Some(symbols.find(name)?.start.wrapping_add(bias)));
        let variables = addresses.into_iter().collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Self { variables, structs: OnceLock::new() })
    }

    /// The address of the `Method` of a frame, if that is an interpreted one.
    pub fn method_of(&self, pc: u64, fp: u64, stack: &Stack<'_>) -> Option<u64> {
        self.structs.get().filter(|structs| structs.interpreter.contains(&pc))?;
        stack.word(fp.checked_sub(METHOD_SLOT)?)
    }
}

impl NameReader {
    pub fn new(jvm: Arc<Jvm>) -> Self {
        Self { jvm, tries: 0, next_try: 0, methods: FxHashMap::default(), blobs: BTreeMap::new() }
    }

    /// The names that this sample may need, less those that were given before and still hold.
    pub fn read(
        &mut self,
        memory: &mut dyn Memory,
        now: u64,
        leaf: Pointers,
        stack: &Stack<'_>,
    ) -> Vec<JavaName> {
        let (jvm, mut names) = (self.jvm.clone(), Vec::new());
        let Some(structs) = jvm.structs.get().or_else(|| self.read_structs(memory, &jvm, now)) else {
            return names;
        };
        if self.methods.len() + self.blobs.len() > MAX_CACHED {
            (self.methods, self.blobs) = Default::default();
        }
        let heaps = structs.code.iter().flat_map(|code| &code.heaps).map(|heap| &heap.addresses);
        let hull = |a: Range<u64>, b: &Range<u64>| a.start.min(b.start)..a.end.max(b.end);
        let generated = heaps.fold(structs.interpreter.clone(), hull);
        let on_stack = stack.parts().flat_map(|(address, bytes)| (address..).step_by(8).zip(words(bytes)));
        let mut frame_pointers = vec![leaf.fp];
        for (slot, pc) in [(0, leaf.pc), (0, leaf.link.unwrap_or(0))].into_iter().chain(on_stack) {
            let pc = pc & arch::ADDRESS_MASK;
            if !generated.contains(&pc) {
                continue;
            }
            if structs.interpreter.contains(&pc) {
                let saved = (1..=SAVED_REGISTERS).filter_map(|back| stack.word(slot.checked_sub(8 * back)?));
                frame_pointers.extend(saved.filter(|&fp| fp > slot));
            }
            names.extend(self.name_code(memory, structs, now, pc));
        }
        for method in frame_pointers.into_iter().filter_map(|fp| stack.word(fp.checked_sub(METHOD_SLOT)?)) {
            names.extend(self.name_method(memory, structs, now, method));
        }
        names
    }

    fn read_structs<'a>(&mut self, memory: &mut dyn Memory, jvm: &'a Jvm, now: u64) -> Option<&'a Structs> {
        if now < self.next_try || self.tries == MAX_TRIES {
            return None;
        }
        (self.next_try, self.tries) = (now + (RETRY_NS << self.tries), self.tries + 1);
        let structs = Structs::read(memory, jvm.variables)?;
        log::debug!("read the layouts of a JVM: {structs:x?}");
        Some(jvm.structs.get_or_init(|| structs))
    }

    fn name_method(
        &mut self,
        memory: &mut dyn Memory,
        structs: &Structs,
        now: u64,
        method: u64,
    ) -> Option<JavaName> {
        let known = self.methods.get(&method);
        if !method.is_multiple_of(8) || known.is_some_and(|&(_, read_at)| now < read_at + TRUST_NS) {
            return None;
        }
        let name = methods::name(memory, structs, method).map(Arc::from);
        let is_new = known.is_none_or(|(old, _)| *old != name);
        self.methods.insert(method, (name.clone(), now));
        name.filter(|_| is_new).map(|name| JavaName::Method(method, name))
    }

    fn name_code(
        &mut self,
        memory: &mut dyn Memory,
        structs: &Structs,
        now: u64,
        pc: u64,
    ) -> Option<JavaName> {
        let code = structs.code.as_ref()?;
        let known = self.blobs.range(..=pc).next_back().map(|(_, known)| known);
        let known = known.filter(|(blob, ..)| blob.code.contains(&pc));
        // Compiled code is replaced all the time, so its method is checked at each sample.
        let is_same = |blob: &Blob, memory: &mut dyn Memory| match blob.content {
            Content::Method(method) => memory.u64(blob.address, code.method) == Some(method),
            Content::Stub(_) => true,
        };
        if known.is_some_and(|(blob, _, read_at)| now < read_at + TRUST_NS && is_same(blob, memory)) {
            return None;
        }
        let blob = code_cache::blob_at(memory, code, pc)?;
        let name: Arc<str> = match &blob.content {
            &Content::Method(method) => methods::name(memory, structs, method)?.into(),
            Content::Stub(name) => name.as_str().into(),
        };
        let (addresses, is_new) = (
            blob.code.clone(),
            known.is_none_or(|(old, old_name, _)| old.code != blob.code || *old_name != name),
        );
        while let Some((&start, _)) = self
            .blobs
            .range(..addresses.end)
            .next_back()
            .filter(|(_, (old, ..))| old.code.end > addresses.start)
        {
            self.blobs.remove(&start);
        }
        self.blobs.insert(addresses.start, (blob, name.clone(), now));
        is_new.then_some(JavaName::Code(addresses, name))
    }
}

/// Reads made-up memory as a JVM's, and as a stack in it. Tells how many names that gave.
pub(super) fn read_any(bytes: &[u8]) -> usize {
    let variables = std::array::from_fn(|index| 8 * index as u64);
    let structs = Structs::read(&mut Wrapping(bytes), variables).unwrap_or_else(Structs::made_up);
    let mut reader = NameReader::new(Arc::new(Jvm { variables, structs: structs.into() }));
    let leaf = Pointers { pc: 0, sp: 0, fp: 64, link: None };
    let read = |now| reader.read(&mut Wrapping(bytes), now, leaf, &Stack::new(0, bytes, true)).len();
    [0, TRUST_NS].map(read).iter().sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_memory_gives_a_bounded_list_of_names(words in prop::collection::vec(prop_oneof![0..600u64, Just(0), any::<u64>()], 0..200)) {
            let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            prop_assert!(super::read_any(&bytes) <= 4 * words.len() + 4);
        }
    }
}
