//! What a file that holds CPython says about it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use forkprof_binary::image::{Definitions, Image};

use super::layout::Layout;
use crate::runtimes::memory::Memory;

/// Before its first release candidate, a version's layouts are still changing.
const RELEASE_CANDIDATE: u8 = 0xc;
/// The evaluating function jumps to its cold part from many places, and to any other function from a few.
const LEAST_JUMPS_TO_COLD_PART: usize = 8;
const LARGEST_FUNCTION: u64 = 1 << 20;

/// Addresses are as the file states them.
pub(crate) struct Build {
    pub(super) layout: Layout,
    /// Of `_PyRuntime`.
    pub(super) runtime: u64,
    /// `_PyEval_EvalFrameDefault`.
    pub evaluator: Range<u64>,
    cold_part: OnceLock<Option<Range<u64>>>,
    environ: OnceLock<Option<Variable>>,
    image: Arc<Image>,
}

/// How a file reaches a variable of the C library.
#[derive(Clone, Copy)]
enum Variable {
    At(u64),
    /// Its address is in this slot.
    Through(u64),
}

impl Build {
    /// The error says why this interpreter cannot be read.
    pub fn of(image: &Arc<Image>) -> Result<Self, String> {
        let symbols = Definitions::beside(image, "_PyRuntime");
        let minor =
            match symbols.find("Py_Version").and_then(|at| image.read_at_address(at.start, 4)).as_deref() {
                Some(&[level, _, minor, 3]) if level >> 4 >= RELEASE_CANDIDATE => minor,
                Some(&[_, _, minor, major]) => return Err(format!("it is a pre-release of {major}.{minor}")),
                // These two were new in their versions, and `Py_Version` in 3.11.
                _ if symbols.find("PyGC_Enable").is_some() => 10,
                _ if symbols.find("PyCMethod_New").is_some() => 9,
                _ if symbols.find("PyEval_EvalCode").is_some() => return Err("it is older than 3.9".into()),
                _ => return Err("it has no symbols".into()),
            };
        let find = |name| symbols.find(name).ok_or_else(|| format!("it has no symbol {name}"));
        let (runtime, evaluator) = (find("_PyRuntime")?.start, find("_PyEval_EvalFrameDefault")?);
        let stated = || {
            Layout::from_debug_offsets(minor, &image.read_at_address(runtime, Layout::DEBUG_OFFSETS_SIZE)?)
        };
        let layout = Layout::fixed(minor).or_else(stated);
        let layout = layout.ok_or_else(|| format!("this forkprof does not know version 3.{minor}"))?;
        log::info!("{}: Python 3.{minor}, whose frames are read at each sample", image.path().display());
        Ok(Self {
            layout,
            runtime,
            evaluator,
            cold_part: OnceLock::new(),
            environ: OnceLock::new(),
            image: image.clone(),
        })
    }

    /// The present value of `environ`, in a process that has loaded the file with this bias.
    pub(super) fn environment(&self, memory: &mut dyn Memory, bias: u64) -> Option<u64> {
        let find = || {
            let symbols = Definitions::beside(&self.image, "_PyRuntime");
            let imported = || Definitions::import_slot(&self.image, "environ").map(Variable::Through);
            symbols.find("environ").map(|own| Variable::At(own.start)).or_else(imported)
        };
        let variable = match (*self.environ.get_or_init(find))? {
            Variable::At(address) => address.wrapping_add(bias),
            Variable::Through(slot) => memory.u64(slot.wrapping_add(bias), 0)?,
        };
        memory.u64(variable, 0)
    }

    pub(super) fn evaluates(&self, address: u64) -> bool {
        self.evaluator.contains(&address)
            || self
                .cold_part
                .get_or_init(|| self.find_cold_part())
                .as_ref()
                .is_some_and(|part| part.contains(&address))
    }

    /// On x86-64, GCC moves a function's rare paths to another place, which a stripped file does not name.
    fn find_cold_part(&self) -> Option<Range<u64>> {
        let Range { start, end } = self.evaluator;
        let code = self.image.read_at_address(start, (end - start).min(LARGEST_FUNCTION))?;
        let is_jump = |bytes: &[u8]| bytes[1] == 0xe9 || bytes[0] == 0x0f && bytes[1] >> 4 == 8;
        let target = |(offset, bytes): (u64, &[u8])| {
            let distance = i32::from_le_bytes(*bytes.last_chunk()?);
            (start + offset).checked_add_signed(6 + i64::from(distance))
        };
        let jumps = (0..).zip(code.windows(6)).filter(|(_, bytes)| is_jump(bytes)).filter_map(target);
        let mut functions: Vec<_> = jumps
            .filter(|target| !self.evaluator.contains(target))
            .filter_map(|target| {
                self.image.cfi().function_at(target).filter(|function| function.start != target)
            })
            .collect();
        functions.sort_unstable_by_key(|function| function.start);
        let most = functions.chunk_by(|a, b| a == b).max_by_key(|jumps| jumps.len())?;
        (most.len() >= LEAST_JUMPS_TO_COLD_PART).then(|| most[0].clone())
    }
}
