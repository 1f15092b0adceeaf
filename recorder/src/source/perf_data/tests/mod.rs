mod script;

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use proptest::prelude::*;

use super::{Options, PerfDataError, PerfDataReader};
use crate::event::{Event, Place};
use script::*;

/// Counts what is read of it, and cannot seek.
struct Pipe<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Pipe<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&length| _ = self.1.fetch_add(length as u64, Ordering::Relaxed))
    }
}

impl<R> Seek for Pipe<R> {
    fn seek(&mut self, _: SeekFrom) -> io::Result<u64> {
        Err(io::ErrorKind::NotSeekable.into())
    }
}

fn read_event(bytes: &[u8], event: Option<&str>) -> Result<Vec<Event>, PerfDataError> {
    let options = Options { event: event.map(str::to_owned), ..Options::default() };
    Ok(PerfDataReader::new(Pipe(bytes, Arc::default()), options)?.flatten().collect())
}

fn read(bytes: &[u8]) -> Vec<Event> {
    read_event(bytes, None).unwrap()
}

/// Each one's time and weight.
fn samples(events: &[Event]) -> Vec<(u64, u64)> {
    let sample = |event: &Event| match *event {
        Event::Sample { time, weight_ns, .. } => Some((time, weight_ns)),
        _ => None,
    };
    events.iter().filter_map(sample).collect()
}

fn times(events: &[Event]) -> Vec<u64> {
    samples(events).into_iter().map(|(time, _)| time).collect()
}

fn notes(events: &[Event]) -> String {
    let note = |event: &Event| if let Event::Note(note) = event { Some(format!("{note}\n")) } else { None };
    events.iter().filter_map(note).collect()
}

/// Two rings, read in turn: the second one's samples are older than the first one's, even across a round.
fn rounds(count: u64) -> Vec<Vec<Vec<u8>>> {
    (1..=count).map(|n| [10, 40, 7, 21].map(|offset| sample(30 * n + offset + n % 2, 7)).into()).collect()
}

#[test]
fn a_sample_meets_the_mapping_of_its_own_time_though_that_comes_a_round_later() {
    let events = read(&file(&[
        sample(30, 7),
        sample(50, 7),
        round(),
        exec(10, 7, "a"),
        mmap(20, 7, "/absent/first"),
        mmap(40, 7, "/absent/second"),
        round(),
    ]));
    let is_native = |event: &&Event| matches!(event, Event::Frame(Place::Native { address: 0x800, .. }));
    assert_eq!(events.iter().filter(is_native).count(), 2);
    assert!(matches!(&events[0], Event::Start(setup) if setup.start_time == 10 && setup.name == "a"));
    let path = |event| if let Event::Image(info) = event { Some(info.path) } else { None };
    assert!(events.into_iter().filter_map(path).eq([&b"/absent/first"[..], b"/absent/second"]));
}

#[test]
fn a_cut_at_any_byte_gives_the_whole_samples_before_it_and_a_warning() {
    let bytes = file(&[sample(1, 7), sample(2, 7), sample(3, 7)]);
    let (size, start) = (sample(1, 7).len(), file(&[]).len());
    for cut in 0..bytes.len() {
        match read_event(&bytes[..cut], None) {
            Ok(events) => {
                assert_eq!(samples(&events).len(), (cut - start) / size);
                assert!(notes(&events).contains("cut short"), "{cut}");
            }
            Err(PerfDataError::NotPerfData | PerfDataError::Header) => assert!(cut < start),
            Err(other) => panic!("{other}"),
        }
    }
    assert_eq!(notes(&read(&bytes)), "");
}

#[test]
fn the_bytes_that_follow_tracing_data_and_auxiliary_traces_are_no_records() {
    let (tracing, auxiliary) = (record(66, 0, &words(&[5])), record(71, 0, &words(&[300_000, 0, 0, 0, 0])));
    let records = [tracing, vec![0; 8], sample(1, 7), auxiliary, vec![0; 300_000], sample(2, 7)];
    let events = read(&pipe(&[(CPU_CLOCK, "cpu-clock")], &records));
    assert_eq!((times(&events), &*notes(&events)), (vec![1, 2], ""));
}

