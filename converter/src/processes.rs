//! The processes that are alive, and what becomes of each at its end.

use std::sync::Arc;

use forkprof_recorder::Pid;
use forkprof_recorder::event::{Ending, Origin};

use super::accounting::Activity;
use super::lane::{Kind, Lane, Slice};
use super::stacks::Label;
use super::tracks::{Lanes, Track};
use super::{Converter, quote};
use forkprof_profile::model::{Marker, MarkerKind, MemorySample, ProcessRun};

/// A fork that runs another program after less CPU time than this was only a way to start that program.
const LAUNCH_CPU_NS: u64 = 5_000_000;

pub struct Process {
    pub track: Track,
    pub cpu_ns: u64,
    pub live_threads: usize,
    pub activity: Activity,
    lineage: Lineage,
    /// The same for a process and its forks, until one of them execs.
    program: u64,
    has_arguments: bool,
    has_children: bool,
    is_fork: bool,
    peak_resident_kib: u32,
}

/// What stays the same through an exec.
#[derive(Clone, Copy)]
struct Lineage {
    /// Tells apart the processes that have had one pid.
    serial: u64,
    parent: Pid,
    parent_serial: Option<u64>,
    /// Of its earlier programs, and of the descendants that ended before their parents.
    inherited_cpu_ns: u64,
}

pub struct BeforeExec {
    pid: Pid,
    lineage: Lineage,
    activity: Activity,
    /// The start and the CPU time of a fork that gets no marker of its own.
    launch: Option<(u64, u64)>,
}

pub struct Root {
    pub track: usize,
    /// Its own, and that of the descendants that ended before their parents.
    pub cpu_ns: u64,
}

impl Converter {
    pub(super) fn start_process(&mut self, time: u64, pid: Pid, parent: Pid, name: Arc<str>, origin: Origin) {
        self.end_process(time, pid, Ending::Exit);
        let before = self.before_exec.take().filter(|before| before.pid == pid && origin == Origin::Exec);
        let mut source = self.processes.get_mut(&parent).filter(|_| before.is_none());
        source.iter_mut().for_each(|source| source.has_children = true);
        let forked = source.as_deref().filter(|_| origin == Origin::Fork);
        self.processes_seen += 1;
        let lineage = before.as_ref().map(|before| before.lineage).unwrap_or(Lineage {
            serial: self.processes_seen,
            parent,
            parent_serial: source.as_ref().map(|source| source.lineage.serial),
            inherited_cpu_ns: 0,
        });
        let (start, cpu_ns) = before.as_ref().and_then(|before| before.launch).unwrap_or((time, 0));
        let command = forked.map_or_else(|| name.clone(), |source| source.track.command.0.clone());
        let main = Lane::new(name, pid.0, start);
        let process = Process {
            track: Track { main, others: Lanes::default(), memory: Vec::new(), command: (command, start) },
            cpu_ns,
            live_threads: 0,
            activity: before.map(|before| before.activity).unwrap_or_default(),
            lineage,
            has_arguments: forked.is_some_and(|source| source.has_arguments),
            program: forked.map_or(self.processes_seen, |source| source.program),
            has_children: false,
            is_fork: origin == Origin::Fork,
            peak_resident_kib: 0,
        };
        self.processes.insert(pid, process);
    }

    pub(super) fn name_process(&mut self, pid: Pid, name: Arc<str>) {
        self.with_early_forks(pid, |process| {
            if !process.has_arguments {
                process.track.command.0 = name.clone();
            }
            process.track.main.name = name.clone();
        });
    }

    pub(super) fn set_arguments(&mut self, pid: Pid, arguments: &[String]) {
        let command: Arc<str> = quote(arguments).into();
        self.with_early_forks(pid, |process| {
            (process.track.command.0, process.has_arguments) = (command.clone(), true)
        });
    }

