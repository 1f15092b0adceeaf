//! The processes that are alive, and what becomes of each at its end.
//!
//! Each exec starts a new process here, as each program gets its own track. A fork that does no more than
//! start a program is no process of its own: that program's marker starts at the fork.

use std::sync::Arc;

use forkprof_profile::model::{Marker, MarkerKind, MemorySample, ProcessMarker, Wait, WaitKind};
use forkprof_recorder::event::{Ending, Origin};
use forkprof_recorder::{Pid, Tid};
use rustc_hash::FxHashMap;

use crate::accounting::{Accounting, ProcessAccount};
use crate::command::quote;
use crate::durations::coarse;
use crate::tracks::{PendingProcessTrack, PendingThreadTrack, Tracks};
use crate::waits::PendingWait;

/// A fork that runs another program after less CPU time than this was only a way to start that program.
const LAUNCH_CPU_NS: u64 = 5_000_000;
/// A main thread that ends this long before its process has left the work to the others.
const EARLY_EXIT_NS: u64 = 1_000_000;

pub struct LiveProcess {
    pub track: PendingProcessTrack,
    pub account: ProcessAccount,
    pub live_threads: usize,
    /// When its main thread ended, if waits are followed.
    pub leader_end_ns: Option<u64>,
    identity: Identity,
    /// The same for a process and its forks, until one of them execs.
    program: u64,
    has_arguments: bool,
    is_fork: bool,
    peak_resident_kib: u32,
}

/// What stays the same through an exec.
#[derive(Clone, Copy)]
struct Identity {
    /// Tells apart the processes that have had one pid.
    serial: u64,
    parent: Pid,
    /// `None` for its main thread.
    parent_thread: Option<Tid>,
    /// `None` if the parent was never part of the recording.
    parent_serial: Option<u64>,
}

/// What a process that has ended in an exec hands on to the program that it ran.
struct BeforeExec {
    pid: Pid,
    identity: Identity,
    account: ProcessAccount,
    /// The start of a fork that gets no marker of its own.
    launch_start_ns: Option<u64>,
    /// Those of such a fork.
    waits: Vec<PendingWait>,
}

#[derive(Default)]
pub struct LiveProcesses {
    by_pid: FxHashMap<Pid, LiveProcess>,
    before_exec: Option<BeforeExec>,
    last_serial: u64,
}

impl LiveProcesses {
    pub fn start(&mut self, time_ns: u64, pid: Pid, parent_pid: Pid, name: Arc<str>, origin: Origin) {
        let before = self.before_exec.take().filter(|before| before.pid == pid && origin == Origin::Exec);
        let mut parent = self.by_pid.get_mut(&parent_pid).filter(|_| before.is_none());
        if let Some(parent) = &mut parent {
            parent.track.has_children = true;
        }
        let forked = parent.as_deref().filter(|_| origin == Origin::Fork);
        self.last_serial += 1;
        let identity = before.as_ref().map(|before| before.identity).unwrap_or(Identity {
            serial: self.last_serial,
            parent: parent_pid,
            parent_thread: None,
            parent_serial: parent.as_ref().map(|parent| parent.identity.serial),
        });
        let start_ns = before.as_ref().and_then(|before| before.launch_start_ns).unwrap_or(time_ns);
        let command = forked.map_or_else(|| name.clone(), |parent| parent.track.command.clone());
        let (account, waits) = before.map(|before| (before.account, before.waits)).unwrap_or_default();
        let main = PendingThreadTrack { waits, ..PendingThreadTrack::new(name, pid.0, start_ns) };
        let process = LiveProcess {
            track: PendingProcessTrack::new(main, command),
            account,
            leader_end_ns: None,
            live_threads: 0,
            identity,
            has_arguments: forked.is_some_and(|parent| parent.has_arguments),
            program: forked.map_or(self.last_serial, |parent| parent.program),
            is_fork: origin == Origin::Fork,
            peak_resident_kib: 0,
        };
        self.by_pid.insert(pid, process);
    }

    pub fn get_mut(&mut self, pid: Pid) -> Option<&mut LiveProcess> {
        self.by_pid.get_mut(&pid)
    }

    /// In ascending order.
    pub fn pids(&self) -> Vec<Pid> {
        let mut pids: Vec<_> = self.by_pid.keys().copied().collect();
        pids.sort_unstable();
        pids
    }

    pub fn tracks_mut(&mut self) -> impl Iterator<Item = &mut PendingProcessTrack> {
        self.by_pid.values_mut().map(|process| &mut process.track)
    }

    pub fn set_name(&mut self, pid: Pid, name: Arc<str>) {
        self.with_early_forks(pid, |process| {
            if !process.has_arguments {
                process.track.command = name.clone();
            }
            process.track.main.name = name.clone();
        });
    }

    pub fn set_arguments(&mut self, pid: Pid, arguments: &[String]) {
        let command: Arc<str> = quote(arguments).into();
        self.with_early_forks(pid, |process| {
            process.track.command = command.clone();
            process.has_arguments = true;
        });
    }

