//! Where within one function its time goes: by source line, or by instruction.
//!
//! The caller reads the files, since a profile holds only lines and addresses.

mod instructions;
mod listing;
mod source;
mod tally;

pub use instructions::Instruction;
pub use listing::Annotation;
pub use source::Source;
