//! When a thread was running which test, from the stacks of its samples and waits.

use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    pub test: usize,
    pub is_fixture: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Span {
    pub time: Range<u64>,
    pub owner: Owner,
    /// When the thread was last seen to do something else. The test began between then and `time`, or early in that.
    pub earliest_ns: u64,
    /// When the test was over, with its fixtures.
    pub test_end_ns: u64,
}

/// Joins sightings in order of time. A sample's is a moment, and a wait's is its span. A span reaches halfway to the
/// sighting before it and the one after, but no more than `reach_ns`.
pub fn from_sightings(
    sightings: &[(Range<u64>, Option<Owner>)],
    reach_ns: u64,
    life: &Range<u64>,
) -> Vec<Span> {
    let end_of = |run: &[(Range<u64>, _)]| run.iter().map(|(time, _)| time.end).max().unwrap_or(0);
    let runs = sightings.chunk_by(|a, b| a.1 == b.1);
    let runs: Vec<_> = runs.map(|run| (run[0].0.start..end_of(run), run[0].1)).collect();
    let mut spans: Vec<Span> = Vec::new();
    for (index, (time, owner)) in runs.iter().enumerate() {
        let Some(owner) = *owner else { continue };
        let before = index.checked_sub(1).map_or(life.start, |index| runs[index].0.end.midpoint(time.start));
        let after = runs.get(index + 1).map_or(life.end, |(next, _)| time.end.midpoint(next.start));
        let start =
            before.max(time.start.saturating_sub(reach_ns)).max(spans.last().map_or(0, |last| last.time.end));
        let end = after.min(time.end.saturating_add(reach_ns)).max(time.end).max(start);
        let earliest_ns = index.checked_sub(1).map_or(life.start, |index| runs[index].0.end).min(start);
        spans.push(Span { time: start..end, earliest_ns, owner, test_end_ns: end });
    }
    for test in spans.chunk_by_mut(|a, b| a.owner.test == b.owner.test) {
        let end_ns = test[test.len() - 1].time.end;
        test.iter_mut().for_each(|span| span.test_end_ns = end_ns);
    }
    spans
}

/// The last to have begun by a time, if it holds then or has just ended.
pub fn at(spans: &[Span], time_ns: u64) -> Option<&Span> {
    let begun = &spans[..spans.partition_point(|span| span.time.start <= time_ns)];
    begun.last().filter(|span| time_ns <= span.time.end)
}

/// Who ran alone at each time, among the threads of one process. A span with no owner had several tests.
pub struct Turns(Vec<(Range<u64>, Option<Span>)>);

impl Turns {
    pub fn of<'s>(spans: impl Iterator<Item = &'s Span>) -> Self {
        let spans: Vec<_> = spans.filter(|span| !span.time.is_empty()).collect();
        let edges =
            |(index, span): (usize, &&Span)| [(span.time.start, true, index), (span.time.end, false, index)];
        let mut edges: Vec<_> = spans.iter().enumerate().flat_map(edges).collect();
        edges.sort_unstable();
        // While one span is open, the sum of the open ones' indexes is its index.
        let (mut turns, mut open, mut sum, mut since_ns) = (Vec::new(), 0, 0, 0);
        for (time_ns, opens, index) in edges {
            if open > 0 && since_ns < time_ns {
                turns.push((since_ns..time_ns, (open == 1).then(|| Span::clone(spans[sum]))));
            }
            (open, sum, since_ns) =
                if opens { (open + 1, sum + index, time_ns) } else { (open - 1, sum - index, time_ns) };
        }
        Self(turns)
    }

    /// The inner `None` is for a time at which several tests ran.
    pub fn at(&self, time_ns: u64) -> Option<Option<&Span>> {
        let (time, span) = self.0[..self.0.partition_point(|(time, _)| time.start <= time_ns)].last()?;
        (time_ns <= time.end).then_some(span.as_ref())
    }
}
