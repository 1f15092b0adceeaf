//! A path in as few steps as a picture has room for.

use std::ops::Range;

use forkprof_profile::model::WaitKind;

use super::stretch::{Activity, Stretch};
use crate::timeline::TaskIndex;

/// The task that held the path, and what it waited for if it did. `None` stands for many short steps.
pub type Holder = Option<(TaskIndex, Option<WaitKind>)>;

/// A step that is shorter than one of `parts` is joined with its like, or else left out.
pub fn steps(path: &[Stretch], parts: u64) -> Vec<(Range<u64>, Holder)> {
    let least_ns = path.iter().map(|stretch| stretch.ns).sum::<u64>() / parts;
    let key = |stretch: &Stretch| match stretch.activity {
        Activity::Waiting(kind, _) if kind != WaitKind::Cpu => (stretch.task, Some(kind)),
        _ => (stretch.task, None),
    };
    // Of stretches that share a span, the largest stands for it.
    let spans = path
        .chunk_by(|a, b| a.span == b.span)
        .filter_map(|shared| shared.iter().max_by_key(|stretch| stretch.ns));
    let spans: Vec<_> = spans.collect();
    let mut steps: Vec<(Range<u64>, Option<_>)> = Vec::new();
    for alike in spans.chunk_by(|a, b| key(a) == key(b) && a.span.end == b.span.start) {
        let span = alike[0].span.start..alike[alike.len() - 1].span.end;
        let key = (span.end - span.start >= least_ns).then(|| key(alike[0]));
        match steps.last_mut() {
            Some((last, None)) if key.is_none() && last.end == span.start => last.end = span.end,
            _ => steps.push((span, key)),
        }
    }
    steps.retain(|(span, _)| span.end - span.start >= least_ns);
    steps
}
