//! The reader of rings, on ordinary memory into which the tests write as the kernel would.

use nix::sys::mman::mmap_anonymous;
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;
use proptest::prelude::*;

use super::*;

impl Ring {
    pub fn in_memory(cpu: Cpu, size: usize) -> Self {
        let length = NonZeroUsize::new(page_size() + size).unwrap();
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks the address, so no memory of ours is replaced.
        let mapping = unsafe { mmap_anonymous(None, length, protection, MapFlags::MAP_PRIVATE) }.unwrap();
        let owner = Arc::new(PerfEvent(std::fs::File::open("/dev/null").unwrap().into()));
        let pages = Arc::new(Pages { mapping, header_size: page_size(), size });
        Self { cpu, reported_losses: 0, last_free: size, owner, pages }
    }

    /// Appends a record of this kind, and its header.
    pub fn write(&self, kind: u32, words: &[u64]) {
        self.write_words(u64::from(kind) | (8 + 8 * words.len() as u64) << 48, words);
    }

    fn write_words(&self, header: u64, words: &[u64]) {
        let pages = &self.pages;
        let head = pages.header_field(offset_of!(perf_event_mmap_page, data_head));
        for &word in [header].iter().chain(words) {
            let offset = pages.header_size + head.fetch_add(8, Ordering::Relaxed) as usize % pages.size;
            // SAFETY: the word is aligned and within the mapping, and no entry borrows the ring.
            unsafe { pages.mapping.byte_add(offset).cast().write(word) };
        }
    }
}

/// Each waiting record's words after its header, and how much of the ring was free.
fn drain(ring: &mut Ring) -> (Vec<Vec<u64>>, usize) {
    let mut records = Vec::new();
    let free = ring.drain(|entry| {
        let mut bytes = Vec::new();
        entry.copy(8..entry.size(), &mut bytes);
        let words: Vec<_> = (8..entry.size()).step_by(8).map(|offset| entry.word(offset)).collect();
        assert_eq!(crate::cursor::words(&bytes).collect::<Vec<_>>(), words);
        assert_eq!(entry.word(entry.size()), 0);
        records.push(words);
    });
    (records, free)
}

#[test]
fn a_loss_is_counted_where_its_record_wraps_around() {
    let mut ring = Ring::in_memory(0, 64);
    ring.write(PERF_RECORD_SAMPLE, &[1, 2, 3, 4, 5]);
    drain(&mut ring);
    ring.write(PERF_RECORD_LOST, &[0, 7]);
    assert_eq!(drain(&mut ring), (vec![vec![0, 7]], 40));
    assert_eq!(drain(&mut ring), (vec![], 64));
    assert_eq!((ring.reported_losses, ring.last_free), (7, 40));
}

#[test]
fn a_damaged_size_neither_hangs_the_reader_nor_takes_it_past_the_head() {
    let mut ring = Ring::in_memory(0, 64);
    ring.write_words(0, &[]);
    ring.write_words(4096 << 48, &[5]);
    assert_eq!(drain(&mut ring).0, [vec![], vec![5]]);
}

#[test]
fn an_observer_sees_each_record_once_unless_it_has_been_lapped() {
    let mut ring = Ring::in_memory(0, 256);
    let mut observer = ring.observer();
    let mut observe = || {
        let mut seen = Vec::new();
        assert!(observer.observe(|entry| seen.push(entry.word(8))));
        seen
    };
    ring.write(PERF_RECORD_SAMPLE, &[1]);
    drain(&mut ring);
    ring.write(PERF_RECORD_SAMPLE, &[2]);
    assert_eq!([observe(), observe()], [vec![1, 2], vec![]]);
    for word in 3..40 {
        drain(&mut ring);
        ring.write(PERF_RECORD_SAMPLE, &[word]);
    }
    assert_eq!(observe(), [39]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn records_come_out_as_they_went_in_wherever_they_wrap(
        passes in prop::collection::vec(prop::collection::vec(prop::collection::vec(any::<u64>(), 0..8), 0..=4), 1..20)
    ) {
        let mut ring = Ring::in_memory(0, 256);
        for records in passes {
            records.iter().for_each(|words| ring.write(PERF_RECORD_SAMPLE, words));
            let used: usize = records.iter().map(|words| 8 + 8 * words.len()).sum();
            prop_assert_eq!(drain(&mut ring), (records, 256 - used));
        }
    }
}
