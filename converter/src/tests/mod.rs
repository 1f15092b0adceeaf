//! The converter and the writer, on scripted events.

mod accounting;
mod budgets;
mod names;
mod recycling;

use forkprof_recorder::event::{Ending, Event, FrameId, Origin, Place, SampleKind, Setup, StackChange};
use forkprof_recorder::{Pid, Tid};

use super::{Converter, Options};
use forkprof_profile::firefox;
use forkprof_profile::model::{MarkerKind, ProcessMarker, Profile, Wait};

const MS: u64 = 1_000_000;
const ROOT: u32 = 10;

/// Its functions are generated code, which needs no file to have a name.
struct Script {
    converter: Converter,
    time: u64,
    functions: Vec<String>,
}

impl Script {
    /// The process `ROOT`, named `make`, has just been launched.
    fn new(options: Options) -> Self {
        let mut script = Self { converter: Converter::new(options), time: 0, functions: Vec::new() };
        script.then(Event::Start(Box::new(Setup { interval_ns: MS, ..Setup::default() }))).launch();
        script
    }

    fn then(&mut self, event: Event) -> &mut Self {
        self.converter.add([event]);
        self
    }

    fn after(&mut self, ns: u64) -> &mut Self {
        self.time += ns;
        self
    }

    fn launch(&mut self) -> &mut Self {
        self.then(Event::RunStarted { time: self.time }).start(ROOT, 1, "make", Origin::Exec)
    }

    fn start(&mut self, pid: u32, parent: u32, name: &str, origin: Origin) -> &mut Self {
        self.then(Event::ProcessStarted {
            time: self.time,
            pid: Pid(pid),
            parent: Pid(parent),
            name: name.into(),
            origin,
        });
        self.start_thread(pid, pid, name)
    }

    fn start_thread(&mut self, pid: u32, tid: u32, name: &str) -> &mut Self {
        self.then(Event::ThreadStarted { time: self.time, pid: Pid(pid), tid: Tid(tid), name: name.into() })
    }

    fn end_thread(&mut self, tid: u32, cpu_ns: u64) -> &mut Self {
        self.then(Event::ThreadEnded { time: self.time, tid: Tid(tid), cpu_ns, switches: 1 })
    }

    fn end(&mut self, pid: u32, cpu_ns: u64, ending: Ending) -> &mut Self {
        self.end_thread(pid, cpu_ns);
        self.then(Event::ProcessEnded { time: self.time, pid: Pid(pid), ending })
    }

    fn end_run(&mut self, charged_ns: u64) -> &mut Self {
        let charged_ns = Some(charged_ns);
        self.then(Event::RunEnded { time: self.time, pid: Pid(ROOT), exit_status: 0, charged_ns })
    }

    fn frame(&mut self, name: &str) -> FrameId {
        let index = self.functions.iter().position(|known| known == name);
        let frame = FrameId(index.unwrap_or(self.functions.len()) as u32);
        if index.is_none() {
            self.functions.push(name.into());
            self.then(Event::Frame(Place::Generated)).then(Event::JitName {
                frame,
                since: 0,
                name: name.into(),
                source: None,
            });
        }
        frame
    }

    fn sample(&mut self, tid: u32, kind: SampleKind, stack: &[&str]) -> &mut Self {
        let stack = StackChange { kept: 0, added: stack.iter().map(|name| self.frame(name)).collect() };
        let weight_ns =
            if matches!(kind, SampleKind::Burst | SampleKind::StageBurst(_)) { MS / 10 } else { MS };
        self.then(Event::Sample { time: self.time, tid: Tid(tid), kind, weight_ns, stack })
    }

    fn tick(&mut self, tid: u32, stack: &[&str]) -> &mut Self {
        self.after(MS).sample(tid, SampleKind::Tick, stack)
    }

    /// Every profile is also written and read again, which must change nothing that it says.
    fn finish(self) -> Profile {
        let profile = self.converter.finish().profile;
        let mut file = Vec::new();
        firefox::write_json(&mut file, &profile).unwrap();
        assert_eq!(contents(&firefox::read_bytes(&file).unwrap()), contents(&profile));
        profile
    }
}

/// What a profile says, whatever the order of its tables.
fn contents(profile: &Profile) -> Vec<String> {
    let mut lines = vec![format!("{:?}", profile.meta)];
    for process in &profile.processes {
        lines.push(format!("{} {} {:?}", process.name, process.pid, process.memory));
        for thread in &process.threads {
            let names =
                |stack| Vec::from_iter(profile.frames_of(stack).map(|frame| &profile.function(frame).name));
            let wait =
                |wait: &Wait| format!("{:?} {:?}", Wait { stack: None, ..*wait }, wait.stack.map(names));
            lines.extend(thread.waits.iter().map(wait));
            lines.push(format!("{} {} {:?}", thread.name, thread.tid, thread.markers));
            for sample in &thread.samples {
                let frames = profile.frames_of(sample.stack).map(|frame| {
                    let function = profile.function(frame);
                    let library = function.library.map(|library| &profile.libraries[library as usize]);
                    (
                        &function.name,
                        &function.file,
                        function.is_script,
                        library,
                        frame.category,
                        frame.line,
                        frame.inline_depth,
                    )
                });
                lines.push(format!(
                    "{} {} {:?}",
                    sample.time_ns,
                    sample.weight_ns,
                    frames.collect::<Vec<_>>()
                ));
            }
        }
    }
    lines
}

/// The microseconds of a program's samples that end in a function. An empty name stands for any.
fn microseconds(profile: &Profile, program: &str, leaf: &str) -> u64 {
    let processes = profile.processes.iter().filter(|process| program.is_empty() || process.name == program);
    let samples = processes.flat_map(|process| &process.threads).flat_map(|thread| &thread.samples);
    let matching = samples
        .filter(|sample| leaf.is_empty() || &*profile.function(profile.leaf(sample.stack)).name == leaf);
    matching.map(|sample| sample.weight_ns).sum::<u64>() / 1000
}

fn process_markers(profile: &Profile) -> impl Iterator<Item = &ProcessMarker> {
    let markers = profile.threads().flat_map(|thread| &thread.markers);
    markers.filter_map(|marker| if let MarkerKind::Process(run) = &marker.kind { Some(run) } else { None })
}

fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, cases: 64, ..Default::default() }
}
