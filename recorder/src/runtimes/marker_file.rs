//! A line of `marker-PID.txt`: `START_NS END_NS NAME`, on `CLOCK_MONOTONIC`.

use super::{JitEntry, lines};

pub(super) fn parse(line: &str) -> Option<JitEntry> {
    let (start, end, name) = lines::three_fields(line)?;
    let (start, end) = (start.parse().ok()?, end.parse().ok()?);
    (start <= end).then(|| JitEntry::Region { span: start..end, name: name.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_needs_two_ordered_times_and_a_name() {
        let Some(JitEntry::Region { span, name }) = parse("5 9 first round") else { panic!() };
        assert_eq!((span, &*name), (5..9, "first round"));
        assert!(
            ["9 5 backwards", "5 9", "-1 9 negative", "5.0 9 fraction"]
                .iter()
                .all(|line| parse(line).is_none())
        );
    }
}
