//! The tracker, on scripted records. Times are microseconds, and the interval is 1,000 of them.

mod cpu_time;

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;
use rustc_hash::FxHashMap;

use super::*;
use crate::event::{FrameId, Origin, Place};
use crate::ids::Tid;
use crate::record::{Buffer, MappedFile, Mapping, RawSample, Sample};
use crate::runtimes::JitCode;

const OWN: u32 = 1;
const PAGE: u64 = 4096;

struct Script {
    tracker: Tracker,
    time: u64,
    /// Where execs and samples happen.
    cpu: u32,
}

fn task(pid: u32, tid: u32) -> Task {
    Task { pid: Pid(pid), tid: Tid(tid) }
}

impl Script {
    /// Process 10 has been launched, and runs on CPU 0.
    fn new() -> Self {
        Self::with(TrackerOptions::default())
    }

    fn with(options: TrackerOptions) -> Self {
        let options = TrackerOptions {
            interval_ns: 1000,
            burst_period_ns: 100,
            has_switches: true,
            own_pid: Some(Pid(OWN)),
            ..options
        };
        let mut script = Self { tracker: Tracker::new(options), time: 1, cpu: 0 };
        script.then(Body::RunStarted { launches: true }).fork(10, 10, OWN).exec(10, "first");
        script
    }

    fn after(&mut self, time: u64) -> &mut Self {
        self.time += time;
        self
    }

    fn then(&mut self, body: Body) -> &mut Self {
        self.tracker.apply(Record { time: self.time, body });
        self
    }

    fn fork(&mut self, pid: u32, tid: u32, parent: u32) -> &mut Self {
        self.then(Body::Fork { task: task(pid, tid), parent: task(parent, parent) })
    }

    fn exec(&mut self, pid: u32, name: &str) -> &mut Self {
        self.then(Body::Exec { task: task(pid, pid), cpu: self.cpu, name: name.into() })
    }

    fn exit(&mut self, pid: u32, tid: u32) -> &mut Self {
        self.then(Body::Exit { task: task(pid, tid) })
    }

    /// With no name, the memory is anonymous.
    fn map(&mut self, pid: u32, pages: std::ops::Range<u64>, name: Option<&str>) -> &mut Self {
        let file = name.map(|name| MappedFile::new(name.into(), None));
        let mapping = Mapping { addresses: pages.start * PAGE..pages.end * PAGE, file_offset: 0, file };
        self.then(Body::Map { pid: Pid(pid), mapping: Box::new(mapping) })
    }

    fn tick(&mut self, pid: u32, tid: u32, page: u64) -> &mut Self {
        let raw = RawSample {
            task: task(pid, tid),
            id: None,
            ip: Some(page * PAGE),
            period: None,
            in_kernel: false,
            callchain: 0..0,
            register_mask: 0,
            registers: 0..0,
            stack: 0..0,
            stack_is_complete: false,
        };
        let buffer = Arc::new(Buffer::default());
        self.then(Body::Sample(Box::new(Sample {
            raw,
            cpu: self.cpu,
            trigger: Trigger::Tick,
            weight_ns: 1000,
            buffer,
            peek: None,
        })))
    }

    /// The thread leaves its CPU, and goes on on another.
    fn migrate(&mut self, tid: u32, cpu: u32) -> &mut Self {
        self.then(Body::SwitchOut { tid: Tid(tid), cpu: self.cpu, preempted: true }).cpu = cpu;
        self.then(Body::SwitchIn { tid: Tid(tid), cpu })
    }

    fn finish(self) -> Vec<Event> {
        self.tracker.finish(self.time)
    }
}

/// Where each sample's leaf is: `file+page`, `generated` or `unknown`.
fn leaves(events: &[Event]) -> Vec<String> {
    let (mut images, mut frames, mut leaves) = (Vec::new(), Vec::new(), Vec::new());
    let mut stacks: FxHashMap<Tid, Vec<FrameId>> = FxHashMap::default();
    for event in events {
        match event {
            Event::Image(info) => images.push(String::from_utf8_lossy(&info.path).into_owned()),
            Event::Frame(Place::Native { image, address }) => {
                frames.push(format!("{}+{}", images[image.0 as usize], address / PAGE))
            }
            Event::Frame(place) => frames.push(format!("{place:?}").to_lowercase()),
            Event::Sample { tid, stack: change, .. } => {
                let stack = stacks.entry(*tid).or_default();
                stack.splice(change.kept as usize.., change.added.iter().copied());
                leaves.push(frames[stack.last().unwrap().0 as usize].clone());
            }
            _ => {}
        }
    }
    leaves
}

fn lives(events: &[Event]) -> Vec<String> {
    let describe = |event: &Event| match event {
        Event::ProcessStarted { pid, name, origin, .. } => Some(format!("{pid} {origin:?} {name}")),
        Event::ProcessEnded { pid, ending, .. } => Some(format!("{pid} ends by {ending:?}")),
        _ => None,
    };
    events.iter().filter_map(describe).collect()
}

