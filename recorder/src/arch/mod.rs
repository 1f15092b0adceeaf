//! All that differs between x86-64 and AArch64. Both are always compiled, so that both stay checked.

#[cfg_attr(not(target_arch = "aarch64"), expect(dead_code, unused_imports))]
mod aarch64;
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, unused_imports))]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64::*;

#[cfg(not(all(
    target_os = "linux",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("forkprof runs on little-endian Linux, on x86-64 and AArch64");

/// The register from which a frame's offsets count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Base {
    Sp,
    Fp,
}

/// A frame whose parts lie at known offsets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FixedFrame {
    pub base: Base,
    /// The caller's stack pointer.
    pub size: u32,
    /// `None` while the return address is in the link register.
    pub return_address: Option<u32>,
    /// `None` while the caller's frame pointer is in its register.
    pub frame_pointer: Option<u32>,
}

/// On both processors, a frame pointer points to the caller's frame pointer and then the return address.
pub(crate) const FRAME_RECORD: FixedFrame =
    FixedFrame { base: Base::Fp, size: 16, return_address: Some(8), frame_pointer: Some(0) };

impl FixedFrame {
    /// Whether the caller's frame pointer and the return address lie side by side.
    pub fn has_record(self) -> bool {
        self.frame_pointer.is_some_and(|offset| offset.checked_add(8) == self.return_address)
    }

    /// The caller's registers. `read` gives the word at an address on the stack.
    pub fn step(self, from: Pointers, read: impl Fn(u64) -> Option<u64>) -> Option<Pointers> {
        let base = match self.base {
            Base::Sp => from.sp,
            Base::Fp => Some(from.fp).filter(|&fp| fp >= from.sp && fp.is_multiple_of(8))?,
        };
        let saved = |offset: Option<u32>, live: Option<u64>| match offset {
            Some(offset) => read(base.checked_add(offset.into())?),
            None => live,
        };
        // A frame pointer just below the return address points at the saved one.
        let record = self.return_address.and_then(|offset| offset.checked_sub(8));
        let record = record.filter(|&offset| from.fp.wrapping_sub(base) == u64::from(offset));
        Some(Pointers {
            pc: saved(self.return_address, from.link)?,
            sp: base.checked_add(self.size.into())?,
            fp: saved(self.frame_pointer.or(record), Some(from.fp))?,
            link: None,
        })
    }
}

/// What a function's instructions tell about its frame at one point.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FrameShape {
    KeepsFramePointer,
    /// It sets up a frame pointer after other work, so perhaps only on some paths.
    MayKeepFramePointer,
    Fixed(FixedFrame),
    Unclear,
}

/// Why code with no unwind tables may not have set up its frame pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// It may be in its prologue, or on a path that needs no frame.
    Unframed,
    /// The same, in code that aligns every frame as the ABI asks.
    UnframedIfUnaligned,
    /// It may be one of CPython's trampolines.
    Trampoline,
}

/// The instruction before an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallSite {
    NotACall,
    Indirect,
    /// The callee's distance from the return address.
    Direct(i32),
}

/// The registers that an ordinary unwinding step needs and gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pointers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// AArch64's link register. A call overwrites it, so it is known only where the thread was interrupted.
    pub link: Option<u64>,
}
