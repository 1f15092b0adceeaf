//! Fork, exec, mmap and exit.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::address_space::AddressSpace;
use super::clock::Clock;
use super::{Process, Thread, Tracker};
use crate::event::{Ending, Event, Origin, Reason};
use crate::ids::{Pid, Task, Tid};
use crate::record::{Cpu, Mapping};

/// The kernel cuts a task's name to this many bytes.
const KERNEL_NAME_LENGTH: usize = 15;
/// A script's path is among its interpreter's first arguments.
const SCRIPT_ARGUMENTS: usize = 3;

impl Tracker {
    pub(super) fn fork(&mut self, time: u64, task: Task, parent: Task) {
        if self.is_ours(parent.pid) {
            return;
        }
        let inherited_name = self.threads.get(&parent.tid).map(|thread| thread.name.clone());
        if task.is_leader() {
            let Some(source) = self.processes.get(&parent.pid) else { return };
            let (name, space) = (source.name.clone(), source.space.fork());
            self.start_process(time, task.pid, parent.pid, name, Origin::Fork).space = space;
        }
        self.start_thread(time, task, inherited_name);
    }

    pub(super) fn exec(&mut self, time: u64, pid: Pid, cpu: Cpu, name: Arc<str>) {
        self.is_launching &= self.processes.contains_key(&pid);
        let parent = self.processes.get(&pid).map(|process| process.parent).or(self.options.own_pid);
        // This also ends a thread that was not the leader: it has taken the leader's id, and never exits.
        self.end_process(time, pid, Ending::Exec);
        self.start_process(time, pid, parent.unwrap_or(Pid(0)), name, Origin::Exec).is_in_exec = true;
        self.start_thread(time, Task { pid, tid: pid.leader() }, None);
        if !self.cpu(cpu).is_full {
            self.switch_in(time, pid.leader(), cpu);
        }
    }

    pub(super) fn exit(&mut self, time: u64, task: Task) {
        self.end_thread(time, task.tid);
        if let Some(process) = self.processes.get(&task.pid).filter(|process| process.threads.is_empty()) {
            let is_setuid = process.is_in_exec && process.space.has_no_code() && !self.is_blind;
            self.end_process(time, task.pid, if is_setuid { Ending::Setuid } else { Ending::Exit });
        }
    }

    pub(super) fn rename(&mut self, time: u64, task: Task, name: Arc<str>) {
        if task.is_leader() && !self.processes.contains_key(&task.pid) && !self.is_ours(task.pid) {
            self.start_process(time, task.pid, Pid(0), name.clone(), Origin::Found);
            self.strangers.push(task.pid);
        }
        match self.threads.get_mut(&task.tid) {
            Some(thread) => {
                thread.name = name.clone();
                self.output.push(Event::ThreadNamed { tid: task.tid, name });
            }
            None => self.start_thread(time, task, Some(name)),
        }
    }

    pub(super) fn map(&mut self, time: u64, pid: Pid, mapping: Mapping) {
        self.meet_process(time, pid);
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let file = mapping.file.clone().filter(|_| process.is_in_exec);
        process.space.map(mapping);
        match file {
            // The vDSO is the last thing that exec maps.
            Some(file) if file.path == Path::new(forkprof_binary::image::VDSO_NAME) => {
                process.is_in_exec = false
            }
            Some(file) => self.complete_name(pid, &file.path.to_string_lossy()),
            None => {}
        }
    }

    pub(super) fn arguments(&mut self, pid: Pid, read_from: u64, arguments: Vec<String>) {
        if self.processes.get(&pid).is_some_and(|process| process.start <= read_from) {
            arguments.iter().take(SCRIPT_ARGUMENTS).for_each(|argument| self.complete_name(pid, argument));
            if !self.options.content.no_arguments {
                self.output.push(Event::Arguments { pid, arguments });
            }
        }
    }

    /// Takes the whole name from `path`, if the kernel's name for the process is the start of it.
    fn complete_name(&mut self, pid: Pid, path: &str) {
        let file_name = path.rsplit('/').next().unwrap_or(path);
        if let Some(process) = self.processes.get_mut(&pid)
            && process.name.len() == KERNEL_NAME_LENGTH
            && file_name.len() > KERNEL_NAME_LENGTH
            && file_name.starts_with(&*process.name)
        {
            process.name = file_name.into();
            self.output.push(Event::ProcessNamed { pid, name: process.name.clone() });
        }
    }

    /// The kernel starts the command's clock a moment before it reports the exec, so a tick can come first.
    pub(super) fn is_ours(&self, pid: Pid) -> bool {
        self.options.own_pid == Some(pid) || self.is_launching && !self.processes.contains_key(&pid)
    }

    /// Ends any process that still has this pid: its exit was lost.
    pub(super) fn start_process(
        &mut self,
        time: u64,
        pid: Pid,
        parent: Pid,
        name: Arc<str>,
        origin: Origin,
    ) -> &mut Process {
        self.end_process(time, pid, Ending::Exit);
        self.output.push(Event::ProcessStarted { time, pid, parent, name: name.clone(), origin });
        self.processes.entry(pid).or_insert(Process {
            parent,
            name,
            start: time,
            threads: FxHashSet::default(),
            space: AddressSpace::default(),
            is_in_exec: false,
            was_sampled: false,
        })
    }

    pub(super) fn end_process(&mut self, time: u64, pid: Pid, ending: Ending) {
        let Some(process) = self.processes.remove(&pid) else { return };
        for &tid in &process.threads {
            self.end_thread(time, tid);
        }
        if self.options.content.modules && process.was_sampled {
            let modules = process.space.modules(&mut self.frames, &mut self.output);
            self.output.push(Event::Modules { pid, modules });
        }
        self.output.push(Event::ProcessEnded { time, pid, ending });
    }

    /// With no `name`, the thread has that of its process.
    pub(super) fn start_thread(&mut self, time: u64, Task { pid, tid }: Task, name: Option<Arc<str>>) {
        self.end_thread(time, tid);
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let name = name.unwrap_or_else(|| process.name.clone());
        process.threads.insert(tid);
        self.output.push(Event::ThreadStarted { time, pid, tid, name: name.clone() });
        let thread = Thread {
            pid,
            name,
            start: time,
            clock: Clock::default(),
            last_stack: Vec::new(),
            blocked_since: None,
            blocking_stack: Vec::new(),
            sources: Vec::new(),
        };
        self.threads.insert(tid, thread);
    }

    pub(super) fn end_thread(&mut self, time: u64, tid: Tid) {
        self.stop_thread(time, tid);
        self.end_wait(time, tid);
        self.report_unsampled(time, tid, 1);
        let Some(mut thread) = self.threads.remove(&tid) else { return };
        if let Some(process) = self.processes.get_mut(&thread.pid) {
            process.threads.remove(&tid);
        }
        if let Some((cpu_ns, in_burst_ns)) = thread.clock.early_time() {
            self.output.push(Event::EarlyTime { time, tid, cpu_ns, in_burst_ns });
        }
        if let Some(cpu_ns) = thread.clock.take_rest() {
            self.output.push(Event::Unsampled { time, tid, cpu_ns, reason: Reason::NotSampled });
        }
        self.output.push(Event::ThreadEnded {
            time,
            tid,
            cpu_ns: thread.clock.cpu_ns,
            switches: thread.clock.switches,
        });
    }
}
