//! The memory in which the kernel put this process's arguments and environment, and from which `/proc` shows them.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

/// `arg_start` is field 48 of `/proc/self/stat`, and field 3 is the first after the name.
const FIELDS_BEFORE_ARGUMENTS: usize = 48 - 3;

pub(super) struct ExecStrings {
    arguments: Range<usize>,
    environment: Range<usize>,
}

impl ExecStrings {
    pub fn find() -> Option<Self> {
        let stat = std::fs::read("/proc/self/stat").ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(')')?.1.split_ascii_whitespace().skip(FIELDS_BEFORE_ARGUMENTS);
        let mut address = || fields.next()?.parse().ok().filter(|&address| address != 0);
        Some(Self { arguments: address()?..address()?, environment: address()?..address()? })
    }

    /// The variables as they were at the exec. Removing a variable leaves its text here.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        // SAFETY: the range is part of the main thread's stack, which nothing writes to once `main` has begun.
        let text = unsafe {
            std::slice::from_raw_parts(self.environment.start as *const u8, self.environment.len())
        };
        let variable = |entry: &[u8]| {
            let equals = entry.iter().position(|&byte| byte == b'=')?;
            Some((OsStr::from_bytes(&entry[..equals]).into(), OsStr::from_bytes(&entry[equals + 1..]).into()))
        };
        text.split(|&byte| byte == 0).filter_map(variable).collect()
    }

    /// Makes the command line as much of `name` as fits.
    ///
    /// # Safety
    /// Nothing may read the process's arguments during or after this call.
    pub unsafe fn replace_arguments(&self, name: &[u8]) {
        // SAFETY: the range is writable, and the caller promises that it is not in use.
        let text =
            unsafe { std::slice::from_raw_parts_mut(self.arguments.start as *mut u8, self.arguments.len()) };
        let length = name.len().min(text.len().saturating_sub(1));
        text.fill(0);
        text[..length].copy_from_slice(&name[..length]);
    }
}
