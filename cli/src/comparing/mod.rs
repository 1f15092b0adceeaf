//! Records two sides that take turns.

pub mod capture;
pub mod go_lines;
pub mod rate;
mod runner;
pub mod sides;

pub use capture::Stop;
pub use runner::{Commands, Runner};
pub use sides::Side;