    /// A process can fork before its command line has been read.
    fn with_early_forks(&mut self, pid: Pid, mut change: impl FnMut(&mut Process)) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let program = Some(process.program).filter(|_| process.has_children && !process.has_arguments);
        change(process);
        if let Some(program) = program {
            self.processes
                .values_mut()
                .filter(|fork| fork.program == program && !fork.has_arguments)
                .for_each(change);
        }
    }

    pub(super) fn memory(&mut self, time_ns: u64, pid: Pid, resident_kib: u64, peak_kib: u64) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let [resident_kib, peak_kib] =
            [resident_kib, peak_kib].map(|kib| u32::try_from(kib).unwrap_or(u32::MAX));
        process.peak_resident_kib = process.peak_resident_kib.max(peak_kib);
        let resident_bytes = u64::from(resident_kib) << 10;
        if process.track.memory.last().is_none_or(|last| last.resident_bytes != resident_bytes) {
            process.track.memory.push(MemorySample { time_ns, resident_bytes });
            self.ledger.count_samples(1);
        }
    }

    pub(super) fn end_process(&mut self, time: u64, pid: Pid, ending: Ending) {
        if self.processes.get(&pid).is_some_and(|process| process.live_threads > 0) {
            let mut left: Vec<_> =
                self.threads.iter().filter(|(_, thread)| thread.pid == pid).map(|(&tid, _)| tid).collect();
            left.sort_unstable();
            left.into_iter().for_each(|tid| self.end_thread(time, tid, None, 0));
        }
        let Some(mut process) = self.processes.remove(&pid) else { return };
        let (main, floor_ns) = (&mut process.track.main, self.run_start());
        main.end_ns = main.end_ns.max(time);
        let Lineage { parent, parent_serial, inherited_cpu_ns, .. } = process.lineage;
        let parent =
            self.processes.get_mut(&parent).filter(|parent| Some(parent.lineage.serial) == parent_serial);
        let tree_cpu_ns = inherited_cpu_ns.saturating_add(process.cpu_ns);
        let mut handed_on =
            BeforeExec { pid, lineage: process.lineage, activity: process.activity, launch: None };
        match (ending, parent) {
            (Ending::Exec, Some(parent)) if process.is_only_a_launch() => {
                // Its code is still its parent's, so that is the program that spent the time.
                let mut lane = process.track.main;
                handed_on.launch = Some((lane.start_ns, process.cpu_ns));
                lane.name = format!("{} before exec", lane.name).into();
                parent.track.others.add(lane, &mut self.tracks.quota, floor_ns);
                self.before_exec = Some(handed_on);
                return;
            }
            (Ending::Exec, _) => {
                handed_on.lineage.inherited_cpu_ns = tree_cpu_ns;
                self.before_exec = Some(handed_on);
            }
            (Ending::StillRunning, _) => {}
            (Ending::Exit | Ending::Setuid, parent) => {
                match (parent, self.runs.last_mut()) {
                    (Some(parent), _) => {
                        parent.lineage.inherited_cpu_ns =
                            parent.lineage.inherited_cpu_ns.saturating_add(tree_cpu_ns)
                    }
                    (None, Some(run)) => {
                        run.parentless_cpu_ns = run.parentless_cpu_ns.saturating_add(tree_cpu_ns)
                    }
                    (None, None) => {}
                }
                let end_ns = process.track.main.end_ns;
                process.track.main.slices.extend(process.activity.overhead(end_ns));
            }
        }
        self.ledger.count_samples(2);
        self.ledger.count_process_marker();
        let track = self.tracks.add(process.into_track(ending == Ending::Setuid), floor_ns);
        if parent_serial.is_none() && !self.runs.is_empty() {
            self.roots.insert(pid, Root { track, cpu_ns: tree_cpu_ns });
        }
    }
}

impl Process {
    fn is_only_a_launch(&self) -> bool {
        self.is_fork && !self.has_children && self.cpu_ns < LAUNCH_CPU_NS && self.track.others.all.is_empty()
    }

    fn into_track(self, setuid: bool) -> Track {
        let mut track = self.track;
        let Lane { tid: pid, start_ns, end_ns, .. } = track.main;
        let run = ProcessRun {
            command: track.command.0.clone(),
            pid,
            parent_pid: self.lineage.parent.0,
            cpu_ns: self.cpu_ns,
            count: 1,
            peak_resident_kib: self.peak_resident_kib,
            setuid,
        };
        track.main.markers.push(Marker { start_ns, end_ns, kind: MarkerKind::Process(run) });
        if setuid {
            track.main.slices.push(Slice::label(end_ns, 1, Label::NotSampled, Kind::Unfollowed));
        }
        if !track.memory.is_empty() {
            track.memory.push(MemorySample { time_ns: end_ns, resident_bytes: 0 });
        }
        track
    }
}
