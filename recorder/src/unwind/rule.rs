//! What the unwinder knows about one address of code.

use crate::arch::{CallSite, Doubt, FixedFrame};
use crate::event::FrameId;

#[derive(Debug, Clone, Copy)]
pub(crate) struct FrameInfo {
    pub frame: FrameId,
    /// As the file states it; for a caller, the last byte of the call.
    pub address: u64,
    pub rule: UnwindRule,
    pub reached_by: CallSite,
    /// Whether the kernel's chain of frame pointers goes from here to the true caller.
    pub keeps_frame_pointer: bool,
}

/// How to get from a frame to its caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum UnwindRule {
    /// There is no caller.
    Root,
    /// Through the registers that the kernel saved for a signal handler.
    Signal,
    /// By call frame information that framehop follows.
    Cfi(CfiSource),
    /// By call frame information that needs more than framehop keeps.
    CfiAllRegisters(CfiSource),
    /// By a size that the program's own tables give. `resumes` says that the frame interrupted its caller.
    Fixed {
        frame: FixedFrame,
        resumes: bool,
    },
    /// By a size read from the code, which the caller's call must confirm.
    /// `entry` is how far back the function starts.
    Inferred {
        frame: FixedFrame,
        entry: Option<u32>,
    },
    /// After `clone`, the parent returns and the child has no caller.
    Clone,
    FramePointer,
    /// By the frame pointer, unless a return address lies where it would without one.
    MaybeFramePointer(Doubt),
    /// By the frame pointer, onto another stack; with none, the stack ends here.
    OtherStack,
    /// There is no way to know.
    Unknown,
}

impl UnwindRule {
    /// Whether the frame is known to end in a return address.
    pub fn has_caller(self) -> bool {
        matches!(self, Self::Cfi(_) | Self::CfiAllRegisters(_) | Self::Fixed { .. } | Self::Inferred { .. })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CfiSource {
    EhFrame,
    DebugFrame,
    /// The unwind record of a JIT function.
    Jit,
}
