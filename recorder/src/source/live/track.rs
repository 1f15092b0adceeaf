//! The thread that orders records, feeds the tracker, and sends its events on.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use super::drain::Chunk;
use crate::event::Event;
use crate::ids::Pid;
use crate::kernel::Plan;
use crate::kernel::records::{Parsed, entries};
use crate::kernel::time;
use crate::record::{Body, Record, Sample, Shortage};
use crate::source::order::Orderer;
use crate::tracker::Tracker;

/// Waking the converter and the namers costs more than a few samples do, so events are sent in batches.
/// Those of a young recording go at once, as the names should be ready when it ends.
const LONGEST_PAUSE_NS: u64 = 200 * time::MILLISECOND;
const MOST_WAITING_EVENTS: usize = 2000;

/// Everything that happened before `watermark`, and some of what came after.
pub(super) struct Batch {
    pub chunks: Vec<Chunk>,
    pub records: Vec<Record>,
    pub watermark: u64,
}

pub(super) struct Track {
    pub plan: Plan,
    pub tracker: Tracker,
    pub batches: Receiver<Batch>,
    pub events: Sender<Vec<Event>>,
    /// Processes of which the tracker wants a snapshot.
    pub strangers: Sender<Pid>,
}

impl Track {
    pub fn run(mut self) {
        let mut orderer = Orderer::default();
        let (start, mut end, mut flushed) = (time::now(), 0, 0);
        for Batch { chunks, records, watermark } in &self.batches {
            records.into_iter().for_each(|record| orderer.push(record));
            chunks.into_iter().for_each(|chunk| parse(chunk, &self.plan, &mut orderer));
            orderer.release(watermark).for_each(|record| self.tracker.apply(record));
            end = watermark;
            // With nobody listening, the command must still run to its end.
            for pid in self.tracker.take_strangers() {
                let _ = self.strangers.send(pid);
            }
            let pause = (watermark.saturating_sub(start) / 4).min(LONGEST_PAUSE_NS);
            if watermark < flushed + pause && self.tracker.waiting_events() < MOST_WAITING_EVENTS {
                continue;
            }
            flushed = watermark;
            let events = self.tracker.flush(watermark);
            if !events.is_empty() {
                let _ = self.events.send(events);
            }
        }
        let _ = self.events.send(self.tracker.finish(end));
    }
}

pub(super) fn parse(Chunk { cpu, buffer, shortage, .. }: Chunk, plan: &Plan, orderer: &mut Orderer) {
    let (buffer, layout) = (Arc::new(buffer), plan.layout());
    let (mut last_time, mut last_sample) = (0, None);
    for (time, parsed) in entries(&buffer.bytes).filter_map(|entry| layout.parse(&buffer.bytes, entry, cpu)) {
        let body = match parsed {
            Parsed::Sample(raw) => {
                let (trigger, weight_ns) = plan.trigger(raw.period.unwrap_or(plan.interval_ns));
                Body::Sample(Box::new(Sample { raw, cpu, trigger, weight_ns, buffer: buffer.clone() }))
            }
            // Asking for mappings of data brings these too, but the side band has already told of them.
            Parsed::Complete(Body::Fork { .. } | Body::Exit { .. }) => continue,
            Parsed::Complete(body) => body,
            Parsed::Map(_) => continue,
        };
        // The kernel stamps a loss with the time of the record that follows it, or a little after.
        let time = if matches!(body, Body::Lost { .. }) {
            time.saturating_sub(LOSS_LEAD_NS).max(last_time)
        } else {
            time
        };
        last_sample = last_sample.filter(|_| !matches!(body, Body::Sample(_))).or(Some(time));
        orderer.push(Record { time, body });
        last_time = time;
    }
    // Small records still fit long after the last sample did.
    for (least, time) in [(Shortage::Samples, last_sample), (Shortage::Switches, Some(last_time))] {
        if let Some(time) = time.filter(|_| shortage >= Some(least)) {
            orderer.push(Record { time, body: Body::RingFull { cpu, shortage: least } });
        }
    }
}

const LOSS_LEAD_NS: u64 = 50_000;
