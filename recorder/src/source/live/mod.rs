//! A live recording: the events on a process tree, and the threads that serve them.

mod diagnosis;
mod heap;
mod options;
mod pipeline;
mod priority;
mod schedule;
mod session;

pub use crate::kernel::counting::Counting;
pub use diagnosis::{Access, Diagnosis, diagnose};
pub use heap::release_memory;
pub use options::{DEFAULT_RATE, DEFAULT_STACK_SIZE, MAX_RATE, MAX_STACK_SIZE, Options, max_rate};
#[cfg(feature = "bench")]
pub use pipeline::bench;
pub use priority::raise_priority;
pub use schedule::{Channel, Control, Delay, Schedule};
pub use session::{Exec, Interruption, Outcome, Session, Signals, Tracer, run_aside};
