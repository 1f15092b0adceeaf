//! A live recording: the events on a process tree, and the threads that serve them.
//!
//! ```text
//! rings of samples ─▶ drain ─┐
//! side-band rings  ─▶ scout ◀┘─▶ track ─▶ events
//! ```

#[cfg(feature = "bench")]
pub mod bench;
mod diagnosis;
mod drain;
mod options;
mod pipeline;
mod priority;
mod schedule;
mod scout;
mod session;
mod track;

pub use diagnosis::{Access, Diagnosis, diagnose};
pub use options::{DEFAULT_RATE, DEFAULT_STACK_SIZE, MAX_RATE, MAX_STACK_SIZE, Options, max_rate};
pub use priority::raise_priority;
pub use schedule::{Channel, Control, Delay, Schedule};
pub use session::{Outcome, Session, Signals};
