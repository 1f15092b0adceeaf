//! One HTML file that needs no network: a summary, and the data and script from which the rest is drawn.
//!
//! The script's `types.d.ts` describes that data.

mod charts;
mod file;
mod profile;
mod stacks;
#[cfg(test)]
mod tests;
mod thinning;
mod timeline;

pub use charts::{Chart, write_charts};
pub use profile::Page;
