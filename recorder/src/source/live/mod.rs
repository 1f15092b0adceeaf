//! A live recording: the events on a process tree, and the threads that serve them.
//!
//! ```text
//! rings of samples ─▶ drain ─┐
//! side-band rings  ─▶ scout ◀┘─▶ track ─▶ events
//! ```

mod attach;
#[cfg(feature = "bench")]
pub mod bench;
mod children;
mod control;
mod diagnosis;
mod drain;
mod inheritance;
mod launch;
mod options;
mod pipeline;
mod priority;
mod schedule;
mod scout;
mod session;
mod signals;
mod track;

pub use control::{Channel, Control};
pub use diagnosis::{Access, Diagnosis, diagnose};
pub use launch::Outcome;
pub use options::{DEFAULT_RATE, DEFAULT_STACK_SIZE, MAX_RATE, MAX_STACK_SIZE, Options, max_rate};
pub use priority::raise_priority;
pub use schedule::{Delay, Schedule};
pub use session::Session;
pub use signals::Signals;
