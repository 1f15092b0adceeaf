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

/// What a place on the stack counts from: a register's value, or the word that lies `slot` bytes above that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Anchor {
    pub register: u16,
    pub slot: Option<i32>,
}

/// A place on the stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Location {
    pub anchor: Anchor,
    pub offset: i32,
}

/// A frame whose function has aligned the stack pointer, and keeps the old one in a register or on the stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RealignedFrame {
    /// The caller's stack pointer is just above it.
    pub return_address: Location,
    /// `None` while the caller's frame pointer is in its register.
    pub frame_pointer: Option<Location>,
}

impl RealignedFrame {
    /// The caller's registers. `value` gives a register of this frame, and `read` a word on the stack.
    pub fn step(
        self,
        value: impl Fn(u16) -> Option<u64>,
        read: impl Fn(u64) -> Option<u64>,
    ) -> Option<Pointers> {
        let address = |Location { anchor, offset }| {
            let base = value(anchor.register)?;
            let base = anchor.slot.map_or(Some(base), |slot| read(base.checked_add_signed(slot.into())?))?;
            base.checked_add_signed(offset.into())
        };
        let top = address(self.return_address)?;
        let fp = self.frame_pointer.map_or(value(FP), |saved| read(address(saved)?));
        Some(Pointers { pc: read(top)?, sp: top.checked_add(8)?, fp: fp.unwrap_or(0), link: None })
    }
}

/// No instruction is longer.
pub(crate) const FETCH_SIZE: usize = 16;
/// The bytes of one instruction and some after it. `None` outside the code.
pub(crate) type Fetched = Option<[u8; FETCH_SIZE]>;

/// Fetches from `code`, which starts at address 0.
pub(crate) fn fetch_from(code: &[u8]) -> impl Fn(u64) -> Fetched {
    |address| {
        let rest = code.get(usize::try_from(address).ok()?..).filter(|rest| !rest.is_empty())?;
        let (mut bytes, length) = ([0; FETCH_SIZE], rest.len().min(FETCH_SIZE));
        bytes[..length].copy_from_slice(&rest[..length]);
        Some(bytes)
    }
}

/// What a function's instructions tell about its frame at one point.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FrameShape {
    KeepsFramePointer,
    /// It sets up a frame pointer after other work, so perhaps only on some paths.
    MayKeepFramePointer,
    Fixed(FixedFrame),
    Realigned(RealignedFrame),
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
    /// It is no call, but the code at the address is such as the maker of a fiber gives it to return to.
    Planted,
    Indirect,
    /// The callee's distance from the return address.
    Direct(i32),
}

impl CallSite {
    pub fn is_call(self) -> bool {
        matches!(self, Self::Indirect | Self::Direct(_))
    }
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
