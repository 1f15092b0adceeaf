//! Profiles for tests, from folded stacks.

use forkprof_profile::model::*;

pub const MS: u64 = 1_000_000;

pub struct Fixture {
    pub profile: Profile,
    /// The time of the next sample, in ms.
    pub now: f64,
}

fn index_of<T: PartialEq>(table: &mut Vec<T>, item: T) -> u32 {
    let found = table.iter().position(|known| *known == item);
    found.unwrap_or_else(|| {
        table.push(item);
        table.len() - 1
    }) as u32
}

fn ns(ms: f64) -> u64 {
    (ms * MS as f64).round() as u64
}

impl Fixture {
    pub fn new() -> Self {
        let meta = Meta { name: "fixture".into(), interval_ns: MS, ..Meta::default() };
        Self { profile: Profile { meta, ..Profile::default() }, now: 0.0 }
    }

    /// `track` is `program` or `program/thread`.
    fn thread(&mut self, track: &str) -> &mut ThreadTrack {
        let (program, thread) = track.split_once('/').unwrap_or((track, track));
        let named = |name: &str| ThreadTrack { name: name.into(), ..ThreadTrack::default() };
        let processes = &mut self.profile.processes;
        if !processes.iter().any(|process| process.name == program) {
            processes.push(ProcessTrack {
                name: program.into(),
                threads: vec![named(program)],
                ..Default::default()
            });
        }
        let threads = &mut processes.iter_mut().find(|process| process.name == program).unwrap().threads;
        if !threads.iter().any(|known| known.name == thread) {
            threads.push(named(thread));
        }
        threads.iter_mut().find(|known| known.name == thread).unwrap()
    }

    /// Adds one sample. A frame is `name`, `name@file` or `name@file:line`.
    pub fn spend(&mut self, track: &str, folded: &str, ms: f64) -> &mut Self {
        let mut parent = None;
        for text in folded.split(';') {
            let (name, place) =
                text.split_once('@').map_or((text, None), |(name, place)| (name, Some(place)));
            let line = place.and_then(|place| place.split_once(':')?.1.parse().ok());
            let file = place.and_then(|place| place.split(':').next());
            let category = match name {
                labels::OFF_CPU => Category::OffCpu,
                labels::KERNEL => Category::NoStack,
                _ if file.is_some_and(|file| file.ends_with(".py")) => Category::Python,
                _ => Category::User,
            };
            let library = Library { name: track.split('/').next().unwrap().into(), ..Library::default() };
            let library =
                (category == Category::User).then(|| index_of(&mut self.profile.libraries, library));
            let is_script = category == Category::Python;
            let function = Function { name: name.into(), library, file: file.map(Into::into), is_script };
            let function = index_of(&mut self.profile.functions, function);
            let frame = Frame { line, ..Frame::new(function, category) };
            let frame = index_of(&mut self.profile.frames, frame);
            parent = Some(index_of(&mut self.profile.stacks, Stack { parent, frame }));
        }
        let sample = Sample { time_ns: ns(self.now), stack: parent.unwrap(), weight_ns: ns(ms) };
        self.thread(track).samples.push(sample);
        self.now += ms;
        self
    }

    pub fn mark(&mut self, track: &str, start_ms: f64, end_ms: f64, kind: MarkerKind) -> &mut Self {
        self.thread(track).markers.push(Marker { start_ns: ns(start_ms), end_ns: ns(end_ms), kind });
        self
    }

    /// Adds a wait, or a sum of 100 that take this share of the span. The profile then says that it holds all waits.
    pub fn wait(&mut self, track: &str, kind: WaitKind, span: (f64, f64), share: f64) -> &mut Self {
        self.profile.meta.recording = Some(Recording { waits: true, ..Recording::default() });
        let (start_ns, end_ns, count) = (ns(span.0), ns(span.1), if share < 1.0 { 100 } else { 1 });
        let waited_ns = ((end_ns - start_ns) as f64 * share) as u64;
        let waits = &mut self.thread(track).waits;
        waits.push(Wait { start_ns, end_ns, kind, stack: None, waited_ns, count });
        waits.sort_by_key(|wait| wait.start_ns);
        self
    }

    /// Marks a process that was busy for all its life. The marker does not say whether it was a fork.
    pub fn process(&mut self, track: &str, command: &str, pids: (u32, u32), span: (f64, f64)) -> &mut Self {
        let run = ProcessMarker {
            command: command.into(),
            parent_pid: pids.0,
            parent_tid: None,
            pid: pids.1,
            cpu_ns: ns(span.1 - span.0),
            wall_ns: ns(span.1 - span.0),
            is_fork: None,
            count: 1,
            peak_resident_kib: 0,
            setuid: false,
        };
        self.mark(track, span.0, span.1, MarkerKind::Process(run))
    }
}
