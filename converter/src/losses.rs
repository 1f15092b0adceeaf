//! When records were lost, and when the kernel held sampling back.

use std::ops::Range;

use forkprof_profile::model::{Loss, Marker, MarkerKind};
use forkprof_recorder::event::Setup;

use crate::samples::WeightKind;
use crate::stacks::Label;
use crate::tracks::PendingProcessTrack;

use crate::durations::total;

/// Spans closer together than this are one. The gap doubles whenever there are too many.
const FIRST_GAP_NS: u64 = 20_000_000;
const MAX_SPANS: usize = 500;

/// At the ordinary rate: the samples of bursts are not counted.
pub struct SampleCounts {
    pub lost: u64,
    pub due: u64,
}

#[derive(Default)]
pub struct Losses {
    lost: Spans,
    throttled: Spans,
}

#[derive(Default)]
struct Spans {
    spans: Vec<(Range<u64>, u64)>,
    doublings: u32,
}

impl Spans {
    fn add(&mut self, span: Range<u64>, count: u64) {
        match self.spans.last_mut() {
            Some((last, sum)) if span.start.saturating_sub(last.end) >> self.doublings < FIRST_GAP_NS => {
                *last = last.start.min(span.start)..last.end.max(span.end);
                *sum = sum.saturating_add(count);
            }
            _ => self.spans.push((span.start..span.end.max(span.start), count)),
        }
        if self.spans.len() > MAX_SPANS {
            self.doublings += 1;
            std::mem::take(&mut self.spans).into_iter().for_each(|(span, count)| self.add(span, count));
        }
    }

    fn count(&self) -> u64 {
        total(self.spans.iter().map(|&(_, count)| count))
    }
}

impl Losses {
    pub fn lose(&mut self, span: Range<u64>, records: u64) {
        self.lost.add(span, records);
    }

    pub fn throttle(&mut self, time: u64) {
        self.throttled.add(time..time, 1);
    }

    /// The kernel counts lost records of every kind together, so samples are counted by the time that they left
    /// without a stack. Unless the kernel has told all the CPU time, this is the most that can have been lost.
    pub fn count_samples(
        &self,
        tracks: &[PendingProcessTrack],
        setup: &Setup,
        is_charged: bool,
    ) -> SampleCounts {
        let threads = || tracks.iter().flat_map(|track| [&track.main].into_iter().chain(&track.others));
        let intervals = |is_lost: bool| {
            let on_cpu = threads()
                .flat_map(|thread| &thread.samples)
                .filter(|sample| sample.kind != WeightKind::Blocked);
            let chosen = on_cpu.filter(|sample| (sample.stack == Label::Lost.stack()) == is_lost);
            total(chosen.map(|sample| sample.weight_ns)).div_ceil(setup.interval_ns)
        };
        let most_in_span = |(span, records): &(Range<u64>, u64)| {
            (span.end - span.start)
                .div_ceil(setup.interval_ns)
                .saturating_mul(setup.cpu_count.into())
                .min(*records)
        };
        let lost = match &*setup.source {
            _ if is_charged => intervals(true),
            // It does not tell when a loss began.
            "perf.data" => self.lost.count(),
            _ => intervals(true).max(total(self.lost.spans.iter().map(most_in_span))),
        };
        SampleCounts { lost, due: intervals(false).saturating_add(lost) }
    }

    pub fn throttles(&self) -> u64 {
        self.throttled.count()
    }

    /// Ask only at the end: a loss is told once there is room again, which may be after its run.
    pub fn any_within(&self, times: Range<u64>) -> bool {
        self.lost.spans.iter().any(|(span, _)| span.start <= times.end && times.start <= span.end)
    }

    pub fn list(&self) -> Vec<Loss> {
        let ms = |ns: u64| (ns / 1000) as f64 / 1e3;
        let loss = |(span, records): &(Range<u64>, u64)| Loss {
            start_ms: ms(span.start),
            end_ms: ms(span.end),
            records: *records,
        };
        self.lost.spans.iter().map(loss).collect()
    }

    pub fn markers(&self) -> impl Iterator<Item = Marker> {
        let marker = |span: &Range<u64>, kind| Marker { start_ns: span.start, end_ns: span.end, kind };
        let lost = self
            .lost
            .spans
            .iter()
            .map(move |(span, records)| marker(span, MarkerKind::Loss { records: *records }));
        lost.chain(self.throttled.spans.iter().map(move |(span, _)| marker(span, MarkerKind::Throttled)))
    }
}
