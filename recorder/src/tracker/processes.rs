//! The processes that are alive, through fork, exec, mmap and exit, and those whose start was not seen.

use std::path::Path;
use std::sync::Arc;

use forkprof_binary::image::VDSO_NAME;
use rustc_hash::{FxHashMap, FxHashSet};

use super::address_space::AddressSpace;
use super::frames::Output;
use super::loader::{self, is_loader};
use super::threads::{Thread, Threads};
use crate::event::{Ending, Event, Origin};
use crate::ids::{Pid, Task, Tid};
use crate::record::{Cpu, Mapping, Snapshot};

/// The kernel cuts a task's name to this many bytes.
const KERNEL_NAME_LENGTH: usize = 15;
/// A script's path is among its interpreter's first arguments.
const SCRIPT_ARGUMENTS: usize = 3;
const UNKNOWN_NAME: &str = "[unknown]";

pub(super) struct Processes {
    live: FxHashMap<Pid, Process>,
    pub threads: Threads,
    /// The recorder's.
    own_pid: Option<Pid>,
    /// The command has been forked, or is about to be, and its exec has not come yet.
    is_launching: bool,
    /// Forks and mappings are being lost, so no sample can be named.
    is_blind: bool,
    /// Those that were met without their forks, of which a snapshot is wanted.
    pub unknown: Vec<Pid>,
    /// The code of the sampled processes that have ended, if it is asked for.
    pub ended_spaces: Option<Vec<(Pid, AddressSpace)>>,
}

pub(super) struct Process {
    parent: Pid,
    name: Arc<str>,
    start: u64,
    threads: FxHashSet<Tid>,
    pub space: AddressSpace,
    /// Within exec, the user registers are still those of the old program.
    pub is_in_exec: bool,
    pub was_sampled: bool,
    /// The exec was of a dynamic loader, which has not mapped its program yet.
    awaits_program: bool,
    was_found: bool,
}

impl Processes {
    pub fn new(threads: Threads, own_pid: Option<Pid>, keeps_spaces: bool) -> Self {
        Self {
            live: FxHashMap::default(),
            threads,
            own_pid,
            is_launching: false,
            is_blind: false,
            unknown: Vec::new(),
            ended_spaces: keeps_spaces.then(Vec::new),
        }
    }

    pub fn get_mut(&mut self, pid: Pid) -> Option<&mut Process> {
        self.live.get_mut(&pid)
    }

    /// A task's thread, and its process.
    pub fn task_mut(&mut self, task: Task) -> Option<(&mut Thread, Option<&mut Process>)> {
        Some((self.threads.get_mut(task.tid)?, self.live.get_mut(&task.pid)))
    }

    /// Whether this is the recorder, or its child before the exec of the command.
    /// The kernel starts the command's clock a moment before it reports the exec, so a tick can come first.
    pub fn is_ours(&self, pid: Pid) -> bool {
        self.own_pid == Some(pid) || self.is_launching && !self.live.contains_key(&pid)
    }

    pub fn set_launching(&mut self, is_launching: bool) {
        self.is_launching = is_launching;
    }

    pub fn is_blind(&self) -> bool {
        self.is_blind
    }

    /// Lasts until [`Self::catch_up`].
    pub fn go_blind(&mut self) {
        (self.is_blind, self.is_launching) = (true, false);
    }

    pub fn fork(&mut self, time: u64, task: Task, parent: Task, output: &mut Output) {
        if self.is_ours(parent.pid) {
            return;
        }
        let inherited_name = self.threads.get(parent.tid).map(|thread| thread.name.clone());
        let inherited_name = inherited_name.filter(|name| !is_loader(name));
        if task.is_leader() {
            let Some(source) = self.live.get(&parent.pid) else { return };
            let (name, space) = (source.name.clone(), source.space.fork());
            self.start(time, task.pid, parent.pid, name, Origin::Fork, output).space = space;
        }
        self.start_thread(time, task, inherited_name, true, output);
        // A process's parent is known, and most are started by its main thread.
        if !task.is_leader() || !parent.is_leader() {
            output.push(Event::StartedBy { tid: task.tid, parent: parent.tid });
        }
    }

