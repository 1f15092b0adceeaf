//! What the subcommands that read profiles share.

pub mod input;
pub mod output;
pub mod verdict;
