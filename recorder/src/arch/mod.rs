//! All that differs between x86-64 and AArch64. Both are always compiled, so that both stay checked.

#[cfg_attr(not(target_arch = "aarch64"), expect(dead_code))]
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

/// A frame of known size. Offsets count from its stack pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FixedFrame {
    /// The caller's stack pointer.
    pub size: u32,
    /// `None` while the return address is in the link register.
    pub return_address: Option<u32>,
    /// `None` while the caller's frame pointer is in its register.
    pub frame_pointer: Option<u32>,
}

impl FixedFrame {
    /// Whether the caller's frame pointer and the return address lie side by side.
    pub fn has_record(self) -> bool {
        self.frame_pointer.is_some_and(|offset| offset.checked_add(8) == self.return_address)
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
    /// Unused on x86-64.
    pub link: u64,
}
