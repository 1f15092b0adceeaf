//! Merges the records of all rings into order of time.

use crate::record::Record;

/// Holds records until nothing earlier can arrive. Those of equal time keep their order of arrival.
#[derive(Default)]
pub(crate) struct Orderer {
    pending: Vec<Record>,
}

impl Orderer {
    pub fn push(&mut self, record: Record) {
        self.pending.push(record);
    }

    /// All that it holds, in order.
    pub fn sorted(&mut self) -> &mut [Record] {
        // Each ring's records are a sorted run, and this sort merges runs.
        self.pending.sort_by_key(|record| record.time);
        &mut self.pending
    }

    /// The records up to and including `watermark`.
    pub fn release(&mut self, watermark: u64) -> impl Iterator<Item = Record> {
        let ready = self.sorted().partition_point(|record| record.time <= watermark);
        self.pending.drain(..ready)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::record::Body;

    fn key(record: Record) -> (u64, u64) {
        let Body::Lost { records: arrival, .. } = record.body else { unreachable!() };
        (record.time, arrival)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn agrees_with_a_sort(passes in prop::collection::vec((0..20u64, prop::collection::vec(1..60u64, 0..12)), 0..12)) {
            let (mut orderer, mut watermark) = (Orderer::default(), 0);
            let (mut all, mut released) = (Vec::new(), Vec::new());
            for (advance, delays) in passes {
                for time in delays.into_iter().map(|delay| watermark + delay) {
                    let arrival = all.len() as u64;
                    all.push((time, arrival));
                    orderer.push(Record { time, body: Body::Lost { cpu: None, records: arrival } });
                }
                watermark += advance;
                released.extend(orderer.release(watermark).map(key));
                prop_assert_eq!(released.len(), all.iter().filter(|&&(time, _)| time <= watermark).count());
            }
            released.extend(orderer.release(u64::MAX).map(key));
            all.sort_unstable();
            prop_assert_eq!(released, all);
        }
    }
}
