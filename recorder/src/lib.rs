//! Follows a process tree under Linux perf events, unwinds its stacks, and yields plain events.

mod arch;
pub mod image;
