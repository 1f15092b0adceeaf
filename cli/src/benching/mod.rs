//! Runs a project's own benchmarks in the working tree and in a base.
//!
//! ```text
//! trees ─────▶ discovery ──────────────────▶ measuring ─────────────────────▶ a verdict for each benchmark
//! checks out   runs the user's command once  runs the programs that it found, in short
//! the base     on each side, which builds    rounds, as their harnesses need to be asked
//! ```

mod checkout;
mod discovery;
mod harnesses;
mod measuring;
mod program;
mod restart;
mod schedule;
mod terminal;
mod trees;

pub use discovery::Discovery;
pub use measuring::{Benchmark, Measuring};
pub use schedule::Schedule;
pub use trees::Trees;