    pub fn exec(&mut self, time: u64, pid: Pid, cpu: Cpu, name: Arc<str>, output: &mut Output) {
        self.is_launching &= self.live.contains_key(&pid);
        let parent = self.live.get(&pid).map(|process| process.parent).or(self.own_pid);
        // This also ends a thread that was not the leader: it has taken the leader's id, and never exits.
        self.end(time, pid, Ending::Exec, output);
        self.start(time, pid, parent.unwrap_or(Pid(0)), name, Origin::Exec, output).is_in_exec = true;
        self.start_thread(time, Task { pid, tid: pid.leader() }, None, true, output);
        self.threads.exec(time, pid.leader(), cpu);
    }

    pub fn exit(&mut self, time: u64, task: Task, output: &mut Output) {
        self.end_thread(time, task.tid, output);
        if let Some(process) = self.live.get(&task.pid).filter(|process| process.threads.is_empty()) {
            let is_setuid = process.is_in_exec && process.space.has_no_code() && !self.is_blind;
            self.end(time, task.pid, if is_setuid { Ending::Setuid } else { Ending::Exit }, output);
        }
    }

    pub fn rename(&mut self, time: u64, task: Task, name: Arc<str>, output: &mut Output) {
        if task.is_leader() {
            self.meet(time, task.pid, &name, output);
        }
        match self.threads.get_mut(task.tid) {
            Some(thread) => {
                thread.name = name.clone();
                output.push(Event::ThreadNamed { tid: task.tid, name });
            }
            None => self.start_thread(time, task, Some(name), false, output),
        }
    }

    pub fn map(&mut self, time: u64, pid: Pid, mapping: Mapping, output: &mut Output) {
        self.meet(time, pid, UNKNOWN_NAME, output);
        let Some(process) = self.live.get_mut(&pid) else { return };
        let file = mapping.file.clone().filter(|_| process.is_in_exec || process.awaits_program);
        let is_first = process.is_in_exec && process.space.has_no_code();
        process.space.map(mapping);
        match file {
            // The vDSO is the last thing that exec maps.
            Some(file) if file.path == Path::new(VDSO_NAME) => process.is_in_exec = false,
            Some(file) if process.is_in_exec => {
                let path = file.path.to_string_lossy();
                process.awaits_program |=
                    is_first && (is_loader(&process.name) || is_loader(file_name(&path)));
                process.complete_name(pid, &path, output);
            }
            // A loader maps its program before any library. This needs no command line, which may be gone.
            Some(file) => {
                process.awaits_program = false;
                process.set_name(pid, file_name(&file.path.to_string_lossy()), output);
            }
            None => {}
        }
    }

    /// Takes a command line that was read from `read_from` on, and tells whether it is the present program's.
    pub fn accept_arguments(
        &mut self,
        pid: Pid,
        read_from: u64,
        arguments: &[String],
        output: &mut Output,
    ) -> bool {
        let Some(process) = self.live.get_mut(&pid).filter(|process| process.start <= read_from) else {
            return false;
        };
        for argument in arguments.iter().take(SCRIPT_ARGUMENTS) {
            process.complete_name(pid, argument, output);
        }
        // A loader that was already running when it was found has mapped its program unseen.
        if process.was_found
            && is_loader(&process.name)
            && let Some(program) = loader::program_in(arguments)
        {
            process.set_name(pid, file_name(program), output);
        }
        true
    }

    /// Makes sure that a sampled task is known, until a snapshot tells more.
    pub fn meet_task(&mut self, time: u64, task: Task, output: &mut Output) {
        if self.threads.get(task.tid).is_none() {
            self.meet(time, task.pid, UNKNOWN_NAME, output);
            self.start_thread(time, task, None, false, output);
        }
    }

