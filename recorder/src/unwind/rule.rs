//! What the unwinder knows about one address of code.

use crate::arch::{self, Base, CallSite, Doubt, FixedFrame, RealignedFrame};
use crate::event::FrameId;

/// What holds for every frame at one address. It is worked out once.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FrameInfo {
    pub frame: FrameId,
    /// As the file states it; for a caller, the last byte of the call.
    pub address: u64,
    pub rule: UnwindRule,
    pub reached_by: CallSite,
    /// Whether the frame pointer points to this frame's record, which leads to its caller.
    pub keeps_frame_pointer: bool,
}

/// How to step from a frame to its caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum UnwindRule {
    /// There is no caller.
    Root,
    /// Through the registers that the kernel saved for a signal handler.
    Signal,
    /// By CFI that comes down to a few offsets, as nearly all does.
    Cfi(FixedFrame, CfiSource),
    /// By CFI that must be evaluated with all registers.
    CfiAllRegisters(CfiSource),
    /// By the size in Go's function table. `is_injected` says that a signal handler faked the call.
    Go { frame_size: u32, is_injected: bool },
    /// By offsets read from the machine code, which the caller's call must confirm.
    /// `entry` is how far back the function starts.
    Inferred { frame: FixedFrame, entry: Option<u32> },
    /// The same, in a function that has aligned its stack pointer.
    Realigned(RealignedFrame),
    /// After `clone`, the parent returns and the child has no caller.
    Clone,
    /// By the frame record that the frame pointer points to.
    FramePointer,
    /// By the frame pointer, unless a return address lies where it would without one.
    MaybeFramePointer(Doubt),
    /// By the frame pointer, onto another stack. Where that fails, `may_be_root` lets the stack start here.
    OtherStack { may_be_root: bool },
    /// There is no way to know.
    Unknown,
}

impl UnwindRule {
    /// Whether the frame is known to end in a return address.
    pub(super) fn has_caller(self) -> bool {
        matches!(
            self,
            Self::Cfi(..)
                | Self::CfiAllRegisters(_)
                | Self::Go { .. }
                | Self::Inferred { .. }
                | Self::Realigned(_)
        )
    }

    pub(super) fn is_cfi(self) -> bool {
        matches!(self, Self::Cfi(..) | Self::CfiAllRegisters(_))
    }

    /// Whether it counts from the stack pointer, or may.
    pub(super) fn needs_sp(self) -> bool {
        match self {
            Self::Cfi(frame, _) | Self::Inferred { frame, .. } => frame.base == Base::Sp,
            Self::Signal | Self::CfiAllRegisters(_) | Self::Go { .. } | Self::Realigned(_) | Self::Clone => {
                true
            }
            _ => false,
        }
    }

    /// How far above the stack pointer the frame record lies, in a frame that has one.
    pub(super) fn record_offset(self) -> Option<i64> {
        match self {
            Self::Cfi(frame, _) | Self::Inferred { frame, .. } if frame.base == Base::Sp => {
                frame.frame_pointer.map(i64::from)
            }
            Self::Go { frame_size, .. } => Some(arch::go_record_offset(frame_size)),
            _ => None,
        }
    }
}

/// Where a function's call frame information is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CfiSource {
    EhFrame,
    DebugFrame,
    /// The unwind record of a JIT function.
    Jit,
}