#[test]
fn a_fork_keeps_the_mappings_of_its_moment_and_an_exec_drops_them() {
    let mut script = Script::new();
    script.map(10, 1..5, Some("a")).fork(11, 11, 10).map(10, 2..3, Some("b"));
    script.tick(10, 10, 2).tick(10, 10, 3).tick(11, 11, 2).exec(11, "second").tick(11, 11, 2);
    assert_eq!(leaves(&script.finish()), ["b+0", "a+2", "a+1", "unknown"]);
}

#[test]
fn a_process_ends_with_its_last_thread() {
    let mut script = Script::new();
    script.map(10, 1..2, Some("a")).fork(10, 11, 10).exit(10, 10).tick(10, 11, 1).exit(10, 11);
    let events = script.finish();
    assert_eq!(leaves(&events), ["a+0"]);
    assert_eq!(lives(&events), ["10 Exec first", "10 ends by Exit"]);
}

#[test]
fn a_thread_that_execs_never_exits_under_its_old_id() {
    let mut script = Script::new();
    script
        .map(10, 1..2, Some("a"))
        .fork(10, 11, 10)
        .exit(10, 10)
        .exec(10, "second")
        .map(10, 1..2, Some("b"))
        .exit(10, 10);
    assert_eq!(
        lives(&script.finish()),
        ["10 Exec first", "10 ends by Exec", "10 Exec second", "10 ends by Exit"]
    );
}

#[test]
fn an_exec_that_maps_nothing_was_of_a_setuid_program() {
    let mut script = Script::new();
    script.exit(10, 10);
    assert_eq!(lives(&script.finish()), ["10 Exec first", "10 ends by Setuid"]);
}

#[test]
fn a_reused_pid_ends_a_process_whose_exit_was_lost() {
    let mut script = Script::new();
    script.fork(11, 11, 10).map(11, 1..2, Some("a")).fork(11, 11, 10).tick(11, 11, 1);
    let events = script.finish();
    assert_eq!(leaves(&events), ["unknown"]);
    assert_eq!(lives(&events)[1..4], ["11 Fork first", "11 ends by Exit", "11 Fork first"]);
}

#[test]
fn a_python_function_is_one_frame_in_all_processes_and_is_never_renamed() {
    let describe = |name: &str| {
        let code =
            JitCode { size: 16, name: name.into(), lines: vec![], unwind: None, frameless_prologue: None };
        let entry = Box::new(JitEntry::Code { start: PAGE, code: Arc::new(code) });
        Body::JitEntry { task: task(10, 10), entry }
    };
    let mut script = Script::new();
    script.map(10, 1..2, None).then(describe("py::a")).fork(11, 11, 10).tick(10, 10, 1).tick(11, 11, 1);
    script.then(describe("other")).tick(10, 10, 1);
    let naming = |event: Event| match event {
        Event::JitName { frame, name, .. } => Some((frame, name)),
        _ => None,
    };
    let names: Vec<_> = script.finish().into_iter().filter_map(naming).collect();
    assert!(names.len() == 2 && names[0].0 != names[1].0, "{names:?}");
}

#[test]
fn a_tick_just_before_the_commands_exec_is_no_process() {
    let mut script = Script::new();
    script.then(Body::RunStarted { launches: true }).exec(10, "daemon").tick(20, 20, 1).exec(20, "second");
    assert_eq!(script.tick(99, 99, 1).tracker.take_unknown_processes(), [Pid(99)]);
    assert_eq!(lives(&script.finish())[2..5], ["10 Exec daemon", "20 Exec second", "99 Found [unknown]"]);
}

#[test]
fn a_process_whose_fork_was_not_seen_is_asked_about() {
    let mut script = Script::new();
    script.tick(OWN, OWN, 1).tick(99, 99, 1);
    assert_eq!(script.tracker.take_unknown_processes(), [Pid(99)]);
    assert!(
        script
            .finish()
            .iter()
            .any(|event| matches!(event, Event::ProcessStarted { pid: Pid(99), origin: Origin::Found, .. }))
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_module_tables_agree_with_a_map_of_pages(steps in prop::collection::vec((0..8, 10..14u32, 10..14u32, 1..12u64, 1..6u64), 0..60)) {
        let mut script = Script::new();
        let mut model = BTreeMap::from([(10, BTreeMap::<u64, String>::new())]);
        let mut expected = Vec::new();
        for (number, (kind, pid, other, page, length)) in steps.into_iter().enumerate() {
            let Some(pages) = model.get_mut(&pid) else { continue };
            match kind {
                0 if other != pid => {
                    script.fork(other, other, pid);
                    let copy = pages.clone();
                    model.insert(other, copy);
                }
                1 => {
                    script.exec(pid, "next");
                    pages.clear();
                }
                2 => {
                    script.map(pid, page..page + length, None);
                    pages.extend((page..page + length).map(|page| (page, "generated".to_owned())));
                }
                3 | 4 => {
                    script.map(pid, page..page + length, Some(&format!("file{number}")));
                    pages.extend((0..length).map(|offset| (page + offset, format!("file{number}+{offset}"))));
                }
                _ => {
                    script.tick(pid, pid, page);
                    expected.push(pages.get(&page).cloned().unwrap_or("unknown".into()));
                }
            }
        }
        prop_assert_eq!(leaves(&script.finish()), expected);
    }
}