#[test]
fn a_clock_is_the_default_and_other_events_are_weighed_by_their_counts() {
    let events = [(PAGE_FAULTS, "page-faults:u"), (CPU_CLOCK, "cpu-clock/freq=99/")];
    let bytes = pipe(&events, &[sample_of(1, 1, 7, 3), sample_of(2, 2, 7, 500), sample_of(9, 3, 7, 1)]);
    let clock = read(&bytes);
    assert_eq!(samples(&clock), [(2, 500)]);
    assert!(notes(&clock).contains("--event picks another of the file's: page-faults:u\n1 damaged"));
    let faults = read_event(&bytes, Some("page-faults")).unwrap();
    assert_eq!(samples(&faults), [(1, 3000)]);
    assert!(
        matches!(&faults[1], Event::Counts(counted) if counted.event == "page-faults" && counted.events(3000.0) == 3.0)
    );
    let refusal = read_event(&bytes, Some("cycles")).unwrap_err().to_string();
    assert_eq!(refusal, "it has no event cycles; give --event one of: page-faults:u, cpu-clock/freq=99/");
}

#[test]
fn the_cycles_of_both_kinds_of_core_are_weighed_at_the_rate_seen() {
    let events = [(CYCLES, "cpu_atom/cycles/P"), (CYCLES, "cpu_core/cycles/P")];
    // A period of 1, as the kernel starts with, then 4 GHz with two long waits.
    let mut records = vec![sample_of(1, 1, 7, 1), sample_of(1, 2, 7, 1)];
    records.extend([1, 2, 3, 50, 51, 90].map(|ms| sample_of(1 + ms % 2, 2 + ms * 1_000_000, 7, 4_000_000)));
    let bytes = pipe(&events, &records);
    let both = read(&bytes);
    assert_eq!(samples(&both).iter().map(|&(_, ns)| ns).sum::<u64>(), 6_000_000);
    assert!(
        matches!(&both[1], Event::Counts(counted) if counted.ns_per_event == 0.25 && counted.follows_time)
    );
    assert_eq!(samples(&read_event(&bytes, Some("cpu_core/cycles/P")).unwrap()).len(), 3);
}

#[test]
fn a_task_sampled_after_its_exit_on_a_whole_cpu_is_still_itself() {
    let records =
        [whole_cpus(), exec(1, 7, "a"), exit(2, 7), sample(3, 7), exec(4, 7, "b"), sample(1 << 40, 7)];
    let name = |event| if let Event::ProcessStarted { name, .. } = event { Some(name) } else { None };
    let names: Vec<_> = read(&file(&records)).into_iter().filter_map(name).collect();
    assert_eq!(names, ["a".into(), "b".into()]);
}

#[test]
fn a_file_with_no_rounds_is_not_held_whole() {
    const PADDING: usize = 60_000;
    const SAMPLES: u64 = 8000;
    struct Endless(u64, io::Cursor<Vec<u8>>);
    impl Read for Endless {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            if self.1.position() == self.1.get_ref().len() as u64 && self.0 < SAMPLES {
                self.0 += 1;
                self.1 = io::Cursor::new([sample(self.0, 7), record(63, 0, &[0; PADDING])].concat());
            }
            self.1.read(buffer)
        }
    }
    let bytes_read = Arc::new(AtomicU64::new(0));
    let source = Endless(0, io::Cursor::new(pipe(&[(CPU_CLOCK, "cpu-clock")], &[])));
    let mut seen = Vec::new();
    for batch in PerfDataReader::new(Pipe(source, bytes_read.clone()), Options::default()).unwrap() {
        let held = bytes_read.load(Ordering::Relaxed) - (seen.len() * PADDING) as u64;
        assert!(held < 260 << 20, "{held}");
        seen.extend(times(&batch));
    }
    assert!(seen.into_iter().eq(1..=SAMPLES));
}

#[test]
fn damage_in_the_compressed_stream_keeps_what_was_decoded() {
    let reserved_kind_of_block = [6, 0, 0];
    let good = [FRAME.to_vec(), block(&sample(1, 7))].concat();
    let events = read(&file(&[compressed(&good), compressed(&reserved_kind_of_block), sample(2, 7)]));
    assert_eq!(times(&events), [1]);
    assert!(notes(&events).contains("damaged"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..crate::seeded() })]

    #[test]
    fn compressed_pieces_may_end_anywhere(piece_size in 1..300usize, is_padded: bool) {
        let wrap = if is_padded { compressed_and_padded } else { compressed };
        let (mut plain, mut packed) = (Vec::new(), vec![wrap(&FRAME)]);
        for records in rounds(400) {
            packed.extend(block(&records.concat()).chunks(piece_size).map(wrap).chain([round()]));
            plain.extend(records.into_iter().chain([round()]));
        }
        let (plain, packed) = (read(&file(&plain)), read(&file(&packed)));
        prop_assert!(times(&plain).is_sorted() && times(&plain).len() == 1600);
        prop_assert_eq!((times(&packed), notes(&packed)), (times(&plain), String::new()));
    }
}