    /// A process can fork before its command line has been read.
    fn with_early_forks(&mut self, pid: Pid, mut change: impl FnMut(&mut LiveProcess)) {
        let Some(process) = self.by_pid.get_mut(&pid) else { return };
        let program = Some(process.program).filter(|_| process.track.has_children && !process.has_arguments);
        change(process);
        if let Some(program) = program {
            self.by_pid
                .values_mut()
                .filter(|fork| fork.program == program && !fork.has_arguments)
                .for_each(change);
        }
    }

    /// Moves a process whose threads have all ended to `tracks`, and tells whether it got a marker there.
    pub fn end(
        &mut self,
        time_ns: u64,
        pid: Pid,
        ending: Ending,
        tracks: &mut Tracks,
        accounting: &mut Accounting,
    ) -> bool {
        let Some(mut process) = self.by_pid.remove(&pid) else { return false };
        process.track.main.end_ns = process.track.main.end_ns.max(time_ns);
        let (identity, account, floor_ns) = (process.identity, process.account, accounting.run_start_ns());
        let parent = self
            .by_pid
            .get_mut(&identity.parent)
            .filter(|parent| Some(parent.identity.serial) == identity.parent_serial);
        match (ending, parent) {
            (Ending::Exec, Some(parent)) if process.is_only_a_launch() => {
                // Its code is still its parent's, so that is the program that spent the time.
                let mut thread = process.track.main;
                let launch_start_ns = Some(thread.start_ns);
                let waits = std::mem::take(&mut thread.waits);
                self.before_exec = Some(BeforeExec { pid, identity, account, launch_start_ns, waits });
                thread.name = format!("{} before exec", thread.name).into();
                tracks.add_thread(&mut parent.track, thread, floor_ns);
                return false;
            }
            (Ending::Exec, _) => {
                let account = account.for_next_program();
                self.before_exec =
                    Some(BeforeExec { pid, identity, account, launch_start_ns: None, waits: Vec::new() });
            }
            (Ending::StillRunning, _) => {}
            (Ending::Exit | Ending::Setuid, parent) => {
                let parent = parent.map(|parent| &mut parent.account);
                accounting.close_process(&mut process.track.main, account, parent, ending);
            }
        }
        let start_ns = process.track.main.start_ns;
        let track = tracks.add_process(process.into_track(ending), floor_ns);
        if identity.parent_serial.is_none() {
            accounting.add_root(pid, start_ns, track, account);
        }
        true
    }
}

impl LiveProcess {
    pub fn set_parent_thread(&mut self, tid: Tid) {
        self.identity.parent_thread = Some(tid).filter(|&tid| tid != self.identity.parent.leader());
    }

    /// Tells whether this made a new sample, as it does only if the level has changed.
    pub fn add_memory(&mut self, time_ns: u64, resident_kib: u64, peak_kib: u64) -> bool {
        let [resident_kib, peak_kib] =
            [resident_kib, peak_kib].map(|kib| u32::try_from(kib).unwrap_or(u32::MAX));
        self.peak_resident_kib = self.peak_resident_kib.max(peak_kib);
        let resident_bytes = u64::from(resident_kib) << 10;
        let has_changed = self.track.memory.last().is_none_or(|last| last.resident_bytes != resident_bytes);
        if has_changed {
            self.track.memory.push(MemorySample { time_ns, resident_bytes });
        }
        has_changed
    }

    fn is_only_a_launch(&self) -> bool {
        self.is_fork
            && !self.track.has_children
            && self.account.cpu_ns() < LAUNCH_CPU_NS
            && self.track.others.is_empty()
    }

    fn into_track(self, ending: Ending) -> PendingProcessTrack {
        let mut track = self.track;
        let PendingThreadTrack { tid: pid, start_ns, end_ns, .. } = track.main;
        let process = ProcessMarker {
            command: track.command.clone(),
            pid,
            parent_pid: self.identity.parent.0,
            parent_tid: self.identity.parent_thread.map(|tid| tid.0),
            cpu_ns: self.account.cpu_ns(),
            wall_ns: coarse(end_ns) - coarse(start_ns),
            is_fork: Some(self.is_fork),
            count: 1,
            peak_resident_kib: self.peak_resident_kib,
            setuid: ending == Ending::Setuid,
        };
        track.main.markers.push(Marker { start_ns, end_ns, kind: MarkerKind::Process(process) });
        if let Some(start_ns) = self.leader_end_ns.filter(|left_ns| left_ns + EARLY_EXIT_NS < end_ns) {
            let (kind, waited_ns) = (WaitKind::Lock, end_ns - start_ns);
            track.main.waits.push(Wait { start_ns, end_ns, kind, stack: None, waited_ns, count: 1 });
        }
        if !track.memory.is_empty() {
            track.memory.push(MemorySample { time_ns: end_ns, resident_bytes: 0 });
        }
        track
    }
}
