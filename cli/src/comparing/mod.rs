//! Records two commands that take turns.

pub mod rate;
mod runner;
mod sides;

pub use runner::{Runner, Stop};
pub use sides::Side;
