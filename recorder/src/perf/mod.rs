//! The kernel's perf events: opening them, and reading their rings.

mod event;
mod ring;
mod rings;
mod taps;

pub(crate) use ring::{Entry, Ring};
pub(crate) use rings::Rings;
pub(crate) use taps::{Plan, Tap, Taps, may_sample_kernel};