    /// Brings a process into line with what `/proc` showed.
    pub fn adopt(&mut self, time: u64, snapshot: Snapshot, output: &mut Output) {
        let Snapshot { pid, parent, name, threads, mappings } = snapshot;
        let leader = self.threads.get(pid.leader());
        match self.live.get_mut(&pid) {
            Some(process) if &*process.name == UNKNOWN_NAME => {
                process.name = name.clone();
                output.push(Event::ProcessNamed { pid, name });
            }
            Some(process)
                if process.name.starts_with(&*name) || leader.is_none_or(|leader| leader.name == name) => {}
            // It is new to us, or its exec was lost.
            _ => _ = self.start(time, pid, parent, name, Origin::Found, output),
        }
        let Some(process) = self.live.get_mut(&pid) else { return };
        process.space.replace_mappings(mappings);
        process.is_in_exec = false;
        let mut gone = process.threads.clone();
        for (tid, name) in threads {
            if !gone.remove(&tid) || self.threads.get(tid).is_some_and(|thread| thread.name != name) {
                self.rename(time, Task { pid, tid }, name, output);
            }
        }
        for tid in gone {
            self.end_thread(time, tid, output);
        }
    }

    /// Every live process has been adopted, so the others have exited.
    pub fn catch_up(&mut self, time: u64, alive: &[Pid], output: &mut Output) {
        let alive: FxHashSet<_> = alive.iter().collect();
        for pid in self.live.keys().filter(|pid| !alive.contains(pid)).copied().collect::<Vec<_>>() {
            self.end(time, pid, Ending::Exit, output);
        }
        self.is_blind = false;
    }

    pub fn end_all(&mut self, time: u64, output: &mut Output) {
        let mut alive: Vec<_> = self.live.keys().copied().collect();
        alive.sort_unstable();
        for pid in alive {
            self.end(time, pid, Ending::StillRunning, output);
        }
    }

    pub fn end(&mut self, time: u64, pid: Pid, ending: Ending, output: &mut Output) {
        let Some(process) = self.live.remove(&pid) else { return };
        for &tid in &process.threads {
            self.threads.end(time, tid, output);
        }
        if let Some(spaces) = self.ended_spaces.as_mut().filter(|_| process.was_sampled) {
            spaces.push((pid, process.space));
        }
        output.push(Event::ProcessEnded { time, pid, ending });
    }

    fn meet(&mut self, time: u64, pid: Pid, name: &str, output: &mut Output) {
        if !self.live.contains_key(&pid) && !self.is_ours(pid) {
            self.start(time, pid, Pid(0), name.into(), Origin::Found, output);
            self.unknown.push(pid);
        }
    }

    /// Ends any process that still has this pid: its exit was lost.
    fn start(
        &mut self,
        time: u64,
        pid: Pid,
        parent: Pid,
        name: Arc<str>,
        origin: Origin,
        output: &mut Output,
    ) -> &mut Process {
        self.end(time, pid, Ending::Exit, output);
        output.push(Event::ProcessStarted { time, pid, parent, name: name.clone(), origin });
        self.live.entry(pid).or_insert(Process {
            parent,
            name,
            start: time,
            threads: FxHashSet::default(),
            space: AddressSpace::default(),
            is_in_exec: false,
            was_sampled: false,
            awaits_program: false,
            was_found: origin == Origin::Found,
        })
    }

    /// With no `name`, the thread has that of its process.
    fn start_thread(
        &mut self,
        time: u64,
        task: Task,
        name: Option<Arc<str>>,
        is_newborn: bool,
        output: &mut Output,
    ) {
        self.end_thread(time, task.tid, output);
        if let Some(process) = self.live.get_mut(&task.pid) {
            process.threads.insert(task.tid);
            self.threads.start(time, task, name.unwrap_or_else(|| process.name.clone()), is_newborn, output);
        }
    }

    fn end_thread(&mut self, time: u64, tid: Tid, output: &mut Output) {
        if let Some(process) = self.threads.end(time, tid, output).and_then(|pid| self.live.get_mut(&pid)) {
            process.threads.remove(&tid);
        }
    }
}

impl Process {
    /// Takes the whole name from `path`, if the kernel's name for the process is the start of it.
    fn complete_name(&mut self, pid: Pid, path: &str, output: &mut Output) {
        let file_name = file_name(path);
        if self.name.len() == KERNEL_NAME_LENGTH
            && file_name.len() > KERNEL_NAME_LENGTH
            && file_name.starts_with(&*self.name)
        {
            self.set_name(pid, file_name, output);
        }
    }

    fn set_name(&mut self, pid: Pid, name: &str, output: &mut Output) {
        self.name = name.into();
        output.push(Event::ProcessNamed { pid, name: self.name.clone() });
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
