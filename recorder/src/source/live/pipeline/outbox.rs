//! Carries records from the threads that make them to the one that orders them.
//!
//! The goal is that no thread waits for another, and yet the tracker sees everything in order of time. A thread
//! that still owes records therefore holds a [`Reservation`] from the earliest time that they can bear. The invariant
//! is that the watermark, up to which records are released, stays before every reservation.
//!
//! For example, a library is mapped at 10 ms and takes until 80 ms to open. The rings are read up to 50 ms meanwhile,
//! but the samples after 10 ms wait until the mapping's record has arrived.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::kernel::time;
use crate::record::{Body, Record};

#[derive(Clone, Default)]
pub(super) struct Outbox(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    records: Vec<Record>,
    /// How many reservations begin at each time.
    reservations: BTreeMap<u64, usize>,
}

/// Holds the watermark back. It can be sent along with the work, and delivers its records when dropped.
pub(super) struct Reservation {
    outbox: Outbox,
    since: u64,
    pub records: Vec<Record>,
}

impl Outbox {
    pub fn reserve(&self, since: u64) -> Reservation {
        self.reserve_locked(self.lock(), since)
    }

    pub fn reserve_from_now(&self) -> Reservation {
        // With the lock held, no later watermark can be taken before the reservation exists.
        let shared = self.lock();
        self.reserve_locked(shared, time::now())
    }

    /// Puts a record in the stream, as of now.
    pub fn tell(&self, body: Body) {
        let mut shared = self.lock();
        shared.records.push(Record { time: time::now(), body });
    }

    /// Adds records that are later than any watermark so far.
    pub fn deliver(&self, records: &mut Vec<Record>) {
        self.lock().records.append(records);
    }

    /// Takes the records so far, and lowers `watermark` to before the earliest reservation.
    pub fn collect(&self, watermark: u64) -> (Vec<Record>, u64) {
        let mut shared = self.lock();
        let limit =
            shared.reservations.first_key_value().map_or(u64::MAX, |(since, _)| since.saturating_sub(1));
        (std::mem::take(&mut shared.records), watermark.min(limit))
    }

    fn reserve_locked(&self, mut shared: MutexGuard<'_, Shared>, since: u64) -> Reservation {
        *shared.reservations.entry(since).or_default() += 1;
        Reservation { outbox: self.clone(), since, records: Vec::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reservation {
    pub fn since(&self) -> u64 {
        self.since
    }

    pub fn push(&mut self, time: u64, body: Body) {
        self.records.push(Record { time, body });
    }

    /// A second reservation from the same time, for work that is handed on.
    pub fn share(&self) -> Self {
        self.outbox.reserve(self.since)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut shared = self.outbox.lock();
        shared.records.append(&mut self.records);
        if let Some(count @ 2..) = shared.reservations.remove(&self.since) {
            shared.reservations.insert(self.since, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_watermark_waits_for_work_that_has_been_handed_on() {
        let outbox = Outbox::default();
        let collect = || {
            let (records, watermark) = outbox.collect(50);
            (records.len(), watermark)
        };
        let (first, later) = (outbox.reserve(10), outbox.reserve(30));
        let mut handed_on = first.share();
        drop(first);
        handed_on.push(10, Body::Blind);
        assert_eq!(collect(), (0, 9));
        drop(handed_on);
        assert_eq!(collect(), (1, 29));
        drop(later);
        assert_eq!(collect(), (0, 50));
    }
}
