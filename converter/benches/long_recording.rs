//! Converts the events of an hour on 64 busy cores, and tells what that took and what came of it.
//!
//! Every core runs one 1 s process after another, in 5,000 call paths of 20 frames.
//! The profile goes to the file that `PROFILE` names, if it is set.

use std::time::Instant;

use forkprof_converter::{Converter, Options};
use forkprof_profile::firefox;
use forkprof_profile::model::MarkerKind;
use forkprof_recorder::event::{Ending, Event, FrameId, Origin, Place, SampleKind, Setup, StackChange};
use forkprof_recorder::{Pid, Tid};

const CORES: u32 = 64;
const SECONDS: u32 = 3600;
const MS: u64 = 1_000_000;
const DEPTH: u32 = 20;
const PATHS: u32 = 5000;

fn life(pid: u32, start: u64, random: &mut fastrand::Rng) -> Vec<Event> {
    let (pid, tid, end) = (Pid(pid), Tid(pid), start + 1000 * MS);
    let mut events = vec![
        Event::ProcessStarted { time: start, pid, parent: Pid(1), name: "job".into(), origin: Origin::Fork },
        Event::Arguments { pid, arguments: vec!["job".into(), format!("input-{pid}")] },
        Event::ThreadStarted { time: start, pid, tid, name: "job".into() },
    ];
    events.extend((0..1000).map(|tick| {
        let (path, kept) = (random.u32(..PATHS), if tick == 0 { 0 } else { DEPTH - 2 });
        let added =
            (kept..DEPTH - 2).chain([DEPTH + path / 100, DEPTH + 100 + path % 100]).map(FrameId).collect();
        Event::Sample {
            time: start + tick * MS,
            tid,
            kind: SampleKind::Tick,
            weight_ns: MS,
            stack: StackChange { kept, added },
        }
    }));
    events.push(Event::ThreadEnded { time: end, tid, cpu_ns: end - start, switches: 1 });
    events.push(Event::ProcessEnded { time: end, pid, ending: Ending::Exit });
    events
}

fn main() -> std::io::Result<()> {
    let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
    let mut converter = Converter::new(Options::default());
    converter.add([Event::Start(Box::new(Setup {
        name: "an hour".into(),
        interval_ns: MS,
        ..Setup::default()
    }))]);
    for number in 0..DEPTH + 200 {
        let name = format!("function_{number}").into();
        converter.add([
            Event::Frame(Place::Generated),
            Event::JitName { frame: FrameId(number), since: 0, name, source: None },
        ]);
    }
    for job in 0..SECONDS * CORES {
        converter.add(life(2 + job, u64::from(job / CORES) * 1000 * MS, &mut random));
    }
    let profile = converter.finish().profile;
    let scratch = tempfile::NamedTempFile::new()?;
    let path = std::env::var_os("PROFILE").map_or(scratch.path().into(), std::path::PathBuf::from);
    firefox::write(&path, &profile)?;

    let samples = || profile.threads().flat_map(|thread| &thread.samples);
    let markers = || profile.threads().flat_map(|thread| &thread.markers);
    let processes =
        markers().map(|marker| if let MarkerKind::Process(run) = &marker.kind { run.count } else { 0 });
    assert_eq!(processes.sum::<u32>(), SECONDS * CORES);
    assert_eq!(samples().map(|sample| sample.weight_ns).sum::<u64>(), u64::from(SECONDS * CORES) * 1000 * MS);
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim();
    println!("{:.0?}, {peak} at the peak, a file of {} bytes", began.elapsed(), path.metadata()?.len());
    println!(
        "{} samples and {} markers on {} tracks",
        samples().count(),
        markers().count(),
        profile.threads().count()
    );
    profile.meta.recording.iter().flat_map(|recording| &recording.notes).for_each(|note| println!("{note}"));
    Ok(())
}
