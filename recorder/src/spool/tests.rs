use super::*;
use crate::event::{Event, FrameId, SampleKind, StackChange};
use crate::ids::Tid;

const BLOCKS: u64 = 4;

fn sample(time: u64) -> Event {
    let stack = StackChange { kept: 20, added: vec![FrameId(300), FrameId(301)] };
    Event::Sample { time, tid: Tid(4_000_000), kind: SampleKind::Tick, weight_ns: 1_000_000, stack }
}

fn spool() -> Vec<u8> {
    let mut writer = SpoolWriter::new(Vec::new()).unwrap();
    writer.append(&Event::Start(Box::default())).unwrap();
    for time in 0..BLOCKS {
        writer.append(&sample(time)).unwrap();
        writer.flush().unwrap();
    }
    writer.finish().unwrap()
}

/// The times of the samples, and whether the reader said that some are missing.
fn read(bytes: &[u8]) -> Option<(Vec<u64>, bool)> {
    let events: Vec<_> = SpoolReader::new(bytes).ok()?.flatten().collect();
    let times = events
        .iter()
        .filter_map(|event| if let Event::Sample { time, .. } = event { Some(*time) } else { None });
    Some((times.collect(), matches!(events.last(), Some(Event::Note(_)))))
}

fn assert_is_a_flagged_start(bytes: &[u8]) -> usize {
    let Some((times, is_flagged)) = read(bytes) else { return 0 };
    assert!(is_flagged && times.iter().copied().eq(0..times.len() as u64), "{times:?}");
    times.len()
}

#[test]
fn a_whole_spool_gives_every_event_and_no_warning() {
    assert_eq!(read(&spool()), Some(((0..BLOCKS).collect(), false)));
}

#[test]
fn a_cut_at_any_byte_keeps_the_blocks_before_it() {
    let spool = spool();
    let mut counts: Vec<_> = (0..spool.len()).map(|cut| assert_is_a_flagged_start(&spool[..cut])).collect();
    counts.dedup();
    assert!(counts.into_iter().eq(0..=BLOCKS as usize));
}

#[test]
fn any_flipped_bit_is_noticed() {
    let spool = spool();
    for bit in 0..8 * spool.len() {
        let mut damaged = spool.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert_is_a_flagged_start(&damaged);
    }
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let mut spool = spool();
    spool[MAGIC.len()] = 2;
    assert!(matches!(SpoolReader::new(&spool[..]), Err(SpoolError::Newer(2))));
}

#[test]
fn a_sample_takes_tens_of_bytes() {
    assert!(postcard::to_stdvec(&sample(1 << 50)).unwrap().len() < 30);
}
