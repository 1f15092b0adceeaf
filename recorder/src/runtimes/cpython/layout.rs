//! Where each version of CPython keeps the fields that are read. A test checks them against its headers.

use crate::cursor::words;

/// Offsets in bytes. They are the same on x86-64 and AArch64.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Layout {
    /// The 11 of 3.11.
    pub minor: u8,
    /// In `_PyRuntime`.
    pub first_interpreter: u64,
    /// In `PyInterpreterState`.
    pub next_interpreter: u64,
    pub first_thread: u64,
    /// In `PyThreadState`. In 3.11 and 3.12, `current_frame` leads to a `_PyCFrame` first.
    pub next_thread: u64,
    pub thread_id: u64,
    pub native_thread_id: Option<u64>,
    pub current_frame: u64,
    /// In a frame. `entry_mark` is `is_entry` in 3.11, and `owner` from 3.12 on.
    pub previous_frame: u64,
    pub frame_code: u64,
    pub instruction: u64,
    pub entry_mark: u64,
    pub locals: u64,
    /// In `PyCodeObject`.
    pub name: u64,
    pub file: u64,
    pub first_line: u64,
    pub line_table: u64,
    pub bytecode: u64,
    /// Where each thread runs its own copy of the bytecode.
    pub copies: Option<BytecodeCopies>,
    /// In every object. It is the last field of their common header.
    pub object_type: u64,
    /// The position of the bits for `kind`, `compact` and `ascii` in a string's state.
    pub string_kind_bit: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct BytecodeCopies {
    pub index_in_frame: u64,
    pub array_in_code: u64,
}

const V3_9: Layout = Layout {
    minor: 9,
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread: 8,
    next_thread: 8,
    thread_id: 176,
    native_thread_id: None,
    current_frame: 24,
    previous_frame: 24,
    frame_code: 32,
    instruction: 104,
    entry_mark: 0,
    locals: 360,
    name: 112,
    file: 104,
    first_line: 40,
    line_table: 120,
    bytecode: 0,
    copies: None,
    object_type: 8,
    string_kind_bit: 2,
};

const V3_10: Layout = Layout { minor: 10, instruction: 96, locals: 352, ..V3_9 };

pub(super) const V3_11: Layout = Layout {
    minor: 11,
    first_interpreter: 40,
    first_thread: 16,
    thread_id: 152,
    native_thread_id: Some(160),
    current_frame: 56,
    previous_frame: 48,
    frame_code: 32,
    instruction: 56,
    entry_mark: 68,
    locals: 72,
    name: 128,
    file: 112,
    first_line: 72,
    line_table: 136,
    bytecode: 184,
    ..V3_9
};

const V3_12: Layout = Layout {
    minor: 12,
    first_thread: 72,
    thread_id: 136,
    native_thread_id: Some(144),
    previous_frame: 8,
    frame_code: 0,
    entry_mark: 70,
    first_line: 68,
    bytecode: 192,
    ..V3_11
};

impl Layout {
    /// Enough of the start of `_PyRuntime` for [`Self::from_debug_offsets`].
    pub const DEBUG_OFFSETS_SIZE: u64 = 512;

    /// For the versions that do not describe themselves.
    pub fn fixed(minor: u8) -> Option<Self> {
        [V3_9, V3_10, V3_11, V3_12].into_iter().find(|layout| layout.minor == minor)
    }

    /// From 3.13 on, `_PyRuntime` starts with a `_Py_DebugOffsets`, whose own layout changes with each version.
    pub fn from_debug_offsets(minor: u8, bytes: &[u8]) -> Option<Self> {
        // The words at which these stand: the part on threads, the thread's id, and the parts on frames, code
        // and objects.
        let (thread, thread_id, frame, code, object) = match minor {
            13 => (19, 24, 28, 34, 44),
            14 => (22, 27, 31, 39, 50),
            15 => (22, 30, 39, 47, 58),
            _ => return None,
        };
        let words: Vec<_> = words(bytes).collect();
        let word = |index: usize| words.get(index).copied().filter(|&offset| offset < 1 << 20);
        let has_copies = word(2)? != 0 && minor >= 14;
        let copies = BytecodeCopies { index_in_frame: word(frame + 7)?, array_in_code: word(code + 10)? };
        bytes.starts_with(b"xdebugpy").then_some(Self {
            minor,
            first_interpreter: word(5)?,
            next_interpreter: word(8)?,
            first_thread: word(9)?,
            next_thread: word(thread + 2)?,
            thread_id: word(thread_id)?,
            native_thread_id: Some(word(thread_id + 1)?),
            current_frame: word(thread + 4)?,
            previous_frame: word(frame + 1)?,
            frame_code: word(frame + 2)?,
            instruction: word(frame + 3)?,
            entry_mark: word(frame + 5)?,
            locals: word(frame + 4)?,
            name: word(code + 3)?,
            file: word(code + 1)?,
            first_line: word(code + 5)?,
            line_table: word(code + 4)?,
            bytecode: word(code + 9)?,
            copies: has_copies.then_some(copies),
            object_type: word(object + 1)?,
            string_kind_bit: if has_copies { 8 } else { 2 },
        })
    }

    /// In a `_PyCFrame`: its current frame, and the `_PyCFrame` before it.
    pub fn c_frame(&self) -> Option<(u64, u64)> {
        match self.minor {
            11 => Some((8, 16)),
            12 => Some((0, 8)),
            _ => None,
        }
    }

    /// In a string, in a `bytes`, and in a code object from 3.11 on.
    pub fn length(&self) -> u64 {
        self.object_type + 8
    }

    /// In a bound method.
    pub fn method_function(&self) -> u64 {
        self.object_type + 8
    }

    pub fn function_code(&self) -> u64 {
        self.object_type + if self.minor == 9 { 8 } else { 40 }
    }

    pub fn function_name(&self) -> u64 {
        self.object_type + if self.minor == 9 { 96 } else { 32 }
    }

    pub fn type_name(&self) -> u64 {
        self.object_type + 16
    }

    pub fn bytes_data(&self) -> u64 {
        self.object_type + 24
    }

    pub fn string_state(&self) -> u64 {
        self.object_type + 24
    }

    /// Where a string's characters are, or the pointer to them.
    pub fn string_data(&self, is_compact_ascii: bool) -> u64 {
        let (ascii, other) = if self.minor < 12 { (40, 64) } else { (32, 48) };
        self.object_type + if is_compact_ascii { ascii } else { other }
    }
}
