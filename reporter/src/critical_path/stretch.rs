//! What a path is made of.

use std::ops::Range;

use forkprof_profile::model::{StackIndex, WaitKind};

use crate::timeline::{TaskIndex, overlap, part_of};

/// A part of the path. Several share a span where the order of their short turns is not known.
#[derive(Debug, Clone, PartialEq)]
pub struct Stretch {
    pub task: TaskIndex,
    pub span: Range<u64>,
    pub ns: u64,
    pub activity: Activity,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Activity {
    Running,
    Waiting(WaitKind, Option<StackIndex>),
    /// Before the command's exec, or after its exit.
    StartOrExit,
}

impl Stretch {
    /// The part of it that lies within `span`.
    pub fn within(&self, span: &Range<u64>) -> Self {
        let ns = part_of(self.ns, overlap(&self.span, span), self.span.end - self.span.start);
        Self { span: self.span.start.max(span.start)..self.span.end.min(span.end), ns, ..*self }
    }
}
